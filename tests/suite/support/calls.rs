//! A short way to write calls and their answers.

use weir::{Decision, Descriptor, Override, Request, Unit};

/// A call in the domain `d`. Descriptors are separated by `;`, and each is `k=v,k=v` followed
/// by any of `+cost`, `-refund` and `@limit/unit`.
pub fn request(text: &str) -> Request {
    Request::new("d", text.split(';').map(descriptor))
}

fn descriptor(text: &str) -> Descriptor {
    let mut words = text.split_whitespace();
    let mut descriptor = Descriptor::new(words.next().unwrap().split(',').map(|entry| entry.split_once('=').unwrap()));
    for word in words {
        match word.split_at(1) {
            ("@", limit) => {
                let (requests, unit) = limit.split_once('/').unwrap();
                let units = [Unit::Second, Unit::Minute, Unit::Hour, Unit::Day, Unit::Month, Unit::Year];
                let unit = units.into_iter().find(|known| known.name() == unit).unwrap();
                descriptor.limit =
                    Some(Override { requests_per_unit: requests.parse().unwrap(), unit, unit_multiplier: 1 });
            }
            (sign, cost) => (descriptor.cost, descriptor.refund) = (Some(cost.parse().unwrap()), sign == "-"),
        }
    }
    descriptor
}

/// `ok` or `over`, and then each descriptor's remaining: `!` if it is over, and `-` if it has no limit.
pub fn summary(decision: &Decision) -> String {
    let statuses = decision.statuses.iter().map(|status| match &status.limit {
        _ if status.over_limit => "!".to_owned(),
        _ if status.unlimited => "unlimited".to_owned(),
        Some(limit) => limit.remaining.to_string(),
        None => "-".to_owned(),
    });
    format!("{} {}", if decision.admitted { "ok" } else { "over" }, statuses.collect::<Vec<_>>().join(" "))
}

/// The first descriptor's reset, in milliseconds.
pub fn reset(decision: &Decision) -> u64 {
    decision.statuses[0].limit.as_ref().unwrap().reset.as_millis() as u64
}

/// A limits file for the domain `d`, from the items of its `descriptors`.
pub fn limits(descriptors: &str) -> String {
    format!("{{domain: d, descriptors: [{descriptors}]}}")
}

/// A rule for the key `user`, from the keys of its `rate_limit`.
pub fn user_rule(limit: &str) -> String {
    format!("{{key: user, rate_limit: {{{limit}}}}}")
}

/// For each algorithm, the keys of a limit that admits `count` calls at once and one more within an hour.
pub fn each_algorithm(count: u64) -> [String; 5] {
    let window = |algorithm| format!("algorithm: {algorithm}, requests_per_unit: {count}, unit: hour");
    // One a minute and one a second, over windows long enough that what remains is never above the limit.
    let bucket =
        format!("algorithm: token_bucket, requests_per_unit: 120, unit: hour, unit_multiplier: 2, burst: {count}");
    let queue = "algorithm: leaky_bucket, requests_per_unit: 120, unit: minute, unit_multiplier: 2";
    let queue = format!("{queue}, max_delay: {}s", count - 1);
    [window("fixed_window"), window("sliding_window"), window("sliding_log"), bucket, queue]
}
