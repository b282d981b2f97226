//! Permanent totals, and the job that drains them.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use futures_util::future::join_all;
use serde_json::{Value, json};
use weir::{Rules, ShardBy};

use crate::support::calls::limits;
use crate::support::http;
use crate::support::process::{Process, eventually, tool};
use crate::support::redis::Redis;
use crate::support::replica::Replica;
use crate::support::weir::Weir;

const VIEWS: &str = include_str!("../../../examples/tally/limits.yaml");
const USAGE: &str = "{key: team, tally: {name: usage, by: [team], max_values: 2},
                      rate_limits: [{unit: hour, requests_per_unit: 10}, {unit: day, requests_per_unit: 100}]}";

/// Each tally's value, `+` if the hit counted or `=` if not, and its total.
async fn tallied(weir: &Replica, call: &str) -> String {
    let tallies = weir.decide(call).await.statuses.into_iter().filter_map(|status| status.tally);
    tallies
        .map(|tally| format!("{}{}{}", tally.value, if tally.counted { '+' } else { '=' }, tally.total.unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn a_reader_who_refreshes_within_three_seconds_counts_once() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    weir.limiter.set_rules(Rules::from_yaml(&VIEWS.replace("blog", "d")).unwrap()).unwrap();
    for (pause, reader, expected) in [(0, "ann", "7+1"), (2_999, "ann", "7=1"), (0, "bob", "7+2"), (1, "ann", "7+3")] {
        weir.advance(pause);
        assert_eq!(tallied(&weir, &format!("article=7,reader={reader}")).await, expected);
    }
    assert_eq!(redis.run::<Vec<String>>("HGETALL w1:{d}tally:reads:totals"), ["7", "3"]);
    assert_eq!(redis.run::<Vec<String>>("ZRANGE w1:{d}tally:reads:changed 0 -1"), ["7"]);
    assert_eq!(redis.run::<i64>("TTL w1:{d}tally:reads:totals"), -1);
}

#[tokio::test]
async fn a_total_moves_as_its_rule_is_charged_and_refunded() {
    let redis = Redis::start();
    for shard_by in [ShardBy::Domain, ShardBy::Descriptor] {
        redis.run::<()>("FLUSHALL");
        let weir = Replica::new(Some(redis.server()));
        weir.rules_with(USAGE, |defaults| defaults.shard_by = Some(shard_by));
        for (call, expected) in [
            ("team=a +0", "a=0"),
            ("team=a; team=a +4", "a+1 a+5"),
            ("team=a; other=x @0/hour", "a=5"),
            ("team=a +20", "a+25"),
            ("team=a; team=b", "a=25 b=0"),
            ("team=a -1", "a=25"),
            ("team=a -7", "a+18"),
            ("team=a -99", "a+0"),
            ("team=b +3 @1/minute", "b+3"),
            ("team=c +2; team=d +2; team=b +2", "\\overflow+2 \\overflow+4 b+5"),
        ] {
            assert_eq!(tallied(&weir, call).await, expected, "{call}");
        }
    }
}

#[tokio::test]
async fn a_tally_of_the_wrong_type_fails_no_call() {
    let redis = Redis::start();
    let weir = Replica::new(Some(redis.server()));
    weir.rules(USAGE);
    for spoil in
        ["SET w1:{d}tally:usage:totals x", "SET w1:{d}tally:usage:changed x", "HSET w1:{d}tally:usage:totals a junk"]
    {
        redis.run::<()>("FLUSHALL");
        redis.run::<()>(spoil);
        assert_eq!([tallied(&weir, "team=a").await, tallied(&weir, "team=a").await], ["a+1", "a+2"], "{spoil}");
        assert_eq!(redis.run::<u64>("ZCARD w1:{d}tally:usage:changed"), 1);
    }
}

#[test]
fn a_tally_that_cannot_work_is_a_load_error() {
    let limited = |tally: &str| format!("{{key: a, rate_limit: {{unit: day, requests_per_unit: 1}}, tally: {tally}}}");
    for (rules, cause) in [
        ("{key: a, tally: {name: t}}".to_owned(), "needs a limit"),
        (limited("{by: [a]}"), "needs a `name`"),
        (limited("{name: 'x}y'}"), "letters, digits"),
        (limited("{name: t, by: [b]}"), "keys of this rule"),
        (format!("{}, {}", limited("{name: t}"), limited("{name: t, by: [a]}, value: x")), "different `by`"),
    ] {
        let fault = Rules::from_yaml(&limits(&rules)).unwrap_err().to_string();
        assert!(fault.contains(cause), "{fault}");
    }
    let fault = Replica::new(None).limiter.set_rules(Rules::from_yaml(VIEWS).unwrap()).unwrap_err();
    assert_eq!(fault.to_string(), "limits:6:9: tallies need Redis");
}

async fn admin(weir: &Weir, method: &str, path: &str, body: &Value) -> (u16, Value) {
    let reply = http::send(
        weir.admin_port,
        method,
        &format!("/api/tallies/{path}"),
        &[("content-type", b"application/json")],
        &body.to_string(),
    )
    .await;
    (reply.status, serde_json::from_str(&reply.body).unwrap())
}

/// The tally in the reply to one view.
async fn view(weir: &Weir, article: &str, reader: &str) -> Value {
    let call = json!({"domain": "blog", "descriptors": [{"entries": [{"key": "article", "value": article}, {"key": "reader", "value": reader}]}]});
    let reply = http::send(weir.http_port, "POST", "/json", &[], &call.to_string()).await;
    assert_eq!(reply.status, 200);
    serde_json::from_str::<Value>(&reply.body).unwrap()["dynamicMetadata"]["tallies"][0].take()
}

#[tokio::test]
async fn an_acknowledgement_clears_only_totals_that_have_not_moved() {
    let redis = Redis::start();
    let weir = Weir::serve_on(&redis, &VIEWS.replace("by: [article]", "by: [article], max_values: 3"), &[]);
    assert_eq!(
        view(&weir, "a,b", "ann").await,
        json!({"name": "reads", "value": "a\\,b", "counted": true, "total": 1})
    );
    for article in ["", "z", "too many"] {
        view(&weir, article, "ann").await;
    }
    assert_eq!(weir.metric("weir_tally_overflows_total").await, 1.0);
    let get = async |path: &str| admin(&weir, "GET", &format!("{path}&domain=blog&name=reads"), &Value::Null).await.1;
    let once = |value| json!({"value": value, "total": 1});
    assert_eq!(get("changed?limit=1").await, json!({"totals": [once("")], "next": ""}));
    assert_eq!(
        get("changed?after=").await,
        json!({"totals": [once("\\overflow"), once("a\\,b"), once("z")], "next": null})
    );

    let saved = json!({"domain": "blog", "name": "reads", "totals": get("changed?").await["totals"]});
    view(&weir, "z", "bob").await;
    assert_eq!(admin(&weir, "POST", "acknowledge", &saved).await.1, json!({"cleared": 3}));
    assert_eq!(get("changed?").await["totals"], json!([{"value": "z", "total": 2}]));

    admin(&weir, "PUT", "total", &json!({"domain": "blog", "name": "reads", "value": "z", "total": 40})).await;
    assert_eq!(
        (view(&weir, "z", "eve").await["total"].take(), get("total?value=z").await["total"].take()),
        (json!(41), json!(41))
    );
    assert_eq!(
        admin(&weir, "DELETE", "total?domain=blog&name=reads&value=z", &Value::Null).await.1,
        json!({"deleted": true})
    );
    assert_eq!(
        (get("changed?").await["totals"].take(), view(&weir, "new", "ann").await["value"].take()),
        (json!([]), json!("new"))
    );
    assert_eq!(admin(&weir, "GET", "changed?domain=blog&name=raeds", &Value::Null).await.0, 404);
}

fn job(weir: &Weir, database: &Path, arguments: &[&str]) -> Process {
    let mut command = Command::new(tool("python3"));
    command
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tally/to_sqlite.py"))
        .args(["blog", "reads"])
        .arg(database)
        .args(arguments);
    command.env("WEIR_ADMIN_URL", format!("http://127.0.0.1:{}", weir.admin_port)).env("no_proxy", "127.0.0.1");
    Process::start(command, tempfile::tempdir().unwrap())
}

#[tokio::test]
async fn sqlite_ends_equal_to_the_hits_that_counted_though_the_job_is_killed() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let replicas = [(); 2].map(|()| Weir::serve_on(&redis, VIEWS, &[]));
    let database = folder.path().join("totals.db");
    let mut draining = job(&replicas[0], &database, &["--every", "0", "--page-size", "3"]);

    let (mut counted, mut views) = (BTreeMap::<String, u64>::new(), 0);
    for wave in 0..3 {
        let viewer = async |number: usize| {
            let mut tallies = Vec::new();
            for step in 0..25 {
                // Two viewers, one on each replica, are the same reader.
                tallies.push(
                    view(
                        &replicas[number % 2],
                        &format!("{}", (step * 7 + number / 2) % 40),
                        &format!("{wave}-{}", number / 2),
                    )
                    .await,
                );
            }
            tallies
        };
        let acknowledged = redis.calls_of("zrem");
        let kill_midway = async {
            eventually("the job is at work", async || redis.calls_of("zrem") > acknowledged).await;
            draining.restart();
        };
        for tally in tokio::join!(join_all((0..16).map(viewer)), kill_midway).0.into_iter().flatten() {
            *counted.entry(tally["value"].as_str().unwrap().to_owned()).or_default() +=
                u64::from(tally["counted"] == true);
            views += 1;
        }
    }
    draining.kill();
    assert!(job(&replicas[1], &database, &[]).exit().await.success());

    let dump = "import json, sqlite3, sys; print(json.dumps(dict(sqlite3.connect(sys.argv[1]).execute('SELECT * FROM totals'))))";
    let saved = Command::new(tool("python3")).args(["-c", dump]).arg(&database).output().unwrap().stdout;
    assert_eq!(serde_json::from_slice::<BTreeMap<String, u64>>(&saved).unwrap(), counted);
    assert!((views / 2..views).contains(&counted.values().sum::<u64>()));
    assert_eq!(redis.run::<u64>("ZCARD w1:{blog}tally:reads:changed"), 0);
}
