//! Limits files that change while the binary serves calls.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use tokio::task::JoinSet;

use super::launch::{self, mount, relink};
use super::{allowing, limit_of, rlconfig};
use crate::support::grpc::Client;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const AMPLE: u32 = 1_000_000_000;
const LOADS: &str = r#"weir_config_loads_total{result="loaded"}"#;

/// Callers that never pause. Each call must be admitted under a limit, and be counted once.
struct Load {
    stopping: Arc<AtomicBool>,
    callers: JoinSet<u32>,
}

impl Load {
    async fn on(weir: &Weir, connections: usize, callers_on_each: usize) -> Self {
        let (stopping, mut callers) = (Arc::new(AtomicBool::new(false)), JoinSet::new());
        for _ in 0..connections {
            for client in std::iter::repeat_n(weir.client().await, callers_on_each) {
                callers.spawn(keep_calling(client, callers.len(), stopping.clone()));
            }
        }
        Self { stopping, callers }
    }

    async fn finish(self) {
        self.stopping.store(true, Ordering::Relaxed);
        let calls = self.callers.join_all().await;
        println!("{} calls, none failed", calls.iter().sum::<u32>());
    }
}

async fn keep_calling(client: Client, caller: usize, stopping: Arc<AtomicBool>) -> u32 {
    let mut calls = 0;
    while calls == 0 || !stopping.load(Ordering::Relaxed) {
        let status = client.call(&format!("user=caller{caller}")).await.statuses.remove(0);
        calls += 1;
        assert_eq!(status.current_limit.expect("the limit lapsed").requests_per_unit - status.limit_remaining, calls);
    }
    calls
}

async fn until_limit_is(weir: &Weir, requests: u32) {
    let client = weir.client().await;
    eventually(&format!("the limit is {requests}"), async || limit_of(&client, "user=a").await == Some(requests)).await;
}

async fn until_domains_are(weir: &Weir, count: u8) {
    eventually("the domains change", async || weir.metric("weir_config_domains").await == f64::from(count)).await;
}

