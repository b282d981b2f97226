//! How much work one connection may have on its way to Redis.
//!
//! Whatever has been sent is done in order, however late that makes it. So the line must form in Weir's queue,
//! where late calls can be dropped. As in TCP, an allowance grows while answers are prompt and shrinks when
//! they are not, which also shares Redis among workers and replicas.

use std::time::Duration;

use tokio::time::Instant;

/// In weight. The least still makes a run that is cheap for each call, and the most is a few milliseconds of Redis.
const LEAST: usize = 32;
const FIRST: usize = 768;
const MOST: usize = 4_096;

/// Flights that may leave as soon as there are jobs. A cap makes calls gather into larger runs when Redis is busy.
const EAGER_FLIGHTS: usize = 4;
/// Further ones leave this far apart, so that no call waits for a distant Redis to answer the calls before it.
const FLIGHT_GAP: Duration = Duration::from_millis(1);

/// The delay that waiting in Redis may add to the network's own, however near the callers' deadlines are.
const HARMLESS_DELAY: Duration = Duration::from_millis(2);
/// A `RecentLeast` remembers between one and two of these.
const MEMORY: Duration = Duration::from_secs(5);

pub struct Pace {
    allowance: usize,
    weight_out: usize,
    flights_out: usize,
    last_departure: Instant,
    last_cut: Instant,
    round_trip: Duration,
    /// The network's own delay.
    quickest: RecentLeast,
    /// The time that the most hurried callers allow.
    tightest: RecentLeast,
}

/// What is known of a flight when it leaves.
#[derive(Clone, Copy)]
pub struct Departure {
    pub at: Instant,
    weight: usize,
    /// With its own.
    weight_out: usize,
}

/// What the queue needs to know of the pace.
#[derive(Clone, Copy, Default)]
pub struct Forecast {
    pub next_round_trip: Duration,
    round_trip: Duration,
    allowance: usize,
}

impl Forecast {
    /// One allowance leaves in each round trip. Less than a flight's worth is no wait, however slow flights are.
    pub fn wait_behind(&self, weight: usize) -> Duration {
        let beyond_next_flight = weight.saturating_sub(largest_flight(self.allowance)) as u32;
        self.round_trip / self.allowance.max(1) as u32 * beyond_next_flight
    }
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self {
            allowance: FIRST,
            weight_out: 0,
            flights_out: 0,
            last_departure: now,
            last_cut: now,
            round_trip: Duration::ZERO,
            quickest: RecentLeast::new(now),
            tightest: RecentLeast::new(now),
        }
    }

    /// The weight that the next flight may carry.
    pub fn room(&self) -> usize {
        self.allowance.saturating_sub(self.weight_out).min(largest_flight(self.allowance))
    }

    /// When the next flight may leave, unless that is now.
    pub fn next_departure(&self) -> Option<Instant> {
        (self.flights_out >= EAGER_FLIGHTS).then(|| self.last_departure + FLIGHT_GAP)
    }

    pub fn forecast(&self) -> Forecast {
        // With no flight out, the next is worth a try whatever the last one took.
        let next_round_trip = if self.flights_out == 0 { Duration::ZERO } else { self.round_trip };
        Forecast { next_round_trip, round_trip: self.round_trip, allowance: self.allowance }
    }

    /// `time_allowed` is that of the flight's most hurried caller.
    pub fn depart(&mut self, weight: usize, time_allowed: Duration, now: Instant) -> Departure {
        self.weight_out += weight;
        self.flights_out += 1;
        self.last_departure = now;
        self.tightest.observe(time_allowed, now);
        Departure { at: now, weight, weight_out: self.weight_out }
    }

    pub fn land(&mut self, departure: Departure, now: Instant) {
        let round_trip = now - departure.at;
        self.weight_out -= departure.weight;
        self.flights_out -= 1;
        // Quick to fall and slow to rise, so that one stall drops no call after it.
        self.round_trip = round_trip.min((7 * self.round_trip + round_trip) / 8);
        self.quickest.observe(round_trip, now);
        self.adjust_allowance(departure, round_trip, now);
    }

    fn adjust_allowance(&mut self, departure: Departure, round_trip: Duration, now: Instant) {
        let delay = round_trip - self.quickest.get();
        let spare_time = self.tightest.get().saturating_sub(self.quickest.get());
        let is_prompt = delay <= HARMLESS_DELAY.max(spare_time / 6);
        // A flight's time says little about an allowance that was hardly in use.
        let most_tested = 2 * departure.weight_out;
        if is_prompt && self.allowance <= most_tested {
            let growth = departure.weight.div_ceil(if delay <= HARMLESS_DELAY { 2 } else { 8 });
            self.allowance = (self.allowance + growth).min(MOST);
        }
        // Flights that left before the last cut say nothing about it.
        if is_prompt || departure.at < self.last_cut {
            return;
        }
        if self.allowance <= most_tested {
            let thirds_kept = if delay > spare_time { 1 } else { 2 };
            self.allowance = (self.allowance * thirds_kept / 3).max(LEAST);
            self.last_cut = now;
        } else if delay > spare_time {
            self.allowance = most_tested.max(LEAST);
        }
    }
}

/// A third at a time, so that Redis has work while Weir reads a reply.
fn largest_flight(allowance: usize) -> usize {
    allowance / 3
}

struct RecentLeast {
    since: Instant,
    current: Duration,
    previous: Duration,
}

impl RecentLeast {
    fn new(now: Instant) -> Self {
        Self { since: now, current: Duration::MAX, previous: Duration::MAX }
    }

    fn observe(&mut self, value: Duration, now: Instant) {
        if now - self.since > MEMORY {
            self.since = now;
            self.previous = std::mem::replace(&mut self.current, value);
        }
        self.current = self.current.min(value);
    }

    fn get(&self) -> Duration {
        self.current.min(self.previous)
    }
}
