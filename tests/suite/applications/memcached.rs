//! Fixed windows on a real Memcached.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use futures_util::future::join_all;
use nix::sys::signal::Signal;
use tonic::Code;
use weir::{MemcachedOptions, StoreOptions};

use crate::behaviour::run_fixed_windows;
use crate::races::{NARROW_AND_WIDE, race_admits_exactly_the_limit};
use crate::support::calls::{limits, user_rule};
use crate::support::process::{Process, eventually, free_port, tool};
use crate::support::redis::AMPLE_TIMEOUT;
use crate::support::replica::Replica;
use crate::support::weir::{BINARY, Weir};

struct Memcached {
    process: Process,
    address: String,
}

impl Memcached {
    fn start() -> Self {
        let (mut command, port) = (Command::new(tool("memcached")), free_port());
        command.args(["-l", "127.0.0.1", "-p", &port.to_string(), "-u", "nobody"]);
        let mut process = Process::start(command, tempfile::tempdir().unwrap());
        process.wait_for_port(port);
        Self { process, address: format!("127.0.0.1:{port}") }
    }

    /// The lines of the reply, up to `END` or `STORED`.
    fn run(&self, command: &str) -> Vec<String> {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        write!(socket, "{command}\r\n").unwrap();
        BufReader::new(socket)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| line != "END" && line != "STORED")
            .collect()
    }

    fn items(&self) -> u64 {
        self.run("stats").iter().find_map(|line| line.strip_prefix("STAT curr_items ")).unwrap().parse().unwrap()
    }
}

fn store(servers: &[&Memcached]) -> StoreOptions {
    let others: Vec<_> = servers[1..].iter().map(|server| server.address.as_str()).collect();
    let mut options = MemcachedOptions::new(&servers[0].address, &others);
    options.timeout = AMPLE_TIMEOUT;
    StoreOptions::Memcached(options)
}

fn serve(servers: &[&Memcached], rules: &str, timeout: &str) -> Weir {
    let addresses = servers.iter().map(|server| server.address.as_str()).collect::<Vec<_>>().join(",");
    Weir::serve(
        &limits(rules),
        &[("BACKEND_TYPE", "memcache"), ("MEMCACHE_HOST_PORT", &addresses), ("WEIR_MEMCACHE_TIMEOUT", timeout)],
    )
}

#[tokio::test]
async fn the_behaviour_suite_passes_over_two_servers() {
    let (first, second) = (Memcached::start(), Memcached::start());
    run_fixed_windows(&store(&[&first, &second])).await;
    assert!(first.items().min(second.items()) > 2_000, "the keys are spread");
}

#[tokio::test]
async fn two_replicas_admit_exactly_the_limit_whatever_the_order_of_their_servers() {
    let (first, second) = (Memcached::start(), Memcached::start());
    race_admits_exactly_the_limit(
        &[[&first, &second], [&second, &first]].map(|servers| serve(&servers, NARROW_AND_WIDE, "30s")),
    )
    .await;
}

#[tokio::test]
async fn long_windows_long_keys_and_unreadable_values_work() {
    let memcached = Memcached::start();
    for prefix in [String::new(), "with a space".to_owned(), "p".repeat(300)] {
        let weir = Replica::with(None, |options| (options.store, options.key_prefix) = (store(&[&memcached]), prefix));
        weir.rules(&user_rule("unit: year, requests_per_unit: 2"));
        let before = memcached.items();
        assert_eq!((&*weir.call("user=a +0; user=b -2").await, memcached.items()), ("ok 2 2", before));
        assert_eq!(weir.admitted("user=a", 3).await, 2);
    }
    let key = "w1:{d}user=a|1Y.tqxpc0";
    let lifetime: u64 =
        memcached.run(&format!("mg {key} t\r\nget none"))[0].strip_prefix("HD t").unwrap().parse().unwrap();
    assert_eq!(lifetime / 86_400, 134, "the days that are left of the year");

    memcached.run(&format!("set {key} 0 0 4\r\njunk"));
    let weir = Replica::with(None, |options| options.store = store(&[&memcached]));
    weir.rules(&user_rule("unit: year, requests_per_unit: 2"));
    assert_eq!(weir.admitted("user=a", 3).await, 2);
}

