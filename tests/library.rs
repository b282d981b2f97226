//! The library's public names, as a program that depends on it uses them. It also runs without the feature `server`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use weir::{
    Algorithm, CallError, Charging, ClientTls, Clock, ConfigError, Decision, Defaults, Descriptor, Entry, Guard,
    LimitStatus, Limiter, MemcachedOptions, OnStoreFailure, Options, Override, Rate, RedisError, RedisOptions,
    RedisServer, RedisTopology, Refusal, Request, Rules, Secret, ShardBy, Status, StoreError, StoreOptions,
    TallyStatus, Unit,
};

const LIMITS: &str = "{domain: d, descriptors: [{key: user, rate_limit: {requests_per_unit: 1, unit: hour, name: n}}]}";

fn at(unix_millis: u64) -> Options {
    let mut options = Options::default();
    options.clock = Clock::manual(Arc::new(AtomicU64::new(unix_millis)));
    options
}

fn call() -> Request {
    Request::new("d", [Descriptor::new([("user", "ann")])])
}

/// An address on which nothing listens.
fn nowhere() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

#[tokio::test]
async fn a_limiter_takes_every_option_and_gives_every_figure() {
    let mut options = at(0);
    options.store = StoreOptions::Embedded;
    options.max_memory = usize::MAX;
    options.key_prefix = "p:".into();
    options.shadow_mode = false;
    options.quota_mode = false;
    options.max_held_calls = usize::MAX;
    let limiter = Limiter::new(options);
    limiter.connect().await;
    assert_eq!(limiter.check(&call()).await, Err(CallError::NoRules));

    let mut defaults = Defaults::default();
    defaults.algorithm = Algorithm::SlidingLog;
    defaults.max_delay = Some(Duration::MAX);
    defaults.timezone = None;
    defaults.calendar = true;
    defaults.charge = Some(Charging::Admitted);
    defaults.shard_by = Some("key=user".parse::<ShardBy>().unwrap());
    defaults.on_store_failure = OnStoreFailure::Local;
    defaults.merge_domains = true;
    limiter.set_rules(Rules::from_yaml_with(LIMITS, &defaults).unwrap()).unwrap();

    let mut request = call();
    request.cost = Some(1);
    request.timeout = Some(Duration::MAX);
    let Decision { admitted, statuses, message, delay, .. } = limiter.reserve(&request).await.unwrap();
    assert_eq!((admitted, message, delay), (true, None, Duration::ZERO));
    let Status { over_limit, unlimited, limit, tally, .. } = statuses[0].clone();
    assert_eq!((over_limit, unlimited, tally), (false, false, None::<Box<TallyStatus>>));
    let LimitStatus { requests_per_unit, unit, unit_multiplier, name, remaining, reset, .. } = limit.unwrap();
    assert_eq!((requests_per_unit, unit.name(), unit_multiplier), (1, "hour", 1));
    assert_eq!((name.as_deref(), remaining, reset.as_secs()), (Some("n"), 0, 3_600));
    assert_eq!(limiter.check(&request).await.unwrap().retry_after(), Some(reset));

    let mut descriptor = Descriptor::new([("user", "bob")]).with_cost(u64::MAX);
    descriptor.entries.push(Entry { key: "k".into(), value: "v".into() });
    descriptor.limit = Some(Override { requests_per_unit: u64::MAX, unit: Unit::Year, unit_multiplier: u32::MAX });
    descriptor.refund = false;
    assert!(limiter.check(&Request::new("d", [descriptor])).await.unwrap().admitted);
    assert!(matches!(limiter.check(&Request::new("d", [])).await, Err(CallError::Invalid(_))));
}

#[tokio::test]
async fn a_guard_takes_every_algorithm_at_any_time() {
    let rate = || Rate::new(1, Unit::Minute).times(15);
    let no_wait = rate().leaky_bucket(Duration::ZERO);
    for rate in [rate(), rate().token_bucket(9).sliding_window(), rate().sliding_log(), rate().token_bucket(1), no_wait]
    {
        for time in [0, 1_800_000_000_000, u64::MAX] {
            let guard = Guard::new("\"odd\": {name}", rate.clone(), at(time)).unwrap();
            assert!(matches!(guard.take("ann", 2).await, Ok(()) | Err(Refusal::OverLimit { .. })));
            assert_eq!(guard.run("bob", async || 7).await, Ok(7));
            assert!(
                matches!(guard.take("bob", 1).await, Err(Refusal::OverLimit { retry_after }) if !retry_after.is_zero())
            );
        }
    }
}

#[test]
fn a_guard_that_cannot_work_says_why() {
    let rate = || Rate::new(200_000, Unit::Day);
    for (name, rate, cause) in [
        ("", rate(), "needs a name"),
        ("g", rate().times(0), "g: `unit_multiplier` must be at least 1"),
        ("g", rate().times(u32::MAX), "at most 10 years"),
        ("g", rate().sliding_log(), "at most 100000"),
        ("g", rate().token_bucket(0), "`burst` must be at least 1"),
        ("g", rate().leaky_bucket(Duration::MAX), "at most an hour"),
    ] {
        let fault: ConfigError = Guard::new(name, rate, Options::default()).err().unwrap();
        assert!(fault.to_string().contains(cause), "{fault}");
    }
}

#[tokio::test]
async fn the_longest_timeout_works_on_every_store() {
    let secret = Secret::from("user:password");
    let server = RedisServer::parse(RedisTopology::Single, &nowhere()).unwrap();
    let server = server.with_auth(&secret).with_sentinel_auth(&secret).with_password_file("password".into());
    let tls = ClientTls { ca: None, identity: None, skip_hostname_check: false };
    let mut redis = RedisOptions::new(server.with_tls(tls).with_timeout(Duration::MAX));
    redis.per_second = Some(redis.server.clone());
    let mut memcached = MemcachedOptions::new(&nowhere(), &[]);
    memcached.timeout = Duration::MAX;

    for store in [StoreOptions::Redis(Box::new(redis)), StoreOptions::Memcached(memcached)] {
        let mut options = Options::default();
        options.store = store;
        let limiter = Limiter::new(options);
        limiter.set_rules(Rules::from_yaml(LIMITS).unwrap()).unwrap();
        assert_eq!(limiter.check(&call()).await, Err(CallError::Store(StoreError::Down)));
    }
    let fault: RedisError = Options::redis("http://host").unwrap_err();
    assert!(fault.to_string().contains("expected `host:port`"));
}
