//! One set of scenarios on a fake clock, which every store must pass.

mod algorithms;
mod charging;
mod matching;
mod windows;

use weir::{RedisOptions, RedisServer, StoreOptions};

use crate::support::redis::Redis;
use crate::support::replica::Replica;

/// Gives each scenario counters of its own.
macro_rules! run_each {
    ($store:expr; $($module:ident::{$($scenario:ident),+ $(,)?}),+ $(,)?) => {$($(
        eprintln!("scenario {}", stringify!($scenario));
        let prefix = format!("weir:{}:", stringify!($scenario));
        let replica = Replica::with(None, |options| (options.store, options.key_prefix) = ($store.clone(), prefix));
        Box::pin($module::$scenario(&replica)).await;
    )+)+};
}

/// The scenarios that need only fixed windows.
pub async fn run_fixed_windows(store: &StoreOptions) {
    run_each!(store;
        charging::{
            a_refused_call_uses_up_nothing,
            a_cost_above_one_is_recorded_past_the_limit,
            a_cost_of_zero_only_checks,
            charge_settles_which_calls_pay,
            refunds_stop_at_unused,
            a_counter_named_twice_is_charged_twice,
            shadow_limits_count_but_never_refuse,
            quotas_refuse_only_when_all_are_over,
            counts_are_exact_up_to_two_to_the_53,
            an_override_keeps_the_count,
            the_largest_call_is_decided_whole,
        },
        windows::{
            each_window_of_a_rule_refuses_alone,
            windows_that_start_together_are_apart,
            months_and_weeks_follow_the_calendar,
            a_time_zone_moves_the_day,
        },
        matching::{
            any_bytes_are_limited_like_others,
            entries_take_the_most_exact_rule,
            addresses_are_counted_alone_by_range_or_by_subnet,
            a_replaced_limit_drops_out,
        },
    );
}

/// On the embedded store, if no server is given.
pub async fn run_all(server: Option<RedisServer>) {
    let store =
        server.map_or(StoreOptions::Embedded, |server| StoreOptions::Redis(Box::new(RedisOptions::new(server))));
    run_fixed_windows(&store).await;
    run_each!(store;
        algorithms::{
            smooth_counts_are_exact_up_to_two_to_the_53,
            a_sliding_window_lets_the_last_one_fade,
            a_sliding_log_is_exact_to_the_millisecond,
            a_token_bucket_refills_and_forgets_overshoot,
            a_leaky_bucket_spaces_calls,
            uneven_rates_do_not_drift,
            a_raised_limit_keeps_the_count,
            a_refusal_by_one_algorithm_charges_no_other,
        },
    );
}

#[tokio::test]
async fn on_the_embedded_store() {
    run_all(None).await;
}

#[tokio::test]
async fn on_redis() {
    let redis = Redis::start();
    run_all(Some(redis.server())).await;
}
