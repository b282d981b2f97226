//! Measures Weir, and any peers it is given, on loopback. `scripts/benchmark` builds and runs it.

mod chart;
mod client;
mod cores;
mod envoy;
mod library;
mod load;
mod report;
mod servers;
mod soak;
mod trial;
mod workloads;

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;

use self::report::Row;
use self::servers::Contender;
use self::workloads::Store;

type Outcome<T> = Result<T, Box<dyn Error>>;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(about = "Measures Weir, and any peers it is given, on loopback")]
struct Arguments {
    /// [default: the one beside this program]
    #[arg(long, value_name = "BINARY")]
    weir: Option<PathBuf>,
    /// Another build of Weir, to compare with
    #[arg(long, value_name = "BINARY")]
    earlier: Option<PathBuf>,
    /// envoyproxy/ratelimit
    #[arg(long, value_name = "BINARY")]
    ratelimit: Option<PathBuf>,
    /// Kuadrant's limitador-server
    #[arg(long, value_name = "BINARY")]
    limitador: Option<PathBuf>,
    /// `peers`, `overload`, `features`, `library`, or the names of workloads
    #[arg(long, value_delimiter = ',', default_value = "peers")]
    only: Vec<String>,
    /// Only on this store
    #[arg(long)]
    store: Option<Store>,
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// The length of a round, after a warm-up of half that
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    round: Duration,
    /// Also draw the peers' rows into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Instead, run at full load for this long while the limits are reloaded
    #[arg(long, value_parser = humantime::parse_duration, value_name = "DURATION")]
    soak: Option<Duration>,
}

fn main() -> Outcome<()> {
    let arguments = Arguments::parse();
    let weir = Contender::Weir(arguments.weir.clone().unwrap_or(std::env::current_exe()?.with_file_name("weir")));
    if let Some(length) = arguments.soak {
        return soak::run(&weir, length);
    }
    let others = [
        arguments.ratelimit.map(Contender::Ratelimit),
        arguments.limitador.map(Contender::Limitador),
        arguments.earlier.map(Contender::EarlierWeir),
        Some(Contender::NoFilter),
    ];
    let contenders: Vec<_> = [weir].into_iter().chain(others.into_iter().flatten()).collect();
    let is_wanted = |name: &str| arguments.only.iter().any(|wanted| wanted == name);

    let mut rows = Vec::new();
    println!("{}", report::HEADING);
    let mut workloads = workloads::all();
    workloads.retain(|workload| arguments.store.is_none_or(|store| store == workload.store));
    for workload in workloads.iter().filter(|workload| is_wanted(workload.name) || is_wanted(workload.group())) {
        let mut group: Vec<_> = contenders
            .iter()
            .filter(|contender| contender.can_run(workload))
            .map(|contender| Row::new(workload, contender))
            .collect();
        // In turn, so that a slow spell of the machine falls on all alike.
        for _ in 0..arguments.rounds.max(1) {
            for row in &mut group {
                row.rounds.push(trial::run(row.contender, workload, arguments.round)?);
            }
        }
        report::print(&group);
        rows.push(group);
    }
    if is_wanted("library") {
        library::run(arguments.round)?;
    }
    if let Some(path) = arguments.chart {
        std::fs::write(path, chart::draw(&rows)?)?;
    }
    Ok(())
}
