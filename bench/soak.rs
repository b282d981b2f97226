//! Full load for a long time, with the limits reloaded throughout.

use std::time::Duration;

use crate::Outcome;
use crate::load::Load;
use crate::servers::{Contender, start_store};
use crate::trial::with_chores;
use crate::workloads::{Extra, Store, Workload, exact, three};

const PARTS: u32 = 10;

pub fn run(weir: &Contender, length: Duration) -> Outcome<()> {
    let workload = Workload { more_rules: (1_000, exact), extra: Extra::Reloads, ..three() };
    let store = start_store(Store::Redis)?;
    let service = weir.start(&workload, &store, &[])?;
    let mut load = Load::connect(&workload, service.port, None)?;
    println!("| Seconds | Calls | Failed | Resident MB | Peak MB |\n|--:|--:|--:|--:|--:|");
    for part in 1..=PARTS {
        let (account, _) = with_chores(&service, &workload, || load.run(length / PARTS))?;
        let (seconds, resident, peak) =
            ((length * part / PARTS).as_secs(), service.megabytes("VmRSS")?, service.megabytes("VmHWM")?);
        println!("| {seconds} | {} | {} | {resident:.1} | {peak:.1} |", account.answered, account.failed);
    }
    Ok(())
}
