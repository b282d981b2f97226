//! What each kind of cost does to a counter.

use weir::Charging;

use crate::support::calls::{reset, user_rule};
use crate::support::replica::Replica;

const TEN_AN_HOUR: &str = "{key: user, rate_limit: {unit: hour, requests_per_unit: 10}}";

/// envoyproxy/ratelimit#427
pub async fn a_refused_call_uses_up_nothing(weir: &Replica) {
    weir.rules(
        "{key: client, rate_limit: {unit: hour, requests_per_unit: 10},
          descriptors: [{key: svc, value: slow, rate_limit: {unit: hour, requests_per_unit: 3}}]}",
    );
    assert_eq!(weir.admitted("client=a; client=a,svc=slow", 5).await, 3);
    assert_eq!(weir.call("client=a; client=a,svc=slow").await, "over 7 !");
    assert_eq!(weir.admitted("client=a", 12).await, 7);
}

/// envoyproxy/ai-gateway#2012
pub async fn a_cost_above_one_is_recorded_past_the_limit(weir: &Replica) {
    weir.rules(&user_rule("unit: month, requests_per_unit: 30000000000"));
    assert_eq!(weir.call("user=a +5000000000").await, "ok 25000000000");
    assert_eq!(weir.admitted("user=a +5000000000", 6).await, 5);
    assert_eq!(weir.call("user=a -5000000002").await, "ok 2");
    assert_eq!(weir.call("user=a +3; user=b +3; user=c").await, "over ! 29999999997 30000000000");
}

/// envoyproxy/ratelimit#62
pub async fn a_cost_of_zero_only_checks(weir: &Replica) {
    weir.rules(TEN_AN_HOUR);
    for _ in 0..3 {
        assert_eq!(weir.call("user=a +0").await, "ok 10");
    }
    assert_eq!(weir.call("user=a +25").await, "over !");
    assert_eq!(weir.call("user=a +0").await, "over !");
    assert_eq!(weir.call("user=b +10").await, "ok 0");
    assert_eq!(weir.call("user=b +0").await, "over !");
}

pub async fn charge_settles_which_calls_pay(weir: &Replica) {
    let rules = "{key: weighed, rate_limit: {unit: hour, requests_per_unit: 10, charge: admitted}},
                 {key: strict, rate_limit: {unit: hour, requests_per_unit: 10, charge: always}},
                 {key: plain, rate_limit: {unit: hour, requests_per_unit: 10}}";
    weir.rules(rules);
    assert_eq!(weir.call("weighed=a +7; strict=a; plain=a").await, "ok 3 9 9");
    assert_eq!(weir.call("weighed=a +7; strict=a; plain=a").await, "over ! 8 9");
    assert_eq!(weir.call("weighed=a +3").await, "ok 0");
    weir.rules_with(rules, |defaults| defaults.charge = Some(Charging::Always));
    assert_eq!(weir.call("weighed=a; weighed=b; plain=a").await, "over ! 10 8");
}

pub async fn refunds_stop_at_unused(weir: &Replica) {
    weir.rules(&format!(
        "{TEN_AN_HOUR}, {{key: set, rate_limit: {{unit: hour, requests_per_unit: 10, charge: admitted}}}}"
    ));
    assert_eq!(weir.call("user=a +14; set=a +4").await, "over ! 10");
    assert_eq!(weir.call("user=a -2").await, "ok 0");
    assert_eq!(weir.call("user=a -50").await, "ok 10");
    assert_eq!(weir.call("user=a; set=a").await, "ok 9 9");
    assert_eq!(weir.call("user=a -1; set=a -1").await, "ok 9 10");
}

pub async fn a_counter_named_twice_is_charged_twice(weir: &Replica) {
    weir.rules(&user_rule("unit: hour, requests_per_unit: 3"));
    assert_eq!(weir.call("user=a; user=a").await, "ok 2 1");
    assert_eq!(weir.call("user=a; user=a").await, "over 1 !");
    assert_eq!(weir.call("user=a -2; user=a; user=a").await, "ok 3 2 1");
}

pub async fn shadow_limits_count_but_never_refuse(weir: &Replica) {
    weir.rules(&format!(
        "{TEN_AN_HOUR}, {{key: trial, shadow_mode: true, rate_limit: {{unit: hour, requests_per_unit: 2}}}}"
    ));
    assert_eq!(weir.call("trial=a; user=z @0/hour").await, "over 2 !");
    for expected in ["ok 1 9", "ok 0 8", "ok 0 7"] {
        assert_eq!(weir.call("trial=a; user=a").await, expected);
    }
    assert_eq!(weir.call("trial=a @3/hour").await, "ok 0");
}

pub async fn quotas_refuse_only_when_all_are_over(weir: &Replica) {
    weir.rules(&format!(
        "{TEN_AN_HOUR},
         {{key: small, quota_mode: true, rate_limits: [{{unit: hour, requests_per_unit: 1}}, {{unit: day, requests_per_unit: 9}}]}},
         {{key: large, quota_mode: true, message: spent, rate_limit: {{unit: hour, requests_per_unit: 2}}}},
         {{key: trial, quota_mode: true, shadow_mode: true, rate_limit: {{unit: hour, requests_per_unit: 0}}}}"
    ));
    for expected in ["ok 0 1 9", "ok ! 0 8", "over ! ! 8"] {
        assert_eq!(weir.call("small=a; large=a; user=a").await, expected);
    }
    assert_eq!(weir.decide("small=a; large=a").await.message.as_deref(), Some("spent"));
    assert_eq!(weir.call("small=a; trial=a; user=a").await, "ok ! 0 7");
}

pub async fn counts_are_exact_up_to_two_to_the_53(weir: &Replica) {
    counts_are_exact_under(weir, "fixed_window").await;
}

pub async fn counts_are_exact_under(weir: &Replica, algorithm: &str) {
    weir.rules(&user_rule(&format!("unit: hour, requests_per_unit: 99999999999999999999, algorithm: {algorithm}")));
    assert_eq!(weir.call("user=a +9007199254740990").await, "ok 2");
    assert_eq!(weir.admitted("user=a", 3).await, 2);
    for _ in 0..3 {
        assert_eq!(weir.call("user=a +18446744073709551615").await, "over !");
    }
    assert_eq!(weir.call("user=a -1000000000").await, "ok 1000000000");
}

/// envoyproxy/ratelimit#1077
pub async fn an_override_keeps_the_count(weir: &Replica) {
    weir.rules(TEN_AN_HOUR);
    assert_eq!(weir.admitted("user=a @1/hour", 1_000).await, 1);
    assert_eq!(weir.call("user=a @100/hour").await, "ok 98");
    assert_eq!(weir.call("user=a").await, "ok 7");
    assert_eq!(reset(&weir.decide("no_rule=a @5/minute").await), 60_000);
}

pub async fn the_largest_call_is_decided_whole(weir: &Replica) {
    let windows = (1..=5).map(|days| format!("{{unit: day, unit_multiplier: {days}, requests_per_unit: 1}}"));
    weir.rules(&format!("{{key: user, rate_limits: [{}]}}", windows.collect::<Vec<_>>().join(",")));
    let call = (0..1_000).map(|user| format!("user={user}")).collect::<Vec<_>>().join(";");
    assert!(weir.decide(&call).await.admitted);
    assert!(weir.decide(&call).await.statuses.iter().all(|status| status.over_limit));
}
