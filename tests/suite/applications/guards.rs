//! Guarding a function, in Rust and through `/json`.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use weir::{Guard, Options, Rate, RedisOptions, Refusal, StoreOptions, Unit};

use crate::support::process::tool;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

#[tokio::test]
async fn a_guard_takes_every_algorithm_on_both_stores() {
    let (redis, mut shared) = (Redis::start(), Options::default());
    shared.store = StoreOptions::Redis(Box::new(RedisOptions::new(redis.server())));
    let rate = || Rate::new(1, Unit::Year).times(10);
    let rates = [
        rate(),
        rate().sliding_window(),
        rate().sliding_log(),
        rate().token_bucket(1),
        rate().leaky_bucket(Duration::ZERO),
    ];
    for (options, is_shared) in [(Options::default(), false), (shared, true)] {
        for rate in &rates {
            let guard = || Guard::new("a \"name\": {x}", rate.clone(), options.clone()).unwrap();
            let (first, mut runs) = (guard(), 0);
            assert_eq!(first.run("ann", async || runs += 1).await, Ok(()));
            let refusal = first.run("ann", async || runs += 1).await;
            assert!(matches!(refusal, Err(Refusal::OverLimit { retry_after }) if !retry_after.is_zero()), "{rate:?}");
            assert_eq!((runs, first.take("bob", 1).await), (1, Ok(())));
            assert_eq!(guard().take("ann", 1).await.is_err(), is_shared, "{rate:?}");
        }
    }
}

#[test]
fn a_rate_that_cannot_be_kept_is_an_error() {
    let error = Guard::new("big", Rate::new(1_000_000, Unit::Day).sliding_log(), Options::default()).err().unwrap();
    assert!(error.to_string().starts_with("big: a `sliding_log`"), "{error}");
}

fn run_example(program: &str, arguments: &[&str]) {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/json");
    let weir = Weir::serve(&std::fs::read_to_string(examples.join("limits.yaml")).unwrap(), &[]);
    let mut command = Command::new(tool(program));
    command.args(arguments).current_dir(examples).env("WEIR_URL", format!("http://127.0.0.1:{}", weir.http_port));
    let output = command.env("no_proxy", "127.0.0.1").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let wait = printed
        .strip_prefix(&"sent a code to +1 555 0100\n".repeat(3))
        .and_then(|rest| rest.strip_prefix("try again in "));
    let wait: u32 =
        wait.and_then(|rest| rest.strip_suffix(" s\n")?.parse().ok()).unwrap_or_else(|| panic!("{output:?}"));
    assert!((3_500..=3_600).contains(&wait));
}

#[test]
fn the_python_example_works() {
    run_example("python3", &["guard.py"]);
}

#[test]
fn the_php_example_works() {
    run_example("php", &["guard.php"]);
}

#[test]
fn the_go_example_works() {
    run_example("go", &["run", "guard.go"]);
}
