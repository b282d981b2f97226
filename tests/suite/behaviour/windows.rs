//! Where fixed windows begin and end.

use jiff::tz::TimeZone;

use crate::support::calls::{reset, user_rule};
use crate::support::replica::Replica;

const DAY: u64 = 86_400_000;

pub async fn each_window_of_a_rule_refuses_alone(weir: &Replica) {
    weir.rules(
        "{key: user, rate_limits: [{unit: minute, requests_per_unit: 20}, {unit: minute, unit_multiplier: 10, requests_per_unit: 50}]}",
    );
    for (admitted, refusing, wait) in [(20, 20, 60_000), (20, 20, 60_000), (10, 50, 480_000), (0, 50, 420_000)] {
        assert_eq!(weir.admitted("user=a", 25).await, admitted);
        let refusal = weir.decide("user=a").await;
        assert_eq!((refusal.statuses[0].limit.as_ref().unwrap().requests_per_unit, reset(&refusal)), (refusing, wait));
        weir.advance(60_000);
    }
    weir.advance(360_000);
    assert_eq!(weir.call("user=a").await, "ok 19");
    assert_eq!(reset(&weir.decide("user=a +50").await), 600_000, "of two refusing limits, the longer wait");

    // The second cost fits the ten minutes, but leaves no room there for a third.
    assert_eq!(weir.call("user=b +19").await, "ok 1");
    assert_eq!(reset(&weir.decide("user=b +19").await), 600_000);
    let elsewhere = weir.decide("user=c +5 @4/second; user=c +15").await;
    assert_eq!((reset(&elsewhere), elsewhere.retry_after().unwrap().as_secs()), (1_000, 60));
}

/// envoyproxy/ratelimit#1190
pub async fn windows_that_start_together_are_apart(weir: &Replica) {
    weir.rules(&user_rule("unit: hour, requests_per_unit: 10"));
    assert_eq!(weir.admitted("user=a @10/second; user=a @1000/minute", 15).await, 10);
    assert_eq!(weir.call("user=a @1000/minute").await, "ok 989");
}

/// envoyproxy/ratelimit#1206
pub async fn months_and_weeks_follow_the_calendar(weir: &Replica) {
    let rules = "{key: user, rate_limit: {unit: month, requests_per_unit: 1}}, {key: team, rate_limit: {unit: week, requests_per_unit: 1}}";
    weir.rules(rules);
    assert_eq!(reset(&weir.decide("team=a").await), 4 * DAY);
    assert_eq!(weir.admitted("user=a", 2).await, 1);
    weir.set_time("2026-08-31T23:59:59.999Z");
    assert_eq!(weir.call("user=a").await, "over !");
    weir.set_time("2026-09-01T00:00:01Z");
    let september = weir.decide("user=a").await;
    assert_eq!((september.admitted, reset(&september)), (true, 30 * DAY - 1_000));

    weir.rules_with(rules, |defaults| defaults.calendar = false);
    assert_eq!((weir.now() + reset(&weir.decide("user=a").await)) % (30 * DAY), 0);
}

pub async fn a_time_zone_moves_the_day(weir: &Replica) {
    let rules = "{key: user, rate_limit: {unit: day, requests_per_unit: 1, timezone: Europe/Berlin}},
                 {key: team, rate_limit: {unit: day, requests_per_unit: 1}}";
    weir.rules_with(rules, |defaults| defaults.timezone = Some(TimeZone::get("Asia/Shanghai").unwrap()));
    assert_eq!(reset(&weir.decide("team=a").await), 16 * DAY / 24);
    weir.set_time("2026-10-24T22:00:00Z");
    assert_eq!(reset(&weir.decide("user=a").await), 25 * DAY / 24);
    weir.set_time("2026-10-25T22:59:59Z");
    assert_eq!(weir.call("user=a").await, "over !");
    weir.advance(1_000);
    assert_eq!(weir.call("user=a").await, "ok 0");
}
