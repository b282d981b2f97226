//! What is measured. Unless a workload says otherwise: fixed windows, limits that are never reached,
//! 100,000 subjects drawn at random, and 4 connections with 32 calls in flight on each.

use crate::client::Verdict;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Store {
    Redis,
    Embedded,
    Cluster,
    Memcached,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Grpc,
    GrpcOverTls,
    /// With a header that makes Weir leave the call to tonic.
    GrpcThroughTonic,
    Json,
    /// Plain HTTP requests to an Envoy, which asks the service.
    ThroughEnvoy,
}

/// What goes on beside the calls.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extra {
    Nothing,
    Exceptions(usize),
    Collector,
    /// A second apart.
    Scrapes,
    Reloads,
}

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    pub store: Store,
    pub for_peers: bool,
    /// Each descriptor's key and value. `#` stands for the subject's number, and `@` for it as an IPv4 address.
    pub descriptors: Vec<(&'static str, &'static str)>,
    pub limit: u64,
    /// After the warm-up, any other answer counts as failed.
    pub verdict: Verdict,
    /// Further keys for the `rate_limit` of each of `RULES`, and for the first rule.
    pub limit_keys: [&'static str; 3],
    pub rule_keys: &'static str,
    /// How many further rules there are for the key `user`, and the selector of each.
    pub more_rules: (usize, fn(usize) -> String),
    pub environment: Vec<(&'static str, &'static str)>,
    pub extra: Extra,
    pub protocol: Protocol,
    pub subjects: u64,
    /// Each subject makes one call, and that is the whole round.
    pub once_each: bool,
    pub connections: usize,
    pub in_flight: usize,
    /// Calls a second, whatever the answers do. Latency then counts from when a call was due.
    pub pace: Option<u32>,
    /// The pace, as a multiple of the rate that a first run reaches. Calls then have Envoy's deadline.
    pub overload: Option<f64>,
    /// Under overload, the most calls in flight. As in Envoy, further ones are never sent.
    pub breaker: usize,
}

impl Protocol {
    pub fn is_http1(self) -> bool {
        matches!(self, Self::Json | Self::ThroughEnvoy)
    }
}

/// The rules that every workload has: a key, a unit, and its seconds.
pub const RULES: [(&str, &str, u32); 3] = [("user", "hour", 3_600), ("ip", "minute", 60), ("route", "day", 86_400)];

const LOG: &str = ", algorithm: sliding_log";
const BUCKET: &str = ", algorithm: token_bucket";
const TALLY: &str = ", tally: {name: hits, by: [user]}";

impl Workload {
    pub fn group(&self) -> &'static str {
        match self {
            Self { overload: Some(_), .. } => "overload",
            Self { for_peers: true, .. } => "peers",
            _ => "features",
        }
    }

    pub fn limits_file(&self, limit: u64) -> String {
        let Self { limit_keys, rule_keys, more_rules: (count, selector), .. } = self;
        let rule = |selector: &str, index: usize| {
            let size = format!("unit: {}, requests_per_unit: {limit}", RULES[index].1);
            let rule_keys = if index == 0 { rule_keys } else { "" };
            format!("- {{key: {selector}, rate_limit: {{{size}{}}}{rule_keys}}}\n", limit_keys[index])
        };
        let rules = RULES.iter().enumerate().map(|(index, (key, ..))| rule(key, index));
        let more = (0..*count).map(|number| rule(&format!("user, {}", selector(number)), 0));
        format!("domain: bench\ndescriptors:\n{}", rules.chain(more).collect::<String>())
    }
}

pub fn one() -> Workload {
    Workload {
        name: "one",
        store: Store::Redis,
        for_peers: true,
        descriptors: vec![("user", "#")],
        limit: 1_000_000_000,
        verdict: Verdict::Admitted,
        limit_keys: [""; 3],
        rule_keys: "",
        more_rules: (0, exact),
        environment: Vec::new(),
        extra: Extra::Nothing,
        protocol: Protocol::Grpc,
        subjects: 100_000,
        once_each: false,
        connections: 4,
        in_flight: 32,
        pace: None,
        overload: None,
        breaker: 32_768,
    }
}

pub fn three() -> Workload {
    Workload { name: "three", descriptors: vec![("user", "#"), ("ip", "#"), ("route", "/api/items")], ..one() }
}

fn wide() -> Workload {
    Workload { name: "wide", descriptors: vec![("user", "#"); 10], ..one() }
}

pub fn exact(number: usize) -> String {
    format!("value: '{number}'")
}

fn range(number: usize) -> String {
    format!("cidr: 10.{}.{}.{}/29", number >> 13, number >> 5 & 255, (number & 31) * 8)
}

fn pattern(number: usize) -> String {
    format!("value: '/api/*/{number}/*'")
}

fn on_both_stores(workload: Workload) -> [Workload; 2] {
    [workload.clone(), Workload { store: Store::Embedded, ..workload }]
}

fn on_redis_and_cluster(workload: Workload) -> [Workload; 2] {
    [workload.clone(), Workload { store: Store::Cluster, ..workload }]
}

fn on_all_stores(workload: Workload) -> [Workload; 3] {
    [Store::Redis, Store::Cluster, Store::Embedded].map(|store| Workload { store, ..workload.clone() })
}

