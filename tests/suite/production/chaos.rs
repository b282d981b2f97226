//! Several replicas go through seeded random faults, and every call is accounted for as docs/guarantees.md says.
//!
//! Each round has subjects of its own. Redis keeps an append-only file and fails over by `FAILOVER`, so it loses no
//! count by itself, and whatever is missing or extra is Weir's doing.

use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use rand::prelude::*;
use tokio::time::sleep;
use weir::{Clock, RedisServer, ShardBy};

use super::rig::path::Path;
use super::rig::{load, master};
use crate::support::calls::request;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::replica::Replica;

const ALGORITHMS: [&str; 4] = ["fixed_window", "sliding_window", "sliding_log", "token_bucket"];
const AMPLE: u64 = 1_000;
const TIGHT: u64 = 10;
const RECORDED_COST: u64 = 3;
const CALLS_PER_REPLICA: usize = 60;
const STORE_TIMEOUT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Stall,
    Delay,
    Freeze,
    Restart,
    Failover,
}

const FAULTS: [Fault; 5] = [Fault::Stall, Fault::Delay, Fault::Freeze, Fault::Restart, Fault::Failover];

/// What a call asks for beside the ample limit of its algorithm. Each is under another hash tag.
#[derive(Clone, Copy, PartialEq)]
enum Extra {
    Nothing,
    TightLimit,
    RecordedCost,
}

struct Call {
    algorithm: usize,
    extra: Extra,
    admitted: bool,
}

struct Round {
    number: usize,
    faults: [Fault; 2],
    calls: Vec<Call>,
}

struct Fleet {
    /// The master first.
    servers: [Redis; 2],
    paths: [Path; 3],
}

fn replica(server: RedisServer, skew: i64) -> Replica {
    let weir = Replica::with(Some(server), |options| options.clock = Clock::skewed(skew));
    let rule = |key: &str, algorithm: &str, limit: u64, more: &str| {
        let size = format!("requests_per_unit: {limit}, unit: day, unit_multiplier: 3650");
        format!("{{key: {key}, {more} on_store_failure: deny, rate_limit: {{{size}, algorithm: {algorithm}}}}}")
    };
    let mut rules = ALGORITHMS.map(|algorithm| rule(algorithm, algorithm, AMPLE, "")).to_vec();
    rules.push(rule("tight", "fixed_window", TIGHT, ""));
    rules.push(rule("recorded", "fixed_window", AMPLE, "tally: {name: spent, by: [recorded]},"));
    weir.rules_with(&rules.join(","), |defaults| defaults.shard_by = Some(ShardBy::Descriptor));
    weir
}

async fn make_call(weir: &Replica, round: usize, mut random: StdRng) -> Call {
    let algorithm = random.random_range(0..ALGORITHMS.len());
    let (extra, text) = match random.random_range(0..4) {
        0 => (Extra::TightLimit, format!("; tight={round}")),
        1 => (Extra::RecordedCost, format!("; recorded={round} +{RECORDED_COST}")),
        _ => (Extra::Nothing, String::new()),
    };
    let mut request = request(&format!("{}={round}{text}", ALGORITHMS[algorithm]));
    request.timeout = random.random_bool(0.5).then_some(Duration::from_millis(20));
    sleep(Duration::from_millis(random.random_range(0..400))).await;
    Call { algorithm, extra, admitted: weir.limiter.reserve(&request).await.unwrap().admitted }
}

impl Fleet {
    async fn suffer(&mut self, fault: Fault, random: &mut StdRng) {
        let path = self.paths.choose(random).unwrap();
        let length = Duration::from_millis(random.random_range(10..250));
        match fault {
            Fault::Stall => {
                path.set_stalled(true);
                sleep(length).await;
                path.set_stalled(false);
            }
            Fault::Delay => {
                path.set_round_trip(Duration::from_millis(random.random_range(5..60)));
                sleep(length).await;
                path.set_round_trip(Duration::ZERO);
            }
            Fault::Freeze => {
                self.servers[0].process.signal(Signal::SIGSTOP);
                sleep(length).await;
                self.servers[0].process.signal(Signal::SIGCONT);
            }
            Fault::Restart => {
                // So that calls are on their way.
                self.paths.iter().for_each(|path| path.set_round_trip(Duration::from_millis(10)));
                sleep(Duration::from_millis(30)).await;
                let Redis { process, port, .. } = &mut self.servers[0];
                process.restart();
                process.wait_for_port(*port);
                self.paths.iter().for_each(|path| path.set_round_trip(Duration::ZERO));
            }
            Fault::Failover => {
                self.until_settled().await;
                self.servers[0].run::<()>("FAILOVER");
                eventually("the replica is promoted", async || self.servers[1].info("role") == "master").await;
                self.servers.swap(0, 1);
                self.paths.iter().for_each(|path| path.lead_to(&self.servers[0]));
            }
        }
        if matches!(fault, Fault::Restart | Fault::Failover) {
            self.until_settled().await;
        }
    }