fn serve_root(root: &Path, env: &[(&str, &str)]) -> Weir {
    launch::standalone(
        &[&[("RUNTIME_ROOT", root.to_str().unwrap()), ("RUNTIME_SUBDIRECTORY", "ratelimit")], env].concat(),
    )
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

#[tokio::test]
async fn a_mounted_configmap_loads_once_and_follows_its_swaps() {
    let root = tempfile::tempdir().unwrap();
    let volume = root.path().join("ratelimit/config");
    mount(&volume, "2026_01_01", &[("config.yaml", &allowing("d", AMPLE))]);
    let weir = serve_root(root.path(), &[]);
    assert_eq!((rlconfig(&weir).await.len(), weir.metric(LOADS).await), (1, 1.0));

    let load = Load::on(&weir, 1, 1).await;
    mount(&volume, "2026_01_02", &[("config.yaml", &allowing("d", AMPLE + 1)), ("more.yaml", &allowing("e", 1))]);
    until_limit_is(&weir, AMPLE + 1).await;
    until_domains_are(&weir, 2).await;
    mount(&volume, "2026_01_03", &[("renamed.yaml", &allowing("d", AMPLE + 2))]);
    until_limit_is(&weir, AMPLE + 2).await;
    until_domains_are(&weir, 1).await;
    load.finish().await;
}

#[tokio::test]
async fn writes_renames_and_new_and_deleted_files_apply() {
    let root = tempfile::tempdir().unwrap();
    let file = |name| root.path().join("ratelimit/config").join(name);
    write(&file("a.yaml"), &allowing("d", AMPLE));
    let weir = serve_root(root.path(), &[("RUNTIME_WATCH_ROOT", "false")]);
    let load = Load::on(&weir, 1, 1).await;

    write(&file("a.yaml"), &allowing("d", AMPLE + 1));
    write(&file("team/new"), &allowing("e", 1));
    until_limit_is(&weir, AMPLE + 1).await;
    until_domains_are(&weir, 2).await;

    write(&file("a.tmp"), &allowing("d", AMPLE + 2));
    fs::rename(file("a.tmp"), file("a.yaml")).unwrap();
    until_limit_is(&weir, AMPLE + 2).await;

    fs::rename(file("a.yaml"), file("b.yaml")).unwrap();
    fs::remove_dir_all(file("team")).unwrap();
    until_domains_are(&weir, 1).await;
    load.finish().await;
}

#[tokio::test]
async fn a_swapped_root_link_applies_with_a_folder_or_a_lone_file() {
    let releases = tempfile::tempdir().unwrap();
    let path = |name| releases.path().join(name);
    write(&path("1/ratelimit/config/a.yaml"), &allowing("d", AMPLE));
    write(&path("2/ratelimit/config/a.yaml"), &allowing("d", AMPLE + 1));
    write(&path("3/ratelimit/config.yaml"), &allowing("d", AMPLE + 2));
    write(&path("3/ratelimit/notes.txt"), "not limits");
    relink(&path("current"), "1");
    let weir = serve_root(&path("current"), &[]);
    let load = Load::on(&weir, 1, 1).await;
    for (release, limit) in [("2", AMPLE + 1), ("3", AMPLE + 2)] {
        relink(&path("current"), release);
        until_limit_is(&weir, limit).await;
    }
    assert_eq!(weir.metric("weir_config_faults").await, 0.0);
    load.finish().await;
}

#[tokio::test]
async fn sighup_reads_the_files_again() {
    let weir = Weir::serve(&allowing("d", AMPLE), &[]);
    let load = Load::on(&weir, 1, 1).await;
    until_limit_is(&weir, AMPLE).await;
    weir.process.signal(Signal::SIGHUP);
    eventually("the files are loaded again", async || weir.metric(LOADS).await == 2.0).await;
    load.finish().await;
}

#[tokio::test]
async fn a_bad_or_empty_file_is_reported_and_keeps_its_last_good_version() {
    let root = tempfile::tempdir().unwrap();
    let file = |name| root.path().join("ratelimit/config").join(name);
    for (name, domain) in [("a.yaml", "d"), ("empty.yaml", "e"), ("typo.yaml", "f")] {
        write(&file(name), &allowing(domain, 1));
    }
    let weir = serve_root(root.path(), &[]);
    write(&file("empty.yaml"), "");
    write(&file("typo.yaml"), "domain: f\ndescriptor: []");
    write(&file("a.yaml"), &allowing("d", 2));
    until_limit_is(&weir, 2).await;
    weir.process.until_logged("empty.yaml: the file is empty").await;
    weir.process.until_logged("typo.yaml:2:1: unknown key \"descriptor\"; did you mean `descriptors`?").await;
    assert_eq!((rlconfig(&weir).await.len(), weir.metric("weir_config_faults").await), (3, 2.0));
    assert_eq!(weir.get("/healthcheck").await.status, 200);

    write(&file("empty.yaml"), &allowing("e", 1));
    fs::remove_file(file("typo.yaml")).unwrap();
    eventually("the faults clear", async || weir.metric("weir_config_faults").await == 0.0).await;
    assert_eq!(rlconfig(&weir).await.len(), 2);
}

#[tokio::test]
async fn a_named_file_that_vanishes_keeps_its_limits_until_it_returns() {
    let weir = Weir::serve(&allowing("d", 1), &[]);
    let file = weir.process.folder.path().join("limits.yaml");
    fs::remove_file(&file).unwrap();
    weir.process.until_logged("keeping the last good limits: limits.yaml: No such file").await;
    assert_eq!(limit_of(&weir.client().await, "user=a").await, Some(1));
    write(&file, &allowing("d", 2));
    until_limit_is(&weir, 2).await;
}

#[tokio::test]
async fn a_forced_start_waits_for_a_folder_that_is_not_there_yet() {
    let root = tempfile::tempdir().unwrap();
    let weir = serve_root(root.path(), &[("FORCE_START_WITHOUT_INITIAL_CONFIG", "true")]);
    assert_eq!(weir.get("/healthcheck").await.status, 200);
    write(&root.path().join("ratelimit/config/a.yaml"), &allowing("d", 1));
    until_domains_are(&weir, 1).await;
}

#[tokio::test]
async fn reloading_100_000_rules_under_load_fails_no_call() {
    const FILES: usize = 20;
    let (redis, root) = (Redis::start(), tempfile::tempdir().unwrap());
    let path = |file: usize| root.path().join(format!("ratelimit/config/{file}.yaml"));
    // The first file has the domain that the callers use, so it is written last.
    let publish = |files: usize, requests: u32| {
        for file in (0..files).rev() {
            let mut text = format!("domain: d{}\ndescriptors:\n", "+".repeat(file));
            let limit = format!("{{unit: year, unit_multiplier: 10, requests_per_unit: {requests}}}");
            writeln!(text, "- {{key: user, rate_limit: {limit}}}").unwrap();
            for key in 1..100_000 / FILES {
                writeln!(text, "- {{key: {key}, rate_limit: {{unit: day, requests_per_unit: 7}}}}").unwrap();
            }
            write(&path(file), &text);
        }
    };
    publish(FILES, AMPLE);
    let address = redis.address();
    let weir = serve_root(root.path(), &[("BACKEND_TYPE", "redis"), ("REDIS_URL", &address), ("REDIS_TIMEOUT", "30s")]);
    let load = Load::on(&weir, 4, 16).await;
    // Any change compiles and swaps all the rules. Only an optimized build has the time to parse them all again too.
    publish(if cfg!(debug_assertions) { 1 } else { FILES }, AMPLE + 1);
    until_limit_is(&weir, AMPLE + 1).await;
    // The watcher sees this only once it has freed the old rules, so the calls go on through that too.
    write(&path(0), "");
    weir.process.until_logged("the file is empty").await;
    load.finish().await;
    assert_eq!(rlconfig(&weir).await.len(), 100_000);
}