#[tokio::test]
async fn while_it_is_frozen_or_dead_each_rules_policy_answers_and_then_it_recovers() {
    let mut memcached = Memcached::start();
    let rule = |mode| {
        format!("{{key: {mode}, on_store_failure: {mode}, rate_limit: {{unit: year, requests_per_unit: 1000000}}}}")
    };
    let weir = serve(&[&memcached], &["error", "allow", "deny", "local"].map(rule).join(","), "250ms");
    let client = weir.client().await;
    for kill in [false, true] {
        eventually("calls succeed", async || client.admits("error=a").await.is_ok()).await;
        if kill {
            memcached.process.kill()
        } else {
            memcached.process.signal(Signal::SIGSTOP)
        }
        // A stop signal takes a moment to reach every thread.
        eventually("calls fail", async || {
            client.admits("error=a").await.is_err_and(|status| status.code() == Code::Unavailable)
        })
        .await;
        assert!(client.admits("allow=a").await.unwrap() && !client.admits("deny=a").await.unwrap());
        assert_eq!(client.call("local=a").await.statuses[0].limit_remaining, 999_999 - u32::from(kill));
        if kill { memcached.process.restart() } else { memcached.process.signal(Signal::SIGCONT) }
    }
    eventually("calls succeed", async || client.admits("error=a").await.is_ok()).await;
}

#[test]
fn what_it_cannot_honour_stops_the_start() {
    let fixed = "unit: day, requests_per_unit: 1";
    for (rule, variable, cause) in [
        (
            user_rule(&format!("{fixed}, algorithm: token_bucket")),
            ("X", ""),
            "limits.yaml:1:27: Memcached can keep only",
        ),
        (user_rule(fixed), ("WEIR_ALGORITHM", "sliding_log"), "Memcached can keep only"),
        (format!("{{key: a, tally: {{name: t}}, rate_limit: {{{fixed}}}}}"), ("X", ""), "tallies need Redis"),
        (user_rule(fixed), ("MEMCACHE_TLS", "true"), "MEMCACHE_TLS is not supported"),
        (user_rule(fixed), ("MEMCACHE_SRV", "_memcache._tcp.local"), "MEMCACHE_SRV is not supported"),
        (user_rule(fixed), ("MEMCACHE_HOST_PORT", "host"), "needs MEMCACHE_HOST_PORT"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("limits.yaml"), limits(&rule)).unwrap();
        let address = format!("127.0.0.1:{}", free_port());
        let variables = [("BACKEND_TYPE", "memcache"), ("MEMCACHE_HOST_PORT", &address), variable];
        let output = Command::new(BINARY)
            .env_clear()
            .envs(variables)
            .args(["serve", "limits.yaml"])
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
}

#[tokio::test]
async fn racing_calls_with_huge_costs_give_back_only_their_own() {
    let memcached = Memcached::start();
    let weir = Replica::with(None, |options| options.store = store(&[&memcached]));
    let huge = format!("user=a +{}", 1_u64 << 53);
    for (limit, left) in [(10, 1), (1_u64 << 53, 3)] {
        weir.rules(&user_rule(&format!("unit: day, requests_per_unit: {limit}, charge: admitted")));
        weir.call("user=a +9").await;
        let verdicts = join_all((0..8).map(|_| weir.decide(&huge))).await;
        assert!(verdicts.iter().all(|verdict| !verdict.admitted));
        let used = if limit == 10 { 9 } else { 19 };
        assert_eq!(weir.call("user=a +0").await, format!("ok {}", limit - used));
        assert_eq!(weir.admitted("user=a", 3).await, left);
    }
}