    /// Until either server could be restarted or promoted without loss.
    async fn until_settled(&self) {
        let [master, replica] = &self.servers;
        let is_saved = |redis: &Redis| {
            ["loading", "aof_rewrite_in_progress", "aof_rewrite_scheduled"].iter().all(|field| redis.info(field) == "0")
        };
        let is_replicated = || master.info("slave0").contains("online") && replica.info("master_link_status") == "up";
        eventually("the servers settle", async || self.servers.iter().all(is_saved) && is_replicated()).await;
    }
}

impl Round {
    /// Only a connection that breaks loses replies. A stall or a freeze merely delays them.
    fn lost_replies(&self) -> bool {
        self.faults.iter().any(|fault| matches!(fault, Fault::Restart | Fault::Failover))
    }

    /// The first count that is out of its bounds.
    async fn discrepancy(&self, auditor: &Replica) -> Option<String> {
        let read = async |key: &str| auditor.decide(&format!("{key}={} +0", self.number)).await.statuses.remove(0);
        let used = async |key: &str, limit: u64| limit - read(key).await.limit.unwrap().remaining;
        // Those that surely count, and those that may.
        let bounds = |is_counted: &dyn Fn(&Call) -> bool| {
            let calls = || self.calls.iter().filter(|call| is_counted(call));
            (calls().filter(|call| call.admitted).count() as u64, calls().count() as u64)
        };
        let up_to = |(admitted, all)| admitted..=if self.lost_replies() { all } else { admitted };

        let mut checks = Vec::new();
        for (index, name) in ALGORITHMS.into_iter().enumerate() {
            let (least, most) = up_to(bounds(&|call| call.algorithm == index)).into_inner();
            // A bucket may keep what it refilled between a charge and its undo, and that is rounded up.
            checks.push((name, used(name, AMPLE).await, least..=most + u64::from(name == "token_bucket")));
        }
        checks.push(("tight", used("tight", TIGHT).await, up_to(bounds(&|call| call.extra == Extra::TightLimit))));
        let (admitted, all) = bounds(&|call| call.extra == Extra::RecordedCost);
        let recorded = used("recorded", AMPLE).await;
        let least = if self.lost_replies() { admitted } else { all };
        checks.push(("recorded", recorded, RECORDED_COST * least..=RECORDED_COST * all));
        checks.push(("tally", read("recorded").await.tally.unwrap().total.unwrap(), recorded..=recorded));

        let (name, count, bounds) = checks.into_iter().find(|(_, count, bounds)| !bounds.contains(count))?;
        Some(format!("round {} with {:?}: {name} holds {count}, not {bounds:?}", self.number, self.faults))
    }
}

#[tokio::test]
async fn every_call_is_accounted_for() {
    let _turn = load::turn().await;
    let random = &mut StdRng::seed_from_u64(14);
    let servers = [(); 2].map(|()| master("redis-server", "appendonly yes\nappendfsync always\nrdb-del-sync-files no"));
    servers[1].run::<()>(&format!("REPLICAOF 127.0.0.1 {}", servers[0].port));
    let mut fleet = Fleet { paths: [(); 3].map(|()| Path::to(&servers[0])), servers };
    fleet.until_settled().await;

    let mut rounds = Vec::new();
    for number in 0..14 {
        // Replicas restart between rounds, on machines with other clocks.
        let start =
            |path: &Path| replica(path.server().with_timeout(STORE_TIMEOUT), random.random_range(-9_000..9_000));
        let replicas = fleet.paths.each_ref().map(start);
        join_all(replicas.iter().map(|weir| weir.limiter.connect())).await;
        let faults = [FAULTS[number % FAULTS.len()], *FAULTS[..3].choose(random).unwrap()];
        let callers = replicas.iter().cycle().take(replicas.len() * CALLS_PER_REPLICA);
        let calls = join_all(callers.map(|weir| make_call(weir, number, StdRng::from_rng(random))).collect::<Vec<_>>());
        let suffer = async {
            for fault in faults {
                sleep(Duration::from_millis(random.random_range(0..100))).await;
                fleet.suffer(fault, random).await;
            }
        };
        let round = Round { number, faults, calls: tokio::join!(calls, suffer).0 };

        let auditor = replica(fleet.servers[0].server(), 0);
        let adds_up = async || round.discrepancy(&auditor).await.inspect(|found| eprintln!("{found}")).is_none();
        eventually("undos and late costs have arrived", adds_up).await;
        rounds.push(round);
    }

    let auditor = replica(fleet.servers[0].server(), 0);
    for round in &rounds {
        assert_eq!(round.discrepancy(&auditor).await, None);
    }
    let plain = || rounds.iter().flat_map(|round| &round.calls).filter(|call| call.extra == Extra::Nothing);
    let failed = plain().filter(|call| !call.admitted).count();
    eprintln!("{failed} of {} plain calls met a fault", plain().count());
    assert!(failed > 50 && failed < plain().count() - 50);
}
