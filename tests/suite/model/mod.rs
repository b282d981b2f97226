//! Seeded random timelines, on which the embedded store, Redis and a naive model must agree.
//!
//! They mix every algorithm with costs, refunds, shadow limits, quota groups, tallies, shared counters, exceptions,
//! undos, changed limits and a clock that sometimes steps back.

mod judge;
mod naive;
mod rules;

use rand::prelude::*;
use weir::{Decision, RedisServer, ShardBy};

use self::judge::{Judge, Told, ToldStatus};
use self::rules::{Ask, Name, Rule, Shape, yaml};
use crate::support::calls::{each_algorithm, user_rule};
use crate::support::redis::Redis;
use crate::support::replica::Replica;

const STEPS: usize = 120;

/// How far the clock may be behind the latest time that it has shown.
const LONGEST_LAG: i64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Store {
    /// It keeps no tallies.
    Embedded,
    Redis,
    /// With a tag for each descriptor, as on a cluster, so that refused calls are undone.
    RedisInParts,
}

/// A Weir, and the model that it is held to.
struct Player {
    store: Store,
    weir: Replica,
    judge: Judge,
}

impl Player {
    fn new(store: Store, server: &RedisServer, seed: u64) -> Self {
        let server = (store != Store::Embedded).then(|| server.clone());
        let weir = Replica::with(server, |options| options.key_prefix = format!("weir:{seed}:{store:?}:"));
        let mut judge = Judge::default();
        judge.undoes = store == Store::RedisInParts;
        Self { store, weir, judge }
    }

    fn set_rules(&mut self, rules: &[Rule], shape: &Shape) {
        let shard_by = if self.store == Store::RedisInParts { ShardBy::Descriptor } else { ShardBy::Domain };
        let text = yaml(rules, shape, self.store != Store::Embedded);
        self.weir.rules_with(&text, |defaults| defaults.shard_by = Some(shard_by));
        self.judge.rules = rules.to_vec();
    }

    async fn play(&self, calls: &[Vec<Ask>]) -> Vec<Told> {
        let texts: Vec<_> = calls.iter().map(|call| text(call)).collect();
        let mut decisions = Vec::new();
        // Calls that are in flight together would see one another's charges before those are undone.
        for together in texts.chunks(if self.store == Store::RedisInParts { 1 } else { texts.len() }) {
            decisions.extend(self.weir.together(together).await);
        }
        calls.iter().zip(&decisions).map(|(call, decision)| told(call, decision)).collect()
    }
}

impl Store {
    /// Leaves out what this store does not promise.
    fn promised(self, mut told: Told) -> Told {
        let was_undone = self == Self::RedisInParts && !told.admitted;
        if was_undone {
            told.retry_after_seconds = None;
        }
        // A block can settle a call without Redis, which keeps the totals.
        let may_be_blocked = told.statuses.iter().any(|status| status.over && status.limit == Some(0));
        for status in &mut told.statuses {
            if self == Self::Embedded || was_undone || may_be_blocked {
                status.total = None;
            }
            status.tallied &= self != Self::Embedded;
            if was_undone {
                status.reset = 0;
                status.limit = None;
            }
        }
        told
    }
}

fn text(call: &[Ask]) -> String {
    call.iter().map(Ask::text).collect::<Vec<_>>().join(";")
}

fn told(call: &[Ask], decision: &Decision) -> Told {
    let statuses = call.iter().zip(&decision.statuses).map(|(ask, status)| ToldStatus {
        over: status.over_limit,
        limit: status.limit.as_ref().map(|limit| limit.requests_per_unit),
        remaining: status.limit.as_ref().map_or(0, |limit| limit.remaining),
        reset: status.limit.as_ref().map_or(0, |limit| limit.reset.as_millis() as u64),
        tallied: !ask.refund && status.tally.as_ref().is_some_and(|tally| tally.counted),
        total: status.tally.as_ref().and_then(|tally| tally.total),
    });
    Told {
        admitted: decision.admitted,
        delay: decision.delay.as_millis() as u64,
        retry_after_seconds: decision.retry_after().map(|wait| wait.as_secs()),
        statuses: statuses.collect(),
    }
}

