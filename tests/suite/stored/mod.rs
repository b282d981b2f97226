//! What a released Weir stored must open whole.
//!
//! `w1.redis` is a dump of what 0.1.0 wrote under `w1.yaml`, as Redis's inline commands. Never change it.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use weir::Rules;

use crate::support::http;
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

const LIMITS: &str = include_str!("w1.yaml");
const WRITTEN_AT: &str = "2027-01-04T17:43:53Z";

fn redis_with_w1() -> Redis {
    let redis = Redis::start();
    let mut socket = TcpStream::connect(redis.address()).unwrap();
    socket.write_all([include_str!("w1.redis"), "QUIT\n"].concat().as_bytes()).unwrap();
    let mut replies = String::new();
    socket.read_to_string(&mut replies).unwrap();
    assert!(!replies.contains("ERR"), "{replies}");
    redis
}

#[tokio::test]
async fn every_w1_count_is_found_and_goes_on() {
    let redis = redis_with_w1();
    let keys = redis.keys();
    let weir = Replica::new(Some(redis.server()));
    weir.limiter.set_rules(Rules::from_yaml(LIMITS).unwrap()).unwrap();
    weir.set_time(WRITTEN_AT);
    for (subject, remaining) in [
        ("fixed=a", 97),
        ("monthly=a", 96),
        ("window=a", 95),
        ("log=a", 94),
        ("token=a", 93),
        // An hour's turns, and that of the call itself.
        ("leaky=a", 93),
        ("subnet=10.0.0.2", 91),
        ("path=/api/other", 90),
        ("billed=a", 89),
        (&format!("fixed={}", "x".repeat(300)), 88),
        ("fixed=é{|}", 86),
    ] {
        assert_eq!(weir.call(&format!("{subject} +0")).await, format!("ok {remaining}"), "{subject}");
        assert_eq!(weir.call(subject).await, format!("ok {}", remaining - 1), "{subject}");
    }
    assert_eq!(redis.keys(), keys);
    assert_eq!(weir.decide("billed=a").await.statuses[0].tally.as_ref().unwrap().total, Some(13));
}

#[tokio::test]
async fn w1_exceptions_and_changed_totals_are_found() {
    let redis = redis_with_w1();
    let weir = Weir::serve_on(&redis, LIMITS, &[]);
    let client = weir.client().await;
    assert!(!client.admits("fixed=blocked").await.unwrap());
    assert_eq!(client.call("fixed=exempt").await.statuses[0].limit_remaining, u32::MAX);
    assert_eq!(client.call("fixed=raised").await.statuses[0].current_limit.as_ref().unwrap().requests_per_unit, 500);

    let changed = http::get(weir.admin_port, "/api/tallies/changed?domain=d&name=usage", &[]).await;
    assert_eq!(serde_json::from_str::<Value>(&changed.body).unwrap()["totals"], json!([{"value": "a", "total": 11}]));
}
