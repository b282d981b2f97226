//! The rules of counting, as plainly as they can be written. It shares no code with Weir.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Fixed,
    Window,
    Log,
    Token { burst: u64 },
    Leaky { max_delay: u64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub kind: Kind,
    pub rate: u64,
    pub window: u64,
}

#[derive(Clone, Default)]
pub struct Counter {
    /// The latest time at which it changed. For a bucket, only charges count.
    stamp: u64,
    /// Units by the number of their window.
    windows: BTreeMap<u64, u64>,
    /// The time of every unit.
    log: Vec<u64>,
    /// A bucket's units at the stamp, times the window's length.
    scaled: u64,
    forgotten_at: u64,
}

impl Limit {
    /// A bucket's burst keeps its proportion.
    pub fn resized(self, rate: u64) -> Self {
        let kind = match self.kind {
            Kind::Token { .. } if self.rate == 0 => Kind::Token { burst: rate },
            Kind::Token { burst } => Kind::Token { burst: (burst * rate / self.rate).max(1) },
            kind => kind,
        };
        Self { kind, rate, ..self }
    }

    fn bucket_size(&self) -> u64 {
        match self.kind {
            _ if self.rate == 0 => 0,
            Kind::Token { burst } => burst,
            Kind::Leaky { max_delay } => (max_delay * self.rate).div_ceil(self.window) + 1,
            _ => unreachable!(),
        }
    }
}

impl Counter {
    fn in_window(&self, number: u64) -> u64 {
        self.windows.get(&number).copied().unwrap_or(0)
    }

    fn scaled_at_stamp(&self, limit: &Limit, now: u64) -> u64 {
        if now >= self.stamp + limit.window { self.scaled.min(limit.bucket_size() * limit.window) } else { self.scaled }
    }

    fn scaled_at(&self, limit: &Limit, now: u64) -> u64 {
        if now >= self.forgotten_at {
            return 0;
        }
        self.scaled_at_stamp(limit, now).saturating_sub(limit.rate * now.saturating_sub(self.stamp))
    }

    pub fn used(&self, limit: &Limit, now: u64) -> u64 {
        let (late, window) = (now.max(self.stamp), limit.window);
        match limit.kind {
            Kind::Fixed => self.in_window(now / window),
            Kind::Window if late >= self.stamp + window => 0,
            Kind::Window => {
                let in_view = self.in_window(late / window - 1) * (window - late % window);
                self.in_window(late / window)
                    + if limit.rate == 1 { in_view.div_ceil(window) } else { in_view / window }
            }
            Kind::Log => self.log.iter().filter(|&&time| time + window > late).count() as u64,
            Kind::Token { .. } | Kind::Leaky { .. } => self.scaled_at(limit, now).div_ceil(window),
        }
    }

    pub fn remaining(&self, limit: &Limit, now: u64) -> u64 {
        match limit.kind {
            Kind::Leaky { .. } if limit.rate == 0 => 0,
            Kind::Leaky { max_delay } => (max_delay * limit.rate)
                .checked_sub(self.scaled_at(limit, now))
                .map_or(0, |spare| spare / limit.window + 1),
            Kind::Token { .. } => limit.bucket_size().saturating_sub(self.used(limit, now)),
            _ => limit.rate.saturating_sub(self.used(limit, now)),
        }
    }

    pub fn has_room(&self, limit: &Limit, now: u64, cost: u64) -> bool {
        self.remaining(limit, now) >= if matches!(limit.kind, Kind::Leaky { .. }) { 1 } else { cost.max(1) }
    }

    pub fn delay(&self, limit: &Limit, now: u64) -> u64 {
        if matches!(limit.kind, Kind::Leaky { .. }) { self.scaled_at(limit, now).div_ceil(limit.rate) } else { 0 }
    }

    pub fn charge_if_any(&mut self, limit: &Limit, now: u64, cost: u64) {
        if cost > 0 {
            self.charge(limit, now, cost);
        }
    }

    /// All that stays of such a charge is its time.
    pub fn charge_and_undo(&mut self, limit: &Limit, now: u64, cost: u64) {
        self.charge(limit, now, cost);
        match limit.kind {
            Kind::Fixed => *self.windows.get_mut(&(now / limit.window)).unwrap() -= cost,
            Kind::Window => *self.windows.get_mut(&(self.stamp / limit.window)).unwrap() -= cost,
            Kind::Log => self.log.truncate(self.log.len() - cost as usize),
            Kind::Token { .. } | Kind::Leaky { .. } => self.scaled -= cost * limit.window,
        }
    }

    fn charge(&mut self, limit: &Limit, now: u64, cost: u64) {
        let late = now.max(self.stamp);
        if limit.kind == Kind::Window && late >= self.stamp + limit.window {
            self.windows.clear();
        }
        match limit.kind {
            Kind::Fixed => *self.windows.entry(now / limit.window).or_default() += cost,
            Kind::Window => *self.windows.entry(late / limit.window).or_default() += cost,
            Kind::Log => self.log.extend((0..cost).map(|_| late)),
            Kind::Token { .. } | Kind::Leaky { .. } => {
                self.scaled = self.scaled_at(limit, now) + cost * limit.window;
                let kept = self.scaled.div_ceil(limit.window).min(limit.bucket_size());
                self.forgotten_at = late + kept.div_ceil(limit.rate.max(1)).max(1) * limit.window;
            }
        }
        self.stamp = late;
    }

    pub fn refund(&mut self, limit: &Limit, now: u64, cost: u64) {
        let (used, late) = (self.used(limit, now), now.max(self.stamp));
        let target = used.saturating_sub(cost);
        if target == used {
            return;
        }
        if matches!(limit.kind, Kind::Token { .. } | Kind::Leaky { .. }) {
            self.scaled = self.scaled_at_stamp(limit, now).saturating_sub(cost * limit.window);
            return;
        }
        // The newest unit goes first.
        let current = if limit.kind == Kind::Fixed { now } else { late } / limit.window;
        let reaches_back = limit.kind == Kind::Window && cost > self.in_window(current);
        while self.used(limit, now) > target {
            match limit.kind {
                Kind::Log => drop(self.log.pop()),
                _ => *self.windows.get_mut(&(current - u64::from(self.in_window(current) == 0))).unwrap() -= 1,
            }
        }
        // A fading window keeps as many units as come nearest to the new level before rounding.
        if reaches_back {
            let scaled = target * limit.window;
            let overlap = limit.window - late % limit.window;
            self.windows.insert(current - 1, if limit.rate == 1 { scaled / overlap } else { scaled.div_ceil(overlap) });
        }
        self.stamp = late;
    }
}

/// The shortest wait after which something holds that then keeps holding.
pub fn wait_until(now: u64, holds: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut low, mut high) = (0, 1 << 32);
    while low < high {
        let middle = u64::midpoint(low, high);
        if holds(now + middle) { high = middle } else { low = middle + 1 }
    }
    holds(now + low).then_some(low)
}
