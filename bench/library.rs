//! Times the library, in this process and on one thread.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use weir::{Guard, Options, Rate, Unit};

use crate::Outcome;
use crate::servers::start_store;
use crate::workloads::Store;

pub fn run(length: Duration) -> Outcome<()> {
    println!("\n| `Guard` on | Callers | Calls/s |\n|---|--:|--:|");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for (store, callers) in [(Store::Embedded, 1), (Store::Redis, 1), (Store::Redis, 128)] {
        let servers = start_store(store)?;
        let options = servers.first().map_or(Ok(Options::default()), |redis| Options::redis(&redis.address()))?;
        let guard = Guard::new("bench", Rate::new(1_000_000_000, Unit::Hour), options)?;
        let start = Instant::now();
        let caller = async |_| {
            let mut calls = 0_u64;
            while start.elapsed() < length {
                guard.take(itoa::Buffer::new().format(fastrand::u32(..100_000)), 1).await?;
                calls += 1;
            }
            Outcome::Ok(calls)
        };
        let calls: u64 = runtime.block_on(try_join_all((0..callers).map(caller)))?.iter().sum();
        println!("| {store:?} | {callers} | {:.0} |", calls as f64 / start.elapsed().as_secs_f64());
    }
    Ok(())
}
