//! Counters and histograms that take no lock.

use std::array;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_utils::CachePadded;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn inc(&self) {
        self.inc_by(1);
    }

    pub fn inc_by(&self, amount: u64) {
        if amount > 0 {
            self.0.fetch_add(amount, Ordering::Relaxed);
        }
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// In microseconds. They include Prometheus's default buckets, so those can be reported exactly.
const DURATIONS: [u64; BOUNDS] = [
    25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 20_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];
const SIZES: [u64; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];
const BOUNDS: usize = 19;

/// Each thread writes to one, so that workers do not contend for a cache line on every call.
const STRIPES: usize = 8;

#[derive(Debug)]
pub struct Histogram {
    bounds: &'static [u64],
    /// How many observed units make one reported unit.
    divisor: f64,
    stripes: [CachePadded<Stripe>; STRIPES],
}

#[derive(Debug, Default)]
struct Stripe {
    sum: Counter,
    buckets: [Counter; BOUNDS + 1],
}

/// A histogram at one moment.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Distribution {
    /// Each upper bound, with the number of observations up to it.
    pub buckets: Vec<(f64, u64)>,
    pub count: u64,
    pub sum: f64,
}

impl Histogram {
    /// Reported in seconds.
    pub fn of_durations() -> Self {
        Self { bounds: &DURATIONS, divisor: 1e6, stripes: array::from_fn(|_| CachePadded::default()) }
    }

    pub fn of_sizes() -> Self {
        Self { bounds: &SIZES, divisor: 1.0, ..Self::of_durations() }
    }

    pub fn observe_duration(&self, duration: Duration) {
        self.observe(duration.as_micros() as u64);
    }

    pub fn observe(&self, value: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES);
        let stripe = &self.stripes[STRIPE.with(|&stripe| stripe)];
        stripe.sum.inc_by(value);
        stripe.buckets[self.bounds.partition_point(|&bound| bound < value)].inc();
    }

    pub fn read(&self) -> Distribution {
        let mut count = 0;
        let mut add_bucket = |index: usize| {
            count += self.stripes.iter().map(|stripe| stripe.buckets[index].get()).sum::<u64>();
            count
        };
        let buckets = self
            .bounds
            .iter()
            .enumerate()
            .map(|(index, &bound)| (bound as f64 / self.divisor, add_bucket(index)))
            .collect();
        let sum = self.stripes.iter().map(|stripe| stripe.sum.get()).sum::<u64>() as f64 / self.divisor;
        Distribution { buckets, count: add_bucket(self.bounds.len()), sum }
    }
}

impl Distribution {
    /// The same observations, multiplied by `scale`, under other bounds. A bound between two of ours counts as the lower.
    pub fn rebucket(&self, scale: f64, bounds: &[f64]) -> Self {
        let up_to = |bound: f64| {
            self.buckets.iter().rfind(|(own, _)| own * scale <= bound * (1.0 + 1e-9)).map_or(0, |&(_, count)| count)
        };
        Self {
            buckets: bounds.iter().map(|&bound| (bound, up_to(bound))).collect(),
            count: self.count,
            sum: self.sum * scale,
        }
    }

    /// The middle of each bucket, with the observations in that bucket alone.
    pub fn midpoints(&self) -> impl Iterator<Item = (f64, u64)> {
        let beyond = self.buckets.last().map(|&(bound, _)| (bound, self.count));
        self.buckets.iter().copied().chain(beyond).scan((0.0, 0), |below, (bound, count)| {
            let (lower, earlier) = std::mem::replace(below, (bound, count));
            Some((f64::midpoint(lower, bound), count - earlier))
        })
    }

    pub fn quantile(&self, share: f64) -> f64 {
        let mut left = share * self.count as f64;
        let mut holds_it = |&(_, count): &(f64, u64)| {
            left -= count as f64;
            count > 0 && left <= 0.0
        };
        self.midpoints().find(|bucket| holds_it(bucket)).map_or(f64::NAN, |(middle, _)| middle)
    }
}
