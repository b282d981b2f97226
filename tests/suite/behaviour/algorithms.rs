//! Timelines for the algorithms other than fixed windows.

use crate::support::calls::{each_algorithm, reset, summary, user_rule};
use crate::support::replica::Replica;

/// Each row is the milliseconds since the last, a call, its summary, and its reset.
async fn play(weir: &Replica, limit: &str, timeline: &[(i64, &str, &str, u64)]) {
    weir.rules(&user_rule(limit));
    for (row, &(pause, call, expected, expected_reset)) in timeline.iter().enumerate() {
        weir.advance(pause);
        let decision = weir.decide(call).await;
        assert_eq!((&*summary(&decision), reset(&decision)), (expected, expected_reset), "row {row} of {limit}");
    }
}

pub async fn smooth_counts_are_exact_up_to_two_to_the_53(weir: &Replica) {
    for algorithm in ["sliding_window", "token_bucket"] {
        super::charging::counts_are_exact_under(weir, algorithm).await;
    }
}

pub async fn a_sliding_window_lets_the_last_one_fade(weir: &Replica) {
    let timeline = [
        (0, "user=a +0", "ok 10", 0),
        (50_000, "user=a +10", "ok 0", 10_001),
        (0, "user=a", "over !", 10_001),
        (10_000, "user=a", "over !", 1),
        (1, "user=a", "ok 0", 6_000),
        (29_999, "user=a +0", "ok 4", 30_001),
        (0, "user=a -3", "ok 7", 20_001),
        (0, "user=a +11", "over !", 60_000),
        (60_000, "user=a +0", "ok 10", 0),
    ];
    play(weir, "algorithm: sliding_window, unit: minute, requests_per_unit: 10", &timeline).await;
}

pub async fn a_sliding_log_is_exact_to_the_millisecond(weir: &Replica) {
    let timeline = [
        (0, "user=a", "ok 3", 1_000),
        (0, "user=a", "ok 2", 1_000),
        (300, "user=a", "ok 1", 1_000),
        (300, "user=a", "ok 0", 400),
        (399, "user=a", "over !", 1),
        (1, "user=a +0", "ok 2", 600),
        (100, "user=a +3", "over !", 1_000),
        (50, "user=a", "over !", 450),
        (0, "user=a -4", "ok 3", 150),
        (150, "user=a +1000000000000", "over !", 1_000),
        (1_000, "user=a", "ok 3", 1_000),
    ];
    play(weir, "algorithm: sliding_log, unit: second, requests_per_unit: 4", &timeline).await;
}

pub async fn a_token_bucket_refills_and_forgets_overshoot(weir: &Replica) {
    let timeline = [
        (0, "user=a +30", "ok 0", 6_000),
        (5_999, "user=a", "over !", 1),
        (1, "user=a", "ok 0", 6_000),
        (12_000, "user=a -5", "ok 7", 138_000),
        (0, "user=a +1000", "over !", 60_000),
        (59_999, "user=a", "over !", 1),
        (1, "user=a", "ok 9", 126_000),
        (999_000, "user=a +0", "ok 10", 0),
    ];
    play(weir, "algorithm: token_bucket, unit: minute, requests_per_unit: 10, burst: 30", &timeline).await;
}

pub async fn a_leaky_bucket_spaces_calls(weir: &Replica) {
    weir.rules(
        "{key: user, rate_limit: {algorithm: leaky_bucket, unit: second, requests_per_unit: 10, max_delay: 250ms}},
         {key: slow, rate_limit: {algorithm: leaky_bucket, unit: minute, requests_per_unit: 60, max_delay: 5s}},
         {key: trial, shadow_mode: true, rate_limit: {algorithm: leaky_bucket, unit: minute, requests_per_unit: 60, max_delay: 5s}}",
    );
    for (pause, call, expected, delay) in [
        (0, "user=a", "ok 2", 0),
        (0, "user=a", "ok 1", 100),
        (0, "user=a; trial=a", "ok 0 5", 200),
        (49, "user=a", "over !", 0),
        (1, "user=a; trial=a", "ok 0 4", 250),
        (0, "user=b; slow=a", "ok 2 5", 0),
        (0, "user=b; slow=a", "ok 1 4", 1_000),
        (0, "user=b +0", "ok 1", 0),
    ] {
        weir.advance(pause);
        let decision = weir.decide(call).await;
        assert_eq!((&*summary(&decision), decision.delay.as_millis()), (expected, delay), "{call}");
    }
}

pub async fn uneven_rates_do_not_drift(weir: &Replica) {
    for (rate, unit, window) in
        [(7_u64, "minute", 60_000), (3_000_000, "second", 1_000), (30_000_000_000, "month", 2_592_000_000)]
    {
        let burst = 2 * rate;
        weir.rules(&user_rule(&format!(
            "algorithm: token_bucket, unit: {unit}, requests_per_unit: {rate}, burst: {burst}"
        )));
        assert!(weir.decide(&format!("user=a +{burst}")).await.admitted);
        let (step, mut taken) = (window / 13 + 1, 0);
        for steps in 1..=60 {
            weir.advance(step);
            let free = weir.decide("user=a +0").await.statuses[0].limit.as_ref().unwrap().remaining;
            taken += free;
            assert_eq!(
                i128::from(taken),
                i128::from(rate) * i128::from(steps * step) / i128::from(window),
                "{rate} a {unit}"
            );
            assert_eq!(weir.decide(&format!("user=a +{free}")).await.admitted, free > 0);
        }
    }
}

pub async fn a_raised_limit_keeps_the_count(weir: &Replica) {
    for (low, high) in each_algorithm(3).iter().zip(each_algorithm(5)) {
        weir.rules(&user_rule(low));
        assert_eq!(weir.admitted("user=a", 9).await, 3, "{low}");
        weir.rules(&user_rule(&high));
        assert_eq!(weir.admitted("user=a", 9).await, 2, "{high}");
    }
}

pub async fn a_refusal_by_one_algorithm_charges_no_other(weir: &Replica) {
    let rules = each_algorithm(5)
        .into_iter()
        .enumerate()
        .map(|(index, limit)| format!("{{key: k{index}, rate_limit: {{{limit}}}}}"));
    weir.rules(&rules.collect::<Vec<_>>().join(","));
    let all = "k0=a; k1=a; k2=a; k3=a; k4=a";
    assert_eq!(weir.call(all).await, "ok 4 4 4 4 4");
    for _ in 0..3 {
        weir.advance(7);
        assert_eq!(weir.call(&format!("{all}; k0=b @0/hour")).await, "over 4 4 4 4 4 !");
    }
    assert_eq!(weir.admitted(all, 9).await, 4);
}
