//! 1,000 calls a second over two connections, sent whether or not earlier ones are answered, with an account of each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;
use tokio::time::{MissedTickBehavior, interval};
use tonic::Code;

use crate::support::grpc::{Client, message};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const CALLS_PER_TICK: usize = 5;
const TICK: Duration = Duration::from_millis(5);

/// Eight times the default store timeout, so that only a hang misses it.
pub const DEADLINE: Duration = Duration::from_secs(2);

/// So many answers in a row show that every connection works.
const STREAK: usize = 50;

/// Hold it while a test loads the machine, so that such tests take turns.
pub async fn turn() -> SemaphorePermit<'static> {
    static TURNS: Semaphore = Semaphore::const_new(1);
    TURNS.acquire().await.unwrap()
}

#[derive(Clone, Copy)]
pub struct Shape {
    /// Calls go to the users in turn.
    pub users: usize,
    pub deadline: Option<Duration>,
}

/// A user for each call, so that a second count of any call shows.
pub const DISTINCT: Shape = Shape { users: usize::MAX, deadline: Some(DEADLINE) };

#[derive(Clone, Copy)]
pub struct Call {
    pub user: usize,
    pub sent: Instant,
    pub took: Duration,
    pub code: Code,
}

/// In the order sent. A call is `None` until it ends.
type Calls = Arc<Mutex<Vec<Option<Call>>>>;

pub struct Load {
    calls: Calls,
    sender: JoinHandle<()>,
}

impl Load {
    /// Returns once calls succeed. It needs a runtime with a thread of its own, since tests block theirs.
    pub async fn start(weir: &Weir, shape: Shape) -> Self {
        let calls = Calls::default();
        let sender = tokio::spawn(send([weir.client().await, weir.client().await], shape, calls.clone()));
        let load = Self { calls, sender };
        load.until_served().await;
        load
    }

    /// Waits until so many more calls have been sent and have ended, and returns them.
    pub async fn next(&self, count: usize) -> Vec<Call> {
        let first = self.calls.lock().len();
        let ended = || self.calls.lock().get(first..first + count)?.iter().copied().collect::<Option<Vec<_>>>();
        eventually("the calls end", async || ended().is_some()).await;
        ended().unwrap()
    }

    /// The time from now to the first answer of an unbroken streak.
    pub async fn until_served(&self) -> Duration {
        let (start, first) = (Instant::now(), self.calls.lock().len());
        let succeeded = |call: &Option<Call>| call.is_some_and(|call| call.code == Code::Ok);
        let streak = || self.calls.lock()[first..].windows(STREAK).find(|calls| calls.iter().all(succeeded))?[0];
        eventually("calls succeed", async || streak().is_some()).await;
        streak().map(|call| call.sent + call.took - start).unwrap()
    }

    /// Checks that every call got a verdict or UNAVAILABLE, in time.
    pub async fn finish(mut self) -> Account {
        self.sender.abort();
        let _ = (&mut self.sender).await;
        eventually("the last calls end", async || self.calls.lock().iter().all(Option::is_some)).await;
        let account = Account(self.calls.lock().iter().flatten().copied().collect());
        for call in &account.0 {
            assert!(matches!(call.code, Code::Ok | Code::Unavailable), "{:?} after {:?}", call.code, call.took);
        }
        assert!(account.slowest() < DEADLINE, "{account}");
        account
    }
}

async fn send(clients: [Client; 2], shape: Shape, calls: Calls) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    for number in 0.. {
        if number % CALLS_PER_TICK == 0 {
            ticks.tick().await;
        }
        let (client, calls, user) = (clients[number % 2].clone(), calls.clone(), number % shape.users);
        calls.lock().push(None);
        tokio::spawn(async move {
            let sent = Instant::now();
            let reply = client.send(message(&format!("user={user}")), shape.deadline).await;
            let code = reply.map_or_else(|status| status.code(), |_| Code::Ok);
            calls.lock()[number] = Some(Call { user, sent, took: sent.elapsed(), code });
        });
    }
}

pub struct Account(pub Vec<Call>);

impl Account {
    pub fn failed(&self) -> usize {
        self.0.iter().filter(|call| call.code != Code::Ok).count()
    }

    pub fn slowest(&self) -> Duration {
        self.0.iter().map(|call| call.took).max().unwrap()
    }

    pub fn median(&self) -> Duration {
        let mut times: Vec<_> = self.0.iter().map(|call| call.took).collect();
        times.sort();
        times[times.len() / 2]
    }

    /// Checks that every key has a TTL and that no user has more counts than calls.
    /// Returns the calls that got a verdict and yet have no count.
    pub fn lost_on<'a>(&self, masters: impl IntoIterator<Item = &'a Redis>) -> Vec<Call> {
        let mut counts = HashMap::new();
        for (user, count) in masters.into_iter().flat_map(counts_on) {
            *counts.entry(user).or_default() += count;
        }
        let mut by_user: BTreeMap<usize, Vec<Call>> = BTreeMap::new();
        self.0.iter().for_each(|call| by_user.entry(call.user).or_default().push(*call));
        let mut lost = Vec::new();
        for (user, calls) in by_user {
            let count: usize = counts.remove(&user).unwrap_or_default();
            assert!(count <= calls.len(), "user {user} has {count} counts for {} calls", calls.len());
            lost.extend(calls.into_iter().filter(|call| call.code == Code::Ok).skip(count));
        }
        assert!(counts.is_empty(), "counts for no call: {counts:?}");
        lost
    }
}

impl std::fmt::Display for Account {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (calls, failed) = (self.0.len(), self.failed());
        write!(
            formatter,
            "{failed} of {calls} calls failed, median {:.1?}, slowest {:.0?}",
            self.median(),
            self.slowest()
        )
    }
}

/// Each user's count under `AMPLE_LIMIT`.
fn counts_on(redis: &Redis) -> Vec<(usize, usize)> {
    let keys = redis.keys();
    let each = |command: &str, keys: &[String]| -> Vec<i64> {
        let mut pipeline = redis::pipe();
        for key in keys {
            pipeline.cmd(command).arg(key);
        }
        if keys.is_empty() { Vec::new() } else { pipeline.query(&mut redis.connection()).unwrap() }
    };
    assert!(!each("PTTL", &keys).contains(&-1), "a key has no TTL");
    let counters: Vec<_> = keys.into_iter().filter(|key| key.contains("|10Y")).collect();
    let user = |key: &String| key.split_once("user=").unwrap().1.split(['}', '|']).next().unwrap().parse().unwrap();
    counters.iter().map(user).zip(each("GET", &counters).into_iter().map(|count| count as usize)).collect()
}
