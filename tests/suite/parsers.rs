//! No input makes a parser panic or run long. The inputs are valid ones, damaged at random from a fixed seed.

use std::panic::{RefUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use rand::prelude::*;
use weir::{RedisServer, RedisTopology, Rules};

/// Far above what any of these takes on a busy machine, and far below what a blow-up would.
const TOO_LONG: Duration = Duration::from_secs(10);

const PIECES: [&str; 44] = [
    "",
    " ",
    "\n",
    "\n  ",
    "\t",
    "\0",
    "é",
    "\u{feff}",
    "\"",
    "'",
    "\\",
    ":",
    ": ",
    ",",
    "- ",
    "[",
    "]",
    "{",
    "}",
    "&a ",
    "*a",
    "<<: ",
    "!!int ",
    "|",
    "#",
    "---\n",
    "@",
    "/",
    "://",
    "?",
    "=",
    "%",
    "%ff",
    "*",
    "::",
    "0",
    "-1",
    "1e999",
    ".nan",
    "4294967295",
    "4294967296",
    "9223372036854775807",
    "18446744073709551615",
    "null",
];

fn damaged(text: &str, random: &mut StdRng) -> String {
    let mut words: Vec<String> =
        text.split_inclusive(|letter: char| !letter.is_alphanumeric()).map(Into::into).collect();
    for _ in 0..random.random_range(1..4) {
        let place = random.random_range(0..words.len());
        let piece = *PIECES.choose(random).unwrap();
        let ending = words[place].trim_start_matches(char::is_alphanumeric);
        words[place] = match random.random_range(0..8) {
            0 => piece.repeat(random.random_range(2..300)),
            1 => words.choose(random).unwrap().clone(),
            2 => piece.to_owned(),
            3 => format!("{}{piece}", words[place]),
            _ => format!("{piece}{ending}"),
        };
    }
    words.concat()
}

/// Returns whether the text was accepted.
fn survives(text: &str, accepts: &(impl Fn(&str) -> bool + RefUnwindSafe)) -> bool {
    let start = Instant::now();
    let is_accepted = catch_unwind(|| accepts(text)).unwrap_or_else(|_| panic!("a panic on {text:?}"));
    assert!(start.elapsed() < TOO_LONG, "{:?} on {text:.200}", start.elapsed());
    is_accepted
}

fn survives_damage(samples: &[&str], rounds: usize, accepts: impl Fn(&str) -> bool + RefUnwindSafe) {
    let mut random = StdRng::seed_from_u64(1);
    for sample in samples {
        assert!(accepts(sample), "{sample}");
        let accepted = (0..rounds).filter(|_| survives(&damaged(sample, &mut random), &accepts)).count();
        assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} were accepted: {sample}");
    }
}

fn is_a_redis_url(text: &str) -> bool {
    let topologies = [RedisTopology::Single, RedisTopology::Cluster, RedisTopology::Sentinel];
    topologies.map(|topology| RedisServer::parse(topology, text).is_ok()).contains(&true)
}

fn is_a_limits_file(text: &str) -> bool {
    // The message is made too, since it quotes the text.
    Rules::from_yaml(text).map_err(|error| error.to_string()).is_ok()
}

#[test]
fn redis_urls() {
    let samples = [
        "localhost:6379",
        "rediss://user:p%40ss@[::1]:6380/2",
        "unix:///run/redis.sock",
        "a.example:7000,redis://:secret@b.example:7001",
        "master,192.0.2.1:26379,192.0.2.2:26379",
    ];
    survives_damage(&samples, 2_000, is_a_redis_url);
    for piece in PIECES {
        survives(&format!("redis://{}", piece.repeat(20_000)), &is_a_redis_url);
    }
}

#[test]
fn limits_files() {
    let samples = [
        include_str!("../../envoy/limits.yaml"),
        include_str!("../../examples/tally/limits.yaml"),
        "domain: d
descriptors:
  - key: address
    cidr: [10.0.0.0/8, '2001:db8::/32']
    rate_limit: &a {unit: minute, unit_multiplier: 5, requests_per_unit: 7, algorithm: token_bucket, burst: 9}
  - key: path
    value: /a/*/b*
    descriptors:
      - key: address
        group_by_prefix: {v4: 24, v6: 64}
        rate_limits:
          - {<<: *a, requests_per_unit: 3}
          - {unit: month, unit_multiplier: 2, requests_per_unit: 1, timezone: Asia/Tokyo}
          - {unit: second, requests_per_unit: 5, algorithm: leaky_bucket, max_delay: 2s}
",
    ];
    survives_damage(&samples, 1_000, is_a_limits_file);
}

#[test]
fn limits_files_that_are_deep_or_that_multiply() {
    let nested = "{key: k, descriptors: [".repeat(5_000) + &"]}".repeat(5_000);
    let doubling = |level| {
        format!("  - &a{level} {{key: k{level}, descriptors: [*a{0}, {{key: x, descriptors: [*a{0}]}}]}}\n", level - 1)
    };
    let doubled: String = (1..40).map(doubling).collect();
    for text in [
        format!("{{domain: d, descriptors: [{nested}]}}"),
        format!("domain: d\ndescriptors:\n  - &a0 {{key: k}}\n{doubled}"),
        "domain: d\ndescriptors: &a [{key: k, descriptors: *a}]".to_owned(),
    ] {
        assert!(!survives(&text, &is_a_limits_file), "{text:.200}");
    }
    for piece in PIECES {
        survives(&format!("domain: d\ndescriptors: {}", piece.repeat(5_000)), &is_a_limits_file);
    }
}
