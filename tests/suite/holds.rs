//! How long leaky buckets hold calls, on Tokio's paused clock.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use crate::support::calls::{request, user_rule};
use crate::support::replica::Replica;

const LEAKY: &str = "algorithm: leaky_bucket, unit: second, requests_per_unit: 100, max_delay: 1s";

/// After how many milliseconds each call is answered, and whether it is admitted.
async fn answers(weir: &Replica, calls: &[&str], timeout: Option<Duration>) -> Vec<(u128, bool)> {
    weir.rules(&user_rule(LEAKY));
    let start = Instant::now();
    let answer = async |call: &&str| {
        let mut request = request(call);
        request.timeout = timeout;
        let admitted = weir.limiter.check(&request).await.unwrap().admitted;
        (start.elapsed().as_millis(), admitted)
    };
    join_all(calls.iter().map(answer)).await
}

#[tokio::test(start_paused = true)]
async fn calls_leave_evenly_spaced_and_delay_no_other_subject() {
    let answers = answers(&Replica::new(None), &["user=a", "user=a", "user=a", "user=b"], None).await;
    assert_eq!(answers, [(0, true), (10, true), (20, true), (0, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_turn_too_near_the_deadline_is_refused_and_not_charged() {
    let weir = Replica::new(None);
    let hurried = answers(&weir, &["user=a"; 4], Some(Duration::from_millis(20))).await;
    assert_eq!(hurried, [(0, true), (10, true), (0, false), (0, false)]);
    assert_eq!(weir.decide("user=a").await.delay, Duration::from_millis(20));
}

#[tokio::test(start_paused = true)]
async fn past_half_the_cap_only_calls_that_need_no_hold_pass() {
    let weir = Replica::with(None, |options| options.max_held_calls = 4);
    let crowded = answers(&weir, &["user=a", "user=a", "user=a", "user=a", "user=b"], None).await;
    assert_eq!(crowded, [(0, true), (10, true), (20, true), (0, false), (0, true)]);
    assert_eq!(answers(&weir, &["user=a"], None).await, [(30, true)]);
}

#[tokio::test(start_paused = true)]
async fn shadow_mode_charges_but_never_holds() {
    let weir = Replica::with(None, |options| options.shadow_mode = true);
    assert_eq!(answers(&weir, &["user=a"; 3], None).await, [(0, true); 3]);
    assert_eq!(weir.call("user=a +0").await, "ok 98");
}
