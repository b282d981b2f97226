//! A real Redis on Tokio's paused clock, so that tests of 20 ms deadlines do not depend on the machine's speed.
//!
//! Redis does its work between two ticks, and its replies are held back for as long as the test says they take.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, yield_now};
use tokio::time::{Instant, advance};
use weir::{CallError, Decision, RedisServer, RedisTopology};

use crate::support::calls::request;
use crate::support::redis::Redis;
use crate::support::replica::Replica;

pub const ENVOYS_DEADLINE: Duration = Duration::from_millis(20);

const END_OF_REPLIES: &[u8] = b"$7\r\nthe-end\r\n";

pub struct SlowMotion {
    pub weir: Arc<Replica>,
    pub round_trip: Duration,
    /// Redis's time for each `user=` key.
    pub time_per_user: Duration,
    busy_until: Instant,
    listener: TcpListener,
    links: Vec<Link>,
    redis: Redis,
}

struct Link {
    to_weir: TcpStream,
    to_redis: TcpStream,
    replies: VecDeque<(Instant, Vec<u8>)>,
}

/// A call's result, and how long Weir took. Nothing else would end the call.
pub type Outcome = (Result<Decision, CallError>, Duration);

impl SlowMotion {
    /// Weir has its default timeout for Redis.
    pub async fn start(rules: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let server = RedisServer::parse(RedisTopology::Single, &listener.local_addr().unwrap().to_string()).unwrap();
        let weir = Arc::new(Replica::new(Some(server)));
        weir.rules(rules);
        let mut rig = Self {
            weir,
            round_trip: Duration::ZERO,
            time_per_user: Duration::ZERO,
            busy_until: Instant::now(),
            listener,
            links: Vec::new(),
            redis: Redis::start(),
        };
        rig.ask("user=first +0").await;
        rig
    }

    pub fn begin(&self, call: &str, deadline: Option<Duration>) -> JoinHandle<Outcome> {
        let mut request = request(call);
        request.timeout = deadline;
        let weir = self.weir.clone();
        tokio::spawn(async move {
            let start = Instant::now();
            (weir.limiter.reserve(&request).await, start.elapsed())
        })
    }

    pub async fn finish(&mut self, call: JoinHandle<Outcome>) -> Outcome {
        while !call.is_finished() {
            self.tick().await;
        }
        call.await.unwrap()
    }

    /// One call without a deadline.
    pub async fn ask(&mut self, call: &str) -> Decision {
        self.finish(self.begin(call, None)).await.0.unwrap()
    }

    /// Begins so many calls with Envoy's deadline in each millisecond, and lets them and their undos end.
    pub async fn load(&mut self, each_tick: usize, ticks: usize, call: impl Fn(usize) -> String) -> Vec<Outcome> {
        let mut calls = Vec::new();
        for _ in 0..ticks {
            for _ in 0..each_tick {
                calls.push(self.begin(&call(calls.len()), Some(ENVOYS_DEADLINE)));
            }
            self.tick().await;
        }
        let mut outcomes = Vec::new();
        for call in calls {
            outcomes.push(self.finish(call).await);
        }
        for _ in 0..1_000 {
            self.tick().await;
        }
        outcomes
    }

    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    /// One millisecond.
    async fn tick(&mut self) {
        let now = Instant::now();
        for link in &mut self.links {
            while let Some((_, replies)) = link.replies.pop_front_if(|(due, _)| *due <= now) {
                let _ = link.to_weir.write_all(&replies);
            }
        }
        until_idle().await;
        while let Ok((to_weir, _)) = self.listener.accept() {
            let to_redis = TcpStream::connect(self.redis.address()).unwrap();
            to_weir.set_nonblocking(true).unwrap();
            [&to_weir, &to_redis].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
            self.links.push(Link { to_weir, to_redis, replies: VecDeque::new() });
        }
        for link in &mut self.links {
            let mut commands = Vec::new();
            let _ = link.to_weir.read_to_end(&mut commands);
            if !commands.is_empty() {
                let users = commands.windows(5).filter(|text| text == b"user=").count() as u32;
                self.busy_until = self.busy_until.max(now) + self.time_per_user * users;
                let replies = link.run(&commands);
                link.replies.push_back((self.busy_until + self.round_trip, replies));
            }
        }
        advance(Duration::from_millis(1)).await;
    }
}

impl Link {
    fn run(&mut self, commands: &[u8]) -> Vec<u8> {
        self.to_redis.write_all(&[commands, b"*2\r\n$4\r\nECHO\r\n", END_OF_REPLIES].concat()).unwrap();
        let mut replies = Vec::new();
        while !replies.ends_with(END_OF_REPLIES) {
            let mut buffer = [0; 16_384];
            let length = self.to_redis.read(&mut buffer).unwrap();
            assert!(length > 0, "Redis hung up");
            replies.extend(&buffer[..length]);
        }
        replies.truncate(replies.len() - END_OF_REPLIES.len());
        replies
    }
}

/// Each yield runs the tasks that are ready, and polls the sockets. Sleeping would move the clock.
async fn until_idle() {
    for _ in 0..10 {
        yield_now().await;
    }
}
