//! Seeded random timelines, on which the embedded store, Redis and a naive model must agree.

mod naive;

use std::collections::HashMap;

use rand::prelude::*;
use weir::{Decision, RedisServer};

use self::naive::{Counter, Kind, Limit, wait_until};
use crate::support::calls::{each_algorithm, user_rule};
use crate::support::redis::Redis;
use crate::support::replica::Replica;

#[derive(Clone, Debug)]
struct Rule {
    limit: Limit,
    charge: Option<&'static str>,
    shadow: bool,
    quota: bool,
}

#[derive(Clone, Copy, Debug)]
struct Ask {
    rule: usize,
    subject: u8,
    cost: u64,
    refund: bool,
}

/// Whether it is admitted, its delay, and for each descriptor whether it is over, its remaining and its reset.
type Answer = (bool, u64, Vec<(bool, u64, u64)>);

/// Rule `n` always has algorithm `n` and keeps its window, so that a change of limits meets old state.
fn random_rule(index: usize, window: u64, scale: u64, random: &mut StdRng) -> Rule {
    let (burst, max_delay) = (random.random_range(1..=20 * scale), random.random_range(0..=3_000));
    let kind = [Kind::Fixed, Kind::Window, Kind::Log, Kind::Token { burst }, Kind::Leaky { max_delay }][index];
    let rate = if random.random_ratio(1, 20) {
        0
    } else {
        random.random_range(1..=if kind == Kind::Log { 12 } else { 12 * scale })
    };
    let charge = *[None, None, Some("admitted"), Some("always")].choose(random).unwrap();
    Rule {
        limit: Limit { kind, rate, window },
        charge,
        shadow: random.random_ratio(1, 8),
        quota: random.random_ratio(1, 5),
    }
}

fn yaml(rules: &[Rule]) -> String {
    let rule = |(index, Rule { limit, charge, shadow, quota }): (usize, &Rule)| {
        let algorithm = match limit.kind {
            Kind::Fixed => "fixed_window".to_owned(),
            Kind::Window => "sliding_window".to_owned(),
            Kind::Log => "sliding_log".to_owned(),
            Kind::Token { burst } => format!("token_bucket, burst: {burst}"),
            Kind::Leaky { max_delay } => format!("leaky_bucket, max_delay: {max_delay}ms"),
        };
        let (rate, seconds, charge) = (limit.rate, limit.window / 1_000, charge.unwrap_or("null"));
        let limit = format!(
            "requests_per_unit: {rate}, unit: second, unit_multiplier: {seconds}, charge: {charge}, algorithm: {algorithm}"
        );
        format!("{{key: k{index}, shadow_mode: {shadow}, quota_mode: {quota}, rate_limit: {{{limit}}}}}")
    };
    rules.iter().enumerate().map(rule).collect::<Vec<_>>().join(",")
}

fn random_call(scale: u64, random: &mut StdRng) -> Vec<Ask> {
    let mut call: Vec<Ask> = Vec::new();
    for _ in 0..random.random_range(1..=3) {
        let cost = match random.random_range(0..10) {
            0 => 0,
            1..7 => 1,
            7 | 8 => random.random_range(2..=4 * scale),
            _ => random.random_range(2..=40 * scale),
        };
        let ask = Ask {
            rule: random.random_range(0..5),
            subject: random.random_range(0..2),
            cost,
            refund: random.random_ratio(1, 7),
        };
        // How long to wait is not well defined for a call that both refunds and charges a counter.
        if !call.iter().any(|other| other.counter() == ask.counter() && other.refund != ask.refund) {
            call.push(ask);
        }
    }
    call
}

impl Ask {
    fn counter(&self) -> (usize, u8) {
        (self.rule, self.subject)
    }

    fn text(&self) -> String {
        format!("k{}={} {}{}", self.rule, self.subject, if self.refund { '-' } else { '+' }, self.cost)
    }

    fn always_pays(&self, rule: &Rule) -> bool {
        rule.charge.map_or(self.cost > 1, |charge| charge == "always")
    }
}

#[derive(Clone, Default)]
struct Model(HashMap<(usize, u8), Counter>);

impl Model {
    fn apply(&mut self, ask: &Ask, rule: &Rule, now: u64, pays: bool) {
        let counter = self.0.entry(ask.counter()).or_default();
        if ask.refund && (ask.cost > 1 || rule.charge.is_some()) {
            counter.refund(&rule.limit, now, ask.cost);
        } else if !ask.refund && ask.cost > 0 && (pays || ask.always_pays(rule)) {
            counter.charge(&rule.limit, now, ask.cost);
        }
    }

    fn counter(&self, ask: &Ask) -> Counter {
        self.0.get(&ask.counter()).cloned().unwrap_or_default()
    }