/// With a `scale` above 1 the numbers are too large for the model, and the stores are held to each other.
/// Returns how many charges were undone.
pub async fn play_timeline(server: RedisServer, seed: u64, scale: u64) -> usize {
    let random = &mut StdRng::seed_from_u64(seed);
    let shape = Shape::random(scale, random);
    let stores = [Store::Embedded, Store::Redis].into_iter().chain((scale == 1).then_some(Store::RedisInParts));
    let mut players: Vec<_> = stores.map(|store| Player::new(store, &server, seed)).collect();
    let mut excepted: Vec<Name> = Vec::new();
    let mut lag = 0;
    for step in 0..STEPS {
        if step == 0 || random.random_ratio(1, 25) {
            let rules = shape.rules(random);
            players.iter_mut().for_each(|player| player.set_rules(&rules, &shape));
        }
        let pause = match random.random_range(0..12) {
            0 => -random.random_range(0..=(LONGEST_LAG - lag).min(1_500)),
            1 => (random.random::<f64>() * shape.some_window(random) as f64) as i64,
            2..6 => random.random_range(0..400),
            6 | 7 => 1,
            _ => 0,
        };
        lag = (lag - pause).max(0);
        players.iter().for_each(|player| player.weir.advance(pause));
        let now = players[0].weir.now();
        if random.random_ratio(1, 5) {
            let (name, exception) = shape.exception(now, random);
            excepted.push(name);
            for player in &mut players {
                player.weir.limiter.set_exception(exception.for_weir(name)).unwrap();
                player.judge.exceptions.insert(name, exception);
            }
        } else if !excepted.is_empty() && random.random_ratio(1, 6) {
            let name = excepted.remove(0);
            for player in &mut players {
                player.weir.limiter.remove_exception("d", &name.text()).unwrap();
                player.judge.exceptions.remove(&name);
            }
        }

        let calls: Vec<_> = (0..random.random_range(1..=4)).map(|_| shape.call(random)).collect();
        let mut by_embedded_store = Vec::new();
        for player in &mut players {
            let all_told = player.play(&calls).await;
            for (index, (call, told)) in calls.iter().zip(&all_told).enumerate() {
                let (store, expected) = match by_embedded_store.get(index) {
                    _ if scale == 1 => (player.store, player.judge.decide(call, now)),
                    Some(embedded) => (Store::Embedded, Told::clone(embedded)),
                    None => continue,
                };
                let Judge { rules, exceptions, .. } = &player.judge;
                let used: Vec<_> = call.iter().map(|ask| &rules[ask.subject.rule]).collect();
                assert_eq!(
                    store.promised(told.clone()),
                    store.promised(expected),
                    "{:?} at seed {seed}, step {step}, call {}, under {used:?} and {exceptions:?}",
                    player.store,
                    text(call),
                );
            }
            if player.store == Store::Embedded {
                by_embedded_store = all_told;
            }
        }
    }
    players.iter().map(|player| player.judge.undone).sum()
}

#[tokio::test]
async fn both_stores_agree_with_the_model() {
    let redis = Redis::start();
    let mut undone = 0;
    for seed in 0..60 {
        undone += play_timeline(redis.server(), seed, 1).await;
    }
    assert!(undone > 1_000, "only {undone} charges were undone");
}

#[tokio::test]
async fn both_stores_agree_on_huge_numbers() {
    let redis = Redis::start();
    for seed in 0..40 {
        play_timeline(redis.server(), seed, [1 << 20, 1 << 40, 1 << 49, 1 << 51][seed as usize % 4]).await;
    }
}

#[tokio::test]
async fn no_span_of_one_window_holds_more_than_a_sliding_logs_limit() {
    let redis = Redis::start();
    for weir in [Replica::new(None), Replica::new(Some(redis.server()))] {
        weir.rules(&user_rule("algorithm: sliding_log, unit: second, requests_per_unit: 7"));
        let (mut random, mut admitted) = (StdRng::seed_from_u64(7), Vec::new());
        for _ in 0..2_000 {
            weir.advance(*[0, 0, 1, 13, 250].choose(&mut random).unwrap());
            let in_view = admitted.iter().filter(|&&time| time + 1_000 > weir.now()).count();
            assert_eq!(weir.decide("user=a").await.admitted, in_view < 7);
            admitted.extend((in_view < 7).then(|| weir.now()));
        }
        assert!(admitted.len() > 500 && admitted.windows(8).all(|span| span[7] - span[0] >= 1_000));
    }
}

#[tokio::test]
async fn a_caller_who_waits_the_advertised_time_is_admitted() {
    let redis = Redis::start();
    for weir in [Replica::new(None), Replica::new(Some(redis.server()))] {
        let mut random = StdRng::seed_from_u64(8);
        for limit in each_algorithm(9) {
            weir.rules(&user_rule(&limit));
            let mut refusals = 0;
            for _ in 0..150 {
                weir.advance(random.random_range(0..900));
                let call = format!("user=a +{}; user=a", random.random_range(0..8));
                if let Some(wait) = weir.decide(&call).await.retry_after() {
                    weir.advance(wait.as_millis() as i64);
                    assert!(weir.decide(&call).await.admitted, "{call} under {limit}");
                    refusals += 1;
                }
            }
            assert!(refusals > 20, "{limit}");
        }
    }
}
