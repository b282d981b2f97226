//! What calls get while Redis does not answer.

use nix::sys::signal::Signal;
use weir::OnStoreFailure;

use crate::support::calls::{request, summary, user_rule};
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::process::{eventually, free_port};
use crate::support::redis::{Redis, server_at};
use crate::support::replica::Replica;
use crate::support::weir::Weir;

const TWO: &str = "rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 2}";

#[tokio::test]
async fn with_redis_frozen_each_mode_has_its_effect_through_envoy() {
    let redis = Redis::start();
    let rule = |mode| format!("{{key: user, value: {mode}, on_store_failure: {mode}, {TWO}}}");
    let rules = ["error", "allow", "deny", "local"].map(rule).join(",");
    let weir = Weir::serve(
        &format!("{{domain: demo, descriptors: [{rules}, {{key: user, {TWO}}}]}}"),
        &[("REDIS_URL", &redis.address()), ("WEIR_ON_STORE_FAILURE", "deny")],
    );
    let closed = Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]);
    let open = Envoy::demo(weir.grpc_port, &[("timeout: 1s", "timeout: 20s")]);
    redis.process.signal(Signal::SIGSTOP);
    for (user, expected) in
        [("error", [500; 3]), ("allow", [200; 3]), ("deny", [429; 3]), ("local", [200, 200, 429]), ("other", [429; 3])]
    {
        assert_eq!(closed.statuses(user, 3).await, expected, "{user}");
    }
    assert_eq!(open.statuses("error", 3).await, [200; 3]);

    redis.process.signal(Signal::SIGCONT);
    eventually("Redis decides again", async || closed.get_as("local").await.status == 200).await;
}

#[tokio::test]
async fn among_a_calls_rules_a_refusal_wins_and_then_an_error() {
    let nowhere = server_at(weir::RedisTopology::Single, &format!("127.0.0.1:{}", free_port()));
    let weir = Replica::new(Some(nowhere));
    let rule = |mode| format!("{{key: {mode}, on_store_failure: {mode}, {TWO}}}");
    let rules = ["error", "allow", "deny", "local"].map(rule).join(",");
    let shadow = format!("{{key: shadow, shadow_mode: true, on_store_failure: deny, {TWO}}}");
    weir.rules(&format!("{rules}, {shadow}"));
    let verdict = async |call| match weir.limiter.check(&request(call)).await {
        Ok(decision) => summary(&decision),
        Err(error) => error.to_string(),
    };
    for (call, expected) in [
        ("allow=a; unknown=a", "ok - -"),
        ("allow=a; error=a", "the store is unreachable"),
        ("error=a; deny=a", "over - !"),
        ("deny=a -2", "ok -"),
        ("local=a; deny=a", "over 2 !"),
        ("local=a; allow=a", "ok 1 -"),
        ("local=a", "ok 0"),
        ("local=a; error=a", "over ! -"),
    ] {
        assert_eq!(verdict(call).await, expected, "{call}");
    }
    assert!(weir.decide("shadow=a").await.admitted);
    assert_eq!(weir.decide("deny=a").await.retry_after().unwrap().as_secs(), 1);

    weir.rules_with(&user_rule("unit: hour, requests_per_unit: 3"), |defaults| {
        defaults.on_store_failure = OnStoreFailure::Local;
    });
    assert_eq!(weir.admitted("user=a", 5).await, 3);
}
