//! Keeps calls in flight, and accounts for every one.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use nix::poll::{PollFd, PollFlags, ppoll};
use prost::encode_length_delimiter;
use rustls::ClientConfig;

use crate::Outcome;
use crate::client::Client;
use crate::workloads::{Protocol, Workload};

/// How long the last answers may take before they count as failed.
const STRAGGLERS: Duration = Duration::from_secs(10);

const AMPLE_DEADLINE: Duration = Duration::from_secs(5);
const ENVOYS_DEADLINE: Duration = Duration::from_millis(20);

pub struct Account {
    pub answered: u64,
    pub failed: u64,
    pub elapsed: Duration,
    /// In microseconds.
    pub latency: Histogram<u64>,
}

impl Account {
    pub fn per_second(&self) -> f64 {
        self.answered as f64 / self.elapsed.as_secs_f64()
    }
}

pub struct Load<'a> {
    workload: &'a Workload,
    pace: Option<f64>,
    in_flight: usize,
    /// A later answer counts as failed.
    deadline: Duration,
    clients: Vec<Client>,
    random: fastrand::Rng,
    body: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> Load<'a> {
    pub fn connect(workload: &'a Workload, port: u16, tls: Option<&Arc<ClientConfig>>) -> Outcome<Self> {
        Self::with_deadline(workload, port, tls, AMPLE_DEADLINE)
    }

    /// Sends so many calls a second with Envoy's deadline.
    pub fn overload(workload: &'a Workload, port: u16, pace: f64) -> Outcome<Self> {
        let load = Self::with_deadline(workload, port, None, ENVOYS_DEADLINE)?;
        Ok(Self { pace: Some(pace), in_flight: workload.breaker / workload.connections, ..load })
    }

    fn with_deadline(
        workload: &'a Workload,
        port: u16,
        tls: Option<&Arc<ClientConfig>>,
        deadline: Duration,
    ) -> Outcome<Self> {
        let clients = (0..workload.connections).map(|_| Client::connect(port, workload.protocol, tls, deadline));
        Ok(Self {
            workload,
            pace: workload.pace.map(f64::from),
            in_flight: workload.in_flight,
            deadline,
            clients: clients.collect::<Outcome<_>>()?,
            random: fastrand::Rng::with_seed(1),
            body: Vec::new(),
            value: Vec::new(),
        })
    }

    pub fn run(&mut self, length: Duration) -> Outcome<Account> {
        let Self { workload: &Workload { once_each, subjects, .. }, pace, in_flight, deadline, .. } = *self;
        let (start, mut scratch) = (Instant::now(), vec![0; 1 << 16]);
        let mut account = Account { answered: 0, failed: 0, elapsed: Duration::ZERO, latency: Histogram::new(3)? };
        let (mut sent, mut last_sent, mut turn) = (0, start, 0);
        loop {
            let now = Instant::now();
            let is_sending = |sent| if once_each { sent < subjects } else { now < start + length };
            if (!is_sending(sent) && account.answered + account.failed == sent) || now > last_sent + STRAGGLERS {
                return Ok(Account { failed: sent - account.answered, elapsed: now - start, ..account });
            }
            let due = |sent| pace.map_or(now, |pace| start + Duration::from_secs_f64(sent as f64 / pace));
            let mut full = 0;
            while is_sending(sent) && due(sent) <= now && full < self.clients.len() {
                turn = (turn + 1) % self.clients.len();
                if self.clients[turn].can_send(in_flight) {
                    self.encode(once_each.then_some(sent))?;
                    self.clients[turn].send(&self.body, due(sent))?;
                    (sent, last_sent, full) = (sent + 1, now, 0);
                } else {
                    full += 1;
                }
            }

            if let Some(pace) = pace.filter(|_| full == self.clients.len() && deadline == ENVOYS_DEADLINE) {
                let overflow = (((now - start).as_secs_f64() * pace) as u64).saturating_sub(sent);
                sent += overflow;
                account.failed += overflow;
            }

            let mut waits = Vec::with_capacity(self.clients.len());
            for client in &mut self.clients {
                let writing = if client.flush()? { PollFlags::POLLOUT } else { PollFlags::empty() };
                waits.push(PollFd::new(client.socket(), PollFlags::POLLIN | writing));
            }
            let pause = if due(sent) > now {
                due(sent).saturating_duration_since(Instant::now())
            } else {
                Duration::from_millis(50)
            };
            ppoll(&mut waits, Some(pause.into()), None)?;
            let ready: Vec<bool> = waits.iter().map(|wait| wait.any().unwrap_or(true)).collect();
            for (client, _) in self.clients.iter_mut().zip(ready).filter(|(_, ready)| *ready) {
                let mut arrival = None;
                client.receive(&mut scratch, |due, verdict| {
                    let took = *arrival.get_or_insert_with(Instant::now) - due;
                    if verdict == self.workload.verdict && took <= deadline {
                        account.answered += 1;
                        account.latency += took.as_micros() as u64;
                    } else {
                        account.failed += 1;
                    }
                })?;
            }
        }
    }

    /// A call's descriptors are of one subject. Where it repeats a key, each mention draws another.
    fn encode(&mut self, subject: Option<u64>) -> Outcome<()> {
        let is_json = self.workload.protocol == Protocol::Json;
        self.body.clear();
        if self.workload.protocol == Protocol::ThroughEnvoy {
            return Ok(write!(self.body, "{}", self.random.u64(..self.workload.subjects))?);
        }
        self.body.extend(if is_json {
            &br#"{"domain":"bench","descriptors":["#[..]
        } else {
            b"\0\0\0\0\0\x0a\x05bench"
        });
        let mut number = 0;
        for (index, &(key, template)) in self.workload.descriptors.iter().enumerate() {
            if key == self.workload.descriptors[0].0 {
                number = subject.unwrap_or_else(|| self.random.u64(..self.workload.subjects));
            }
            self.value.clear();
            for byte in template.bytes() {
                match byte {
                    b'#' => self.value.extend(itoa::Buffer::new().format(number).as_bytes()),
                    b'@' => write!(self.value, "10.{}.{}.{}", number >> 16, number >> 8 & 255, number & 255)?,
                    _ => self.value.push(byte),
                }
            }
            if is_json {
                let (comma, value) = (if index == 0 { "" } else { "," }, str::from_utf8(&self.value)?);
                write!(self.body, r#"{comma}{{"entries":[{{"key":"{key}","value":"{value}"}}]}}"#)?;
            } else {
                let entry = key.len() + self.value.len() + 4;
                for (tag, length, bytes) in [
                    (0x12, entry + 2, &[][..]),
                    (0x0a, entry, &[]),
                    (0x0a, key.len(), key.as_bytes()),
                    (0x12, self.value.len(), &self.value),
                ] {
                    self.body.push(tag);
                    encode_length_delimiter(length, &mut self.body)?;
                    self.body.extend(bytes);
                }
            }
        }
        if is_json {
            self.body.extend(b"]}");
        } else {
            let length = (self.body.len() as u32 - 5).to_be_bytes();
            self.body[1..5].copy_from_slice(&length);
        }
        Ok(())
    }
}