pub fn all() -> Vec<Workload> {
    let mut all = Vec::from(on_all_stores(one()));
    all.extend(on_all_stores(three()));
    all.extend([
        wide(),
        Workload { name: "hot", subjects: 1, ..one() },
        Workload { name: "flood", subjects: 20, limit: 10, verdict: Verdict::Refused, ..one() },
        Workload { name: "debug", environment: vec![("LOG_LEVEL", "debug")], ..one() },
        Workload { name: "serial", connections: 1, in_flight: 1, ..one() },
        Workload { name: "envoy", protocol: Protocol::ThroughEnvoy, connections: 64, in_flight: 1, ..one() },
        Workload { name: "envoy-serial", protocol: Protocol::ThroughEnvoy, connections: 1, in_flight: 1, ..one() },
    ]);
    all.extend(on_redis_and_cluster(Workload { name: "steady", pace: Some(5_000), ..three() }));
    all.extend(on_both_stores(Workload { name: "million", subjects: 1_000_000, once_each: true, ..one() }));
    all.extend(overloads());
    all.extend(features());
    all
}

/// Calls of ten logs make Redis the limit. Without Redis, and with one worker, Weir's own CPU is.
fn overloads() -> Vec<Workload> {
    let logs = Workload { limit_keys: [LOG; 3], limit: 100_000, subjects: 1_000, ..wide() };
    let alone = |workload| Workload { store: Store::Embedded, environment: vec![("WEIR_WORKERS", "1")], ..workload };
    let mut all = Vec::new();
    for ([name, name_of_light, name_with_breaker], multiple) in [
        (["overload-1.4", "overload-1.4-one", "overload-1.4-one-breaker"], 1.4),
        (["overload-2.5", "overload-2.5-one", "overload-2.5-one-breaker"], 2.5),
    ] {
        let overloaded = |name, workload| Workload { name, for_peers: false, overload: Some(multiple), ..workload };
        all.extend(on_redis_and_cluster(overloaded(name, logs.clone())));
        all.push(overloaded(name, alone(Workload { descriptors: vec![("user", "#"); 50], ..one() })));
        all.push(overloaded(name_of_light, alone(one())));
        all.push(overloaded(name_with_breaker, alone(Workload { breaker: 1_024, ..one() })));
    }
    all
}

fn features() -> Vec<Workload> {
    let named = |name| Workload { name, for_peers: false, ..one() };
    let mut all: Vec<_> = [
        named("fixed_window"),
        Workload { limit_keys: [", algorithm: sliding_window"; 3], ..named("sliding_window") },
        Workload { limit_keys: [LOG; 3], limit: 100_000, ..named("sliding_log") },
        Workload { limit_keys: [BUCKET; 3], ..named("token_bucket") },
        Workload { limit_keys: [", algorithm: leaky_bucket, max_delay: 1s"; 3], ..named("leaky_bucket") },
    ]
    .into_iter()
    .flat_map(on_all_stores)
    .collect();
    all.extend(on_redis_and_cluster(Workload { rule_keys: TALLY, ..named("tally") }));
    let mixed = Workload { limit_keys: [BUCKET, LOG, ", algorithm: sliding_window"], limit: 100_000, ..named("mixed") };
    let descriptors = vec![("user", "#"), ("ip", "#"), ("route", "#")];
    all.extend(on_redis_and_cluster(Workload { rule_keys: TALLY, descriptors, ..mixed }));
    all.extend(on_both_stores(Workload { protocol: Protocol::GrpcThroughTonic, ..named("tonic") }));
    let (by_address, by_path) = (vec![("user", "@")], vec![("user", "/api/v1/#/items")]);
    let traced = |rate| vec![("TRACING_ENABLED", "true"), ("TRACING_SAMPLING_RATE", rate)];
    all.extend([
        Workload { store: Store::Memcached, ..named("memcached") },
        Workload { protocol: Protocol::Json, connections: 128, in_flight: 1, ..named("json") },
        Workload { protocol: Protocol::GrpcOverTls, ..named("tls") },
        Workload { extra: Extra::Exceptions(100_000), ..named("exceptions-100000") },
        Workload { more_rules: (10, range), descriptors: by_address.clone(), subjects: 80_000, ..named("cidr-10") },
        Workload { more_rules: (10_000, range), descriptors: by_address, subjects: 80_000, ..named("cidr-10000") },
        Workload { more_rules: (10, pattern), descriptors: by_path.clone(), ..named("wildcards-10") },
        Workload { more_rules: (10_000, pattern), descriptors: by_path, ..named("wildcards-10000") },
        Workload {
            rule_keys: ", detailed_metric: true",
            environment: vec![("USE_PROMETHEUS", "true")],
            ..named("detailed_metric")
        },
        Workload { environment: traced("0.01"), extra: Extra::Collector, ..named("tracing-1%") },
        Workload { environment: traced("1"), extra: Extra::Collector, ..named("tracing-all") },
        Workload { more_rules: (100_000, exact), ..named("rules-100000") },
        Workload { more_rules: (1_000_000, exact), ..named("rules-1000000") },
        Workload { more_rules: (1_000, exact), extra: Extra::Scrapes, ..named("scrape-1000") },
        Workload { more_rules: (100_000, exact), extra: Extra::Scrapes, ..named("scrape-100000") },
        Workload { more_rules: (100_000, exact), extra: Extra::Reloads, ..named("reload-100000") },
        Workload { connections: 1, in_flight: 128, ..named("connections-1") },
        Workload { connections: 500, in_flight: 1, ..named("connections-500") },
    ]);
    all.extend(on_both_stores(Workload { descriptors: vec![("user", "#"); 50], ..named("descriptors-50") }));
    all.extend(on_both_stores(Workload { subjects: 5_000_000, once_each: true, ..named("subjects-5000000") }));
    all
}
