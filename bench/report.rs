//! Prints medians as a Markdown table.

use crate::servers::Contender;
use crate::trial::Round;
use crate::workloads::Workload;

pub const HEADING: &str = "\
| Workload | Store | Server | Calls/s | Against the best peer | CPU µs per call: service, store, load | p50 µs | p99 µs | Peak MB: service, store | Failed | Start, scrape or reload, s |
|---|---|---|--:|--:|--:|--:|--:|--:|--:|--:|";

pub struct Row<'a> {
    pub workload: &'a Workload,
    pub contender: &'a Contender,
    pub rounds: Vec<Round>,
}

impl<'a> Row<'a> {
    pub fn new(workload: &'a Workload, contender: &'a Contender) -> Self {
        Self { workload, contender, rounds: Vec::new() }
    }

    fn sorted(&self, figure: fn(&Round) -> f64) -> Vec<f64> {
        let mut figures: Vec<f64> = self.rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures
    }

    pub fn median(&self, figure: fn(&Round) -> f64) -> f64 {
        self.sorted(figure)[self.rounds.len() / 2]
    }

    /// The median, and half the range as a share of it.
    fn with_spread(&self, figure: fn(&Round) -> f64, decimals: usize) -> String {
        let (figures, median) = (self.sorted(figure), self.median(figure));
        let spread = 50.0 * (figures[figures.len() - 1] - figures[0]) / median;
        if spread.is_finite() && spread >= 0.5 {
            format!("{median:.decimals$} ±{spread:.0}%")
        } else {
            format!("{median:.decimals$}")
        }
    }
}

/// One workload's rows, Weir's first.
pub fn print(rows: &[Row<'_>]) {
    for row in rows {
        let cells = [
            format!("`{}`", row.workload.name),
            format!("{:?}", row.workload.store),
            row.contender.name().to_owned(),
            row.with_spread(|round| round.per_second, 0),
            against(row, rows),
            [
                row.with_spread(|round| round.service_cpu, 1),
                row.with_spread(|round| round.store_cpu, 1),
                format!("{:.1}", row.median(|round| round.load_cpu)),
            ]
            .join(", "),
            row.with_spread(|round| round.p50, 0),
            row.with_spread(|round| round.p99, 0),
            [row.with_spread(|round| round.service_memory, 0), row.with_spread(|round| round.store_memory, 0)]
                .join(", "),
            row.rounds.iter().map(|round| round.failed).sum::<u64>().to_string(),
            format!("{:.2}", row.median(|round| round.chore)),
        ];
        println!("| {} |", cells.join(" | "));
    }
}

/// By the figure that the workload is about.
fn against(weir: &Row<'_>, rows: &[Row<'_>]) -> String {
    if weir.workload.overload.is_some() {
        return format!("{:.0}% of its capacity in time", 100.0 * weir.median(|round| round.share_of_capacity));
    }
    let peers: Vec<_> = rows.iter().filter(|row| row.contender.is_peer()).collect();
    if peers.is_empty() || weir.contender.is_peer() {
        return String::new();
    }
    let share_of_least =
        |figure| weir.median(figure) / peers.iter().map(|peer| peer.median(figure)).fold(f64::INFINITY, f64::min);
    match weir.workload {
        Workload { pace: Some(_), .. } => format!("1/{:.1} of its p99", 1.0 / share_of_least(|round| round.p99)),
        Workload { once_each: true, .. } if weir.rounds[0].store_memory > 0.0 => {
            format!("{:.2}x its Redis memory", share_of_least(|round| round.store_memory))
        }
        Workload { once_each: true, .. } => {
            format!("1/{:.1} of its memory", 1.0 / share_of_least(|round| round.service_memory))
        }
        _ => format!("{:.1}x", 1.0 / share_of_least(|round| 1.0 / round.per_second)),
    }
}
