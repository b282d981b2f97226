//! Sends what has changed to StatsD over TCP, or to DogStatsD over UDP.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracing::warn;

use super::outbox::Outbox;
use super::{Mogrifier, RESPONSE_TIME, Statistics, named_hits};
use crate::telemetry::{Hits, Series};

/// About how many response times a flush sends at most.
const TIMINGS_PER_FLUSH: u64 = 1_000;
/// Each starts tags within a name, for statsd_exporter, Telegraf or Graphite.
const TAG_MARKS: [char; 5] = [',', '#', '[', ']', ';'];

pub struct StatsdOptions {
    pub host: String,
    pub port: u16,
    pub interval: Duration,
    pub dialect: Dialect,
    /// Tags that only DogStatsD gets.
    pub datadog_tags: Vec<(String, String)>,
}

pub enum Dialect {
    Statsd,
    DogStatsd(Vec<Mogrifier>),
}

/// Dropping it sends what is left.
pub struct StatsdExporter {
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl StatsdExporter {
    pub fn start(options: StatsdOptions, statistics: Arc<Statistics>) -> io::Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let outbox = Outbox::new(options.host.clone(), options.port);
        let mut sender = Sender { options, statistics, sent: Sent::default(), outbox, failing: false };
        let thread = thread::Builder::new().name("statsd".into()).spawn(move || {
            while stopped.recv_timeout(sender.options.interval) == Err(RecvTimeoutError::Timeout) {
                sender.flush();
            }
            sender.flush();
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

impl Drop for StatsdExporter {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        self.thread.take().map(JoinHandle::join);
    }
}

/// The totals up to which changes have gone to the outbox.
#[derive(Default)]
struct Sent {
    /// By address. Holding a series keeps the last hits of a rule that a reload removes.
    series: HashMap<usize, (Arc<Series>, Hits<u64>)>,
    service: HashMap<&'static str, u64>,
    response_times: Vec<u64>,
}

struct Sender {
    options: StatsdOptions,
    statistics: Arc<Statistics>,
    sent: Sent,
    outbox: Outbox,
    failing: bool,
}

impl Sender {
    fn flush(&mut self) {
        // While the outbox cannot be emptied, further changes wait in the counters, where they take no more memory.
        let outcome = self.send().and_then(|()| {
            let lines = self.take_lines();
            self.outbox.add(lines);
            self.send()
        });
        if let (Err(error), false) = (&outcome, self.failing) {
            warn!("cannot send statistics to {} port {}: {error}", self.options.host, self.options.port);
        }
        self.failing = outcome.is_err();
    }

    fn send(&mut self) -> io::Result<()> {
        match self.options.dialect {
            Dialect::Statsd => self.outbox.send_stream(),
            Dialect::DogStatsd(_) => self.outbox.send_datagrams(),
        }
    }

    fn take_lines(&mut self) -> Vec<String> {
        let mut changes = Vec::new();
        for series in self.statistics.metrics.series.for_sinks() {
            self.sent.series.entry(Arc::as_ptr(&series).addr()).or_insert((series, Hits::default()));
        }
        let is_plain = matches!(self.options.dialect, Dialect::Statsd);
        self.sent.series.retain(|_, (series, sent)| {
            let in_use = Arc::strong_count(series) > 1;
            let counts = series.hits.since(sent);
            let marks: &[char] = if is_plain && series.from_request { &TAG_MARKS } else { &[] };
            changes.extend(named_hits(series, counts, marks));
            in_use
        });
        for (name, total) in self.statistics.service_counters() {
            changes.push((name.to_owned(), advance(self.sent.service.entry(name).or_default(), total)));
        }
        let mut lines: Vec<_> = changes
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| self.line(name, &format!("{count}|c")))
            .collect();
        lines.extend(self.take_timings().iter().map(|timing| self.line(RESPONSE_TIME, timing)));
        lines
    }

    fn take_timings(&mut self) -> Vec<String> {
        let mut buckets: Vec<_> = self.statistics.response_times().midpoints().collect();
        self.sent.response_times.resize(buckets.len(), 0);
        for ((_, count), sent) in buckets.iter_mut().zip(&mut self.sent.response_times) {
            *count = advance(sent, *count);
        }
        timings(&buckets)
    }

    fn line(&self, name: &str, value: &str) -> String {
        let Dialect::DogStatsd(mogrifiers) = &self.options.dialect else {
            return format!("{}:{value}\n", self.statistics.tagged(name));
        };
        let (name, own_tags) =
            mogrifiers.iter().find_map(|mogrifier| mogrifier.apply(name)).unwrap_or((name.to_owned(), Vec::new()));
        let tag = |(tag, value): (&String, &String)| format!("{tag}:{}", value.replace([',', '|'], "_"));
        let common = self.options.datadog_tags.iter().map(|(tag, value)| (tag, value)).chain(&self.statistics.tags);
        let tags: Vec<_> = common.chain(own_tags.iter().map(|(tag, value)| (*tag, value))).map(tag).collect();
        if tags.is_empty() { format!("{name}:{value}\n") } else { format!("{name}:{value}|#{}\n", tags.join(",")) }
    }
}

/// Samples for so many calls of each duration in seconds. A sampling rate lets one stand for several calls.
/// They weigh about the same, because some servers take percentiles without regard to the rate.
fn timings(buckets: &[(f64, u64)]) -> Vec<String> {
    let weight = buckets.iter().map(|(_, count)| count).sum::<u64>().div_ceil(TIMINGS_PER_FLUSH).max(1);
    let samples = |&(seconds, count): &(f64, u64)| {
        (0..count.div_ceil(weight)).map(move |index| match weight.min(count - index * weight) {
            1 => format!("{:.3}|ms", seconds * 1e3),
            // A hair low, because some servers truncate the inverse.
            calls => format!("{:.3}|ms|@{}", seconds * 1e3, 1.0 / (calls as f64 + 1e-6)),
        })
    };
    buckets.iter().flat_map(samples).collect()
}

/// Moves `sent` up to `total`, and returns the difference.
fn advance(sent: &mut u64, total: u64) -> u64 {
    total.wrapping_sub(std::mem::replace(sent, total))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timings_keep_both_the_count_and_the_shares_of_a_busy_interval() {
        let timings = timings(&[(0.001, 990_001), (0.1, 9_999)]);
        let calls =
            |timing: &String| timing.split_once('@').map_or(1, |(_, rate)| (1.0 / rate.parse::<f64>().unwrap()) as u64);
        assert_eq!(timings.iter().map(calls).sum::<u64>(), 1_000_000);
        assert_eq!(
            (timings.len(), timings.iter().filter(|timing| timing.starts_with("100.000|ms")).count()),
            (1_001, 10)
        );
    }
}
