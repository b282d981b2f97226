//! A proxy in front of one Redis, which can change its target, lose replies and inspect scripts.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;
use rand::prelude::*;
use weir::{RedisServer, RedisTopology};

use super::inspection::objection;
use crate::support::process::free_port;
use crate::support::redis::{Redis, server_at};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Pass,
    /// Commands arrive. A connection that has lost a reply stays silent for good.
    DropReplies,
    /// Commands arrive. Each connection passes its first reply, and is closed in place of its second.
    CloseAtSecondReply,
    /// As that, but the connection falls silent.
    DropSecondReply,
    /// Refuses what the strictest cloud proxies do.
    Inspect,
    /// Scripts do not run, and get seeded random replies.
    Garble,
}

struct State {
    target: u16,
    mode: Mode,
    objections: usize,
    connections: usize,
}

pub struct Forwarder {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Forwarder {
    pub fn to(redis: &Redis, mode: Mode) -> Self {
        let port = free_port();
        let state = Arc::new(Mutex::new(State { target: redis.port, mode, objections: 0, connections: 0 }));
        let (listener, shared) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::downgrade(&state));
        thread::spawn(move || {
            while let (Ok((client, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                let _ = join(client, state);
            }
        });
        Self { port, state }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn server(&self) -> RedisServer {
        server_at(RedisTopology::Single, &self.address())
    }

    pub fn set_mode(&self, mode: Mode) {
        self.state.lock().mode = mode;
    }

    /// Open connections stay where they are.
    pub fn send_new_connections_to(&self, redis: &Redis) {
        self.state.lock().target = redis.port;
    }

    /// How many scripts it has refused.
    pub fn objections(&self) -> usize {
        self.state.lock().objections
    }

    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }
}

fn join(client: TcpStream, state: Arc<Mutex<State>>) -> io::Result<()> {
    let server = TcpStream::connect(("127.0.0.1", state.lock().target))?;
    state.lock().connections += 1;
    type Pump = fn(&TcpStream, &TcpStream, &Mutex<State>) -> io::Result<()>;
    for (pump, from, to) in [(pass_commands as Pump, &client, &server), (pass_replies, &server, &client)] {
        to.set_nodelay(true)?;
        let (from, to, state) = (from.try_clone()?, to.try_clone()?, state.clone());
        thread::spawn(move || {
            let _ = pump(&from, &to, &state);
            let _ = to.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

fn pass_commands(client: &TcpStream, mut server: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut client = BufReader::new(client);
    let mut random = StdRng::seed_from_u64(1);
    loop {
        let words = read_command(&mut client)?;
        let mode = state.lock().mode;
        let mut command = redis::Cmd::new();
        match (mode == Mode::Inspect).then(|| objection(&words)).flatten() {
            // Redis echoes the error, which keeps it in order among the replies.
            Some(error) => {
                state.lock().objections += 1;
                command.arg("EVAL").arg("return redis.error_reply(ARGV[1])").arg(0).arg(error)
            }
            None if mode == Mode::Garble => command.arg("ECHO").arg(garbled_reply(&mut random)),
            None => command.arg(words),
        };
        server.write_all(&command.get_packed_command())?;
    }
}

/// Mostly a list of numbers at the edges, since bytes at random would seldom get past the first check.
fn garbled_reply(random: &mut StdRng) -> Vec<u8> {
    let mut reply = vec![0xdc, 0, 40];
    for _ in 0..random.random_range(0..60) {
        let number: u64 = match random.random_range(0..10) {
            0 => 1 << 53,
            1 => (1 << 53) - 1,
            2 => random.random::<u64>() >> random.random_range(11..64),
            3 => 1_787_184_000_000 + random.random_range(0..1_000_000),
            _ => random.random_range(0..4),
        };
        reply.push(0xcf);
        reply.extend(number.to_be_bytes());
    }
    if random.random_ratio(1, 4) {
        *reply.choose_mut(random).unwrap() = random.random();
    }
    reply
}

fn read_command(client: &mut impl BufRead) -> io::Result<Vec<Vec<u8>>> {
    fn length(client: &mut impl BufRead) -> io::Result<usize> {
        let mut line = String::new();
        client.read_line(&mut line)?;
        line.trim_matches(['*', '$', '\r', '\n']).parse().map_err(io::Error::other)
    }
    let words = (0..length(client)?).map(|_| {
        let mut word = vec![0; length(client)?];
        client.read_exact(&mut word)?;
        client.read_exact(&mut [0; 2])?;
        Ok(word)
    });
    words.collect()
}

fn pass_replies(mut server: &TcpStream, mut client: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let (mut buffer, mut first) = ([0; 16_384], true);
    loop {
        let length = server.read(&mut buffer)?;
        let mode = state.lock().mode;
        match (mode, std::mem::take(&mut first)) {
            _ if length == 0 => return Ok(()),
            (Mode::CloseAtSecondReply, false) => return Ok(()),
            (Mode::DropReplies, _) | (Mode::DropSecondReply, false) => {
                return io::copy(&mut server, &mut io::sink()).map(drop);
            }
            _ => client.write_all(&buffer[..length])?,
        }
    }
}
