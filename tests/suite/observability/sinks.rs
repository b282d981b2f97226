//! Stand-ins for a StatsD server and a DogStatsD agent, which keep the lines that they get.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinHandle;

use crate::support::process::{eventually, free_port};

pub struct Sink {
    switch: &'static str,
    port: String,
    lines: Arc<Mutex<Vec<String>>>,
    task: JoinHandle<()>,
}

impl Sink {
    pub async fn statsd() -> Self {
        Self::statsd_on(free_port()).await
    }

    pub async fn statsd_on(port: u16) -> Self {
        Self::statsd_from(TcpListener::bind(("127.0.0.1", port)).await.unwrap())
    }

    /// Starts with the connections that are already waiting.
    pub fn statsd_from(listener: TcpListener) -> Self {
        let port = listener.local_addr().unwrap().port();
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let kept = lines.clone();
        let task = tokio::spawn(async move {
            loop {
                let mut stream = BufReader::new(listener.accept().await.unwrap().0).lines();
                while let Some(line) = stream.next_line().await.unwrap() {
                    kept.lock().push(line);
                }
            }
        });
        Self { switch: "USE_STATSD", port: port.to_string(), lines, task }
    }

    pub async fn dogstatsd() -> Self {
        Self::dogstatsd_on(0).await
    }

    pub async fn dogstatsd_on(port: u16) -> Self {
        let socket = UdpSocket::bind(("127.0.0.1", port)).await.unwrap();
        let (port, lines) = (socket.local_addr().unwrap().port(), Arc::<Mutex<Vec<String>>>::default());
        let kept = lines.clone();
        let task = tokio::spawn(async move {
            // An agent's default buffer is larger, but a network's frame is not.
            let mut datagram = [0; 1_432];
            loop {
                let length = socket.recv(&mut datagram).await.unwrap();
                kept.lock().extend(str::from_utf8(&datagram[..length]).unwrap().lines().map(str::to_owned));
            }
        });
        Self { switch: "USE_DOG_STATSD", port: port.to_string(), lines, task }
    }

    /// The variables that send Weir's statistics here, and then `more`.
    pub fn env<'a>(&'a self, more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let address = [("STATSD_HOST", "127.0.0.1"), ("STATSD_PORT", &*self.port)];
        [&address[..], &[(self.switch, "true"), ("STATS_FLUSH_INTERVAL", "20ms")], more].concat()
    }

    pub async fn close(self) {
        self.task.abort();
        self.task.await.unwrap_err();
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines.lock().clone()
    }

    /// The sum of each counter, by its name and then any `|#tags`.
    pub fn counters(&self) -> BTreeMap<String, u64> {
        let mut counters = BTreeMap::new();
        for line in self.lines() {
            let (name, rest) = line.split_once(':').unwrap();
            let (count, rest) = rest.split_once('|').unwrap();
            if let Some(tags) = rest.strip_prefix('c') {
                *counters.entry(format!("{name}{tags}")).or_default() += count.parse::<u64>().unwrap();
            }
        }
        counters
    }

    pub async fn reaches(&self, counter: &str, total: u64) {
        let count = || self.counters().get(counter).copied().unwrap_or(0);
        eventually(&format!("{counter} is {total}"), async || count() >= total).await;
        assert_eq!(count(), total, "{counter}");
    }
}
