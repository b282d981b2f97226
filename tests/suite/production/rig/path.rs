//! A network path to Redis that can be long, stall, or come to lead elsewhere. It loses no bytes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use weir::{RedisServer, RedisTopology};

use crate::support::process::free_port;
use crate::support::redis::{Redis, server_at};

#[derive(Default)]
struct Conditions {
    target: u16,
    delay: Duration,
    is_stalled: bool,
    /// The pieces that have been read and not yet passed on.
    on_the_way: usize,
}

#[derive(Default)]
struct Shared {
    conditions: Mutex<Conditions>,
    opened: Condvar,
}

pub struct Path {
    port: u16,
    shared: Arc<Shared>,
}

impl Path {
    pub fn to(redis: &Redis) -> Self {
        let path = Self { port: free_port(), shared: Arc::default() };
        path.lead_to(redis);
        let listener = TcpListener::bind(("127.0.0.1", path.port)).unwrap();
        let shared = Arc::downgrade(&path.shared);
        thread::spawn(move || {
            while let (Ok((client, _)), Some(shared)) = (listener.accept(), shared.upgrade()) {
                let _ = join(&client, &shared);
            }
        });
        path
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn server(&self) -> RedisServer {
        server_at(RedisTopology::Single, &self.address())
    }

    /// Open connections stay where they are.
    pub fn lead_to(&self, redis: &Redis) {
        self.shared.conditions.lock().target = redis.port;
    }

    pub fn set_round_trip(&self, round_trip: Duration) {
        self.shared.conditions.lock().delay = round_trip / 2;
    }

    pub fn set_stalled(&self, is_stalled: bool) {
        self.shared.conditions.lock().is_stalled = is_stalled;
        self.shared.opened.notify_all();
    }

    pub fn is_empty(&self) -> bool {
        self.shared.conditions.lock().on_the_way == 0
    }
}

fn join(client: &TcpStream, shared: &Arc<Shared>) -> io::Result<()> {
    let target = shared.conditions.lock().target;
    let server = TcpStream::connect(("127.0.0.1", target))?;
    carry(client.try_clone()?, server.try_clone()?, shared.clone());
    carry(server, client.try_clone()?, shared.clone());
    Ok(())
}

fn carry(mut from: TcpStream, mut to: TcpStream, shared: Arc<Shared>) {
    let (pieces, arrivals) = mpsc::channel();
    let for_reader = shared.clone();
    thread::spawn(move || {
        let mut buffer = [0; 16_384];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut conditions = for_reader.conditions.lock();
            conditions.on_the_way += 1;
            pieces.send((Instant::now() + conditions.delay, buffer[..length].to_vec())).unwrap();
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (due, piece) in arrivals {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            shared.opened.wait_while(&mut shared.conditions.lock(), |conditions| conditions.is_stalled);
            let _ = to.write_all(&piece);
            shared.conditions.lock().on_the_way -= 1;
        }
        let _ = to.shutdown(Shutdown::Write);
    });
}