    /// Tries the call on a copy.
    fn rooms(&self, call: &[Ask], rules: &[Rule], now: u64) -> Vec<bool> {
        let mut trial = self.clone();
        let try_one = |ask: &Ask| {
            let room = ask.refund || trial.counter(ask).has_room(&rules[ask.rule].limit, now, ask.cost);
            trial.apply(ask, &rules[ask.rule], now, room);
            room
        };
        call.iter().map(try_one).collect()
    }

    fn decide(&mut self, call: &[Ask], rules: &[Rule], now: u64) -> Answer {
        let rooms = self.rooms(call, rules, now);
        let overs: Vec<bool> = call.iter().zip(&rooms).map(|(ask, room)| !room && !rules[ask.rule].shadow).collect();
        let of_kind = |quota| {
            call.iter().zip(&overs).filter(move |(ask, _)| rules[ask.rule].quota == quota).map(|(_, over)| *over)
        };
        let admitted =
            !of_kind(false).any(|over| over) && (of_kind(true).count() == 0 || !of_kind(true).all(|over| over));

        let (mut delay, mut after) = (0, Vec::new());
        for (ask, &room) in call.iter().zip(&rooms) {
            let rule = &rules[ask.rule];
            if admitted && room && !ask.refund && ask.cost > 0 && !rule.shadow {
                delay = delay.max(self.counter(ask).delay(&rule.limit, now));
            }
            self.apply(ask, rule, now, admitted && room);
            after.push(self.counter(ask));
        }

        let status = |index: usize| {
            let (ask, counter) = (&call[index], &after[index]);
            let limit = &rules[ask.rule].limit;
            let mentions: Vec<Ask> = call.iter().filter(|other| other.counter() == ask.counter()).copied().collect();
            let alone = Self(HashMap::from([(ask.counter(), self.counter(ask))]));
            let reset = match (limit.kind, rooms[index]) {
                (Kind::Fixed, _) => limit.window - now % limit.window,
                (_, true) => wait_until(now, |then| counter.used(limit, then) == 0).unwrap(),
                (_, false) => wait_until(now, |then| !alone.rooms(&mentions, rules, then).contains(&false))
                    .unwrap_or(limit.window),
            };
            (overs[index], if rooms[index] { counter.remaining(limit, now) } else { 0 }, reset)
        };
        (admitted, delay, (0..call.len()).map(status).collect())
    }
}

fn answer(decision: &Decision) -> Answer {
    let statuses = decision.statuses.iter().map(|status| {
        let limit = status.limit.as_ref().unwrap();
        (status.over_limit, limit.remaining, limit.reset.as_millis() as u64)
    });
    (decision.admitted, decision.delay.as_millis() as u64, statuses.collect())
}

/// With a `scale` above 1 the numbers are too large for the model, and the clock may also be far off.
pub async fn play_timeline(server: RedisServer, seed: u64, scale: u64) {
    let random = &mut StdRng::seed_from_u64(seed);
    let replicas = [None, Some(server)]
        .map(|server| Replica::with(server, |options| options.key_prefix = format!("weir:{seed}:")));
    let seconds: &[u64] = if scale == 1 { &[1, 2, 7] } else { &[7, 86_400, 300_000_000] };
    let windows: [u64; 5] = std::array::from_fn(|_| 1_000 * seconds.choose(random).unwrap());
    let (mut rules, mut model, mut lag) = (Vec::new(), Model::default(), 0);
    for step in 0..120 {
        if step == 0 || random.random_ratio(1, 25) {
            rules = (0..5).map(|index| random_rule(index, windows[index], scale, random)).collect();
            replicas.iter().for_each(|replica| replica.rules(&yaml(&rules)));
        }
        let pause = match random.random_range(0..12) {
            0 => -random.random_range(0..=(5_000 - lag).min(1_500)),
            1 => random.random_range(0..windows[step % 5] as i64),
            2..6 => random.random_range(0..400),
            6 | 7 => 1,
            _ => 0,
        };
        lag = (lag - pause).max(0);
        replicas.iter().for_each(|replica| replica.advance(pause));

        let calls: Vec<_> = (0..random.random_range(1..=4)).map(|_| random_call(scale, random)).collect();
        let texts: Vec<String> =
            calls.iter().map(|call| call.iter().map(Ask::text).collect::<Vec<_>>().join(";")).collect();
        let (embedded, redis) = (replicas[0].together(&texts).await, replicas[1].together(&texts).await);
        for (index, call) in calls.iter().enumerate() {
            let place = || format!("seed {seed}, step {step}, call {}, under {rules:?}", texts[index]);
            assert_eq!(answer(&embedded[index]), answer(&redis[index]), "Redis differs at {}", place());
            if scale == 1 {
                assert_eq!(
                    answer(&embedded[index]),
                    model.decide(call, &rules, replicas[0].now()),
                    "the model differs at {}",
                    place()
                );
            }
        }
    }
}

#[tokio::test]
async fn both_stores_agree_with_the_model() {
    let redis = Redis::start();
    for seed in 0..60 {
        play_timeline(redis.server(), seed, 1).await;
    }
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
