//! Draws what each algorithm admits under the same bursty traffic.
//!
//!     cargo run --example algorithm_chart > docs/algorithms.svg

use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use weir::{Clock, Descriptor, Limiter, Options, Request, Rules};

const ALGORITHMS: [&str; 5] =
    ["fixed_window", "sliding_window", "sliding_log", "token_bucket", "leaky_bucket, max_delay: 3s"];
/// The limit is 10 calls in 10 seconds, and the chart starts with a window.
const WINDOW: u64 = 10_000;
const START: u64 = 1_800_000_000_000;
const SECONDS: u64 = 50;

const LEFT: u64 = 190;
const SECOND_WIDTH: u64 = 14;
const CALL_HEIGHT: u64 = 6;
const ROW_HEIGHT: u64 = 66;

/// In milliseconds: a burst across the edge of a window, a pause, and then three times the limit.
fn arrivals() -> Vec<u64> {
    let burst = (0..32).map(|call| 8_000 + call * 125);
    burst.chain((0..60).map(|call| 26_000 + call * 1_000 / 3)).collect()
}

/// When each admitted call leaves.
async fn departures(algorithm: &str) -> Result<Vec<u64>, Box<dyn Error>> {
    let time = Arc::new(AtomicU64::new(START));
    let mut options = Options::default();
    options.clock = Clock::manual(time.clone());
    let limiter = Limiter::new(options);
    let limit = format!("requests_per_unit: 10, unit: second, unit_multiplier: 10, algorithm: {algorithm}");
    limiter.set_rules(Rules::from_yaml(&format!(
        "{{domain: chart, descriptors: [{{key: user, rate_limit: {{{limit}}}}}]}}"
    ))?)?;

    let mut departures = Vec::new();
    for arrival in arrivals() {
        time.store(START + arrival, Ordering::SeqCst);
        let decision = limiter.reserve(&Request::new("chart", [Descriptor::new([("user", "ann")])])).await?;
        departures.extend(decision.admitted.then(|| arrival + decision.delay.as_millis() as u64));
    }
    Ok(departures)
}

fn draw_row(svg: &mut String, row: u64, title: &str, calls: &[u64], colour: &str) -> std::fmt::Result {
    let floor = (row + 1) * ROW_HEIGHT;
    let in_window = |&start: &u64| calls.iter().filter(|time| (start..start + WINDOW).contains(time)).count();
    let (total, busiest) = (calls.len(), calls.iter().map(in_window).max().unwrap_or(0));
    writeln!(svg, r#"<text x="10" y="{}" font-weight="bold">{title}</text>"#, floor - 22)?;
    writeln!(svg, r#"<text x="10" y="{}">{total} calls, up to {busiest} in 10 s</text>"#, floor - 5)?;
    writeln!(svg, r##"<path d="M{LEFT} {floor}h{}" stroke="#888"/>"##, SECONDS * SECOND_WIDTH)?;
    for second in 0..SECONDS {
        let height = CALL_HEIGHT * calls.iter().filter(|&time| time / 1_000 == second).count() as u64;
        if height > 0 {
            writeln!(
                svg,
                r#"<path d="M{} {floor}v-{height}h12v{height}" fill="{colour}"/>"#,
                LEFT + second * SECOND_WIDTH + 1
            )?;
        }
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let (width, height) = (LEFT + SECONDS * SECOND_WIDTH + 25, 6 * ROW_HEIGHT + 30);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13">"#
    );
    writeln!(svg, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
    for second in (0..=SECONDS).step_by(10) {
        let x = LEFT + second * SECOND_WIDTH;
        writeln!(svg, r##"<path d="M{x} 10V{}" stroke="#ddd"/>"##, height - 25)?;
        writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{second} s</text>"#, height - 10)?;
    }
    draw_row(&mut svg, 0, "offered", &arrivals(), "#999")?;
    for (row, algorithm) in (1..).zip(ALGORITHMS) {
        draw_row(
            &mut svg,
            row,
            algorithm.split(',').next().unwrap_or_default(),
            &departures(algorithm).await?,
            "#1f6fb2",
        )?;
    }
    println!("{svg}</svg>");
    Ok(())
}
