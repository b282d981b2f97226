//! Limits files, as people save them and as they get them wrong.

use std::fs;
use std::process::Command;

use weir::{Algorithm, Defaults, Rules};

use crate::support::calls::{limits, user_rule};
use crate::support::replica::Replica;
use crate::support::weir::{BINARY, Weir};

const CLEAN: &str = "domain: d\ndescriptors:\n  - key: user\n    shadow_mode: false\n    rate_limit:\n      unit: year\n      requests_per_unit: 1000000\n";

async fn call_under(text: &str, call: &str) -> String {
    let weir = Replica::new(None);
    weir.limiter.set_rules(Rules::from_yaml(text).unwrap_or_else(|error| panic!("{error}\n{text}"))).unwrap();
    weir.call(call).await
}

fn fault(text: &str) -> String {
    Rules::from_yaml(text).unwrap_err().to_string()
}

#[tokio::test]
async fn files_as_people_save_them_read_like_a_clean_one() {
    for text in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace("1000000", "\"1000000\"").replace("false", "'false'"),
        CLEAN.replace("1000000", "1e+06"),
        CLEAN.replace("1000000", "1_000_000").replace("year", "YEAR"),
        format!("---\n# nothing\n---\ndomain: other\n---\nname: x\n{CLEAN}    value:\n    descriptors:\n---\n"),
        // envoyproxy/ratelimit ignores its own keys out of place, and keeps the last of a repeated one.
        format!("{CLEAN}      shadow_mode: true\n    unit: second\n"),
        CLEAN.replace("unit: year", "requests_per_unit: 5\n      unit: year"),
    ] {
        assert_eq!(call_under(&text, "user=a").await, "ok 999999", "{text}");
    }
}

#[tokio::test]
async fn unquoted_scalars_are_their_literal_text() {
    for value in ["007", "1.10", "true", "0x1F", "1e3", "no"] {
        let text = limits(&format!("{{key: 1, value: {value}, rate_limit: {{unit: hour, requests_per_unit: 3}}}}"));
        assert_eq!(call_under(&text, &format!("1={value}")).await, "ok 2");
    }
}

#[tokio::test]
async fn anchors_and_merge_keys_work_however_often_they_are_used() {
    let rule = |n| format!("  - {{key: k{n}, rate_limit: {{<<: *shared, requests_per_unit: {n}}}}}\n");
    let text = CLEAN.replace("rate_limit:", "rate_limit: &shared") + &(1..=500).map(rule).collect::<String>();
    assert_eq!(call_under(&text, "k500=a").await, "ok 499");
}

#[tokio::test]
async fn a_cidr_with_its_list_left_out_matches_nothing() {
    for (selector, expected) in
        [("cidr: ", "ok -"), ("cidr: []", "ok -"), ("cidr: null, value: 8.8.8.8", "ok unlimited")]
    {
        let text = limits(&format!("{{key: ip, {selector}, rate_limit: {{unlimited: true}}}}"));
        assert_eq!(call_under(&text, "ip=8.8.8.8").await, expected, "{selector}");
    }
}

#[test]
fn a_fault_names_its_line_column_and_cause() {
    for (old, new, expected) in [
        ("rate_limit:", "rate_limt:", "limits:5:5: unknown key \"rate_limt\"; did you mean `rate_limit`?"),
        ("year", "yaer", "limits:6:13: unknown unit \"yaer\"; did you mean `year`?"),
        ("1000000", "1.000", "limits:7:26: expected a whole number of 0 or more, not \"1.000\""),
        ("1000000", "-1", "limits:7:26: expected a whole number of 0 or more, not \"-1\""),
        ("false", "maybe", "limits:4:18: expected `true` or `false`"),
        ("domain: d", "domain: ''", "limits:1:9: a limits file needs a `domain` that is not empty"),
        ("key: user", "value: x", "limits:3:5: a descriptor needs a `key` that is not empty"),
        ("  - key: user", "    key: user", "limits:3:5: expected a list, whose items each start with `-`"),
        ("key: user", "key: *user", "limits:3:10: this alias has no anchor; a value that starts with `*` needs quotes"),
        ("descriptors:\n", "descriptors:\n  - {}\n", "limits:3:5: a descriptor needs a `key` that is not empty"),
    ] {
        assert_eq!(fault(&CLEAN.replace(old, new)), expected);
    }
    assert_eq!(
        fault(&CLEAN.replace("year", "x").replace("1000000", "y")).lines().count(),
        2,
        "every fault is reported"
    );
}

#[test]
fn contradictions_are_refused() {
    let hourly = |more: &str| user_rule(&format!("unit: hour, requests_per_unit: 5, {more}"));
    for (rules, expected) in [
        ("{key: a, value: b}, {key: a, value: b}".into(), "duplicate descriptor"),
        ("{key: a}, {key: a, value: ''}".into(), "duplicate descriptor"),
        (
            "{key: a, cidr: 10.0.0.0/8}, {key: a, cidr: [10.1.1.1/8]}".into(),
            "already has key \"a\" with cidr 10.0.0.0/8",
        ),
        ("{key: a, cidr: [10.0.0.0/33]}".into(), "expected an address range"),
        ("{key: a, cidr: 10}".into(), "expected an address range"),
        ("{key: a, cidr: 10.0.0.0/8, value: b}".into(), "either `value` or `cidr`"),
        ("{key: a, group_by_prefix: {v4: 33}}".into(), "at most 32"),
        ("{key: a, value: b, share_threshold: true}".into(), "`share_threshold` needs"),
        ("{key: a, on_store_failure: alow}".into(), "did you mean `allow`?"),
        (
            "{key: a, rate_limits: [{unit: hour}, {unit: minute, unit_multiplier: 60}]}".into(),
            "same algorithm and window",
        ),
        ("{key: a, rate_limit: {unit: day}, rate_limits: [{unit: hour}]}".into(), "not both"),
        (user_rule("requests_per_unit: 5"), "needs a `unit`"),
        (user_rule("unit: day, timezone: Asia/Shangai"), "`Asia/Shanghai`"),
        (user_rule("unit: day, requests_per_unit: 100001, algorithm: sliding_log"), "use `sliding_window`"),
        (hourly("unlimited: true"), "takes no `unit`"),
        (hourly("unit_multiplier: 0"), "at least 1"),
        (hourly("unit_multiplier: 99999999999"), "at most 10 years"),
        (hourly("name: x, replaces: [{name: x}]"), "replaces itself"),
        (hourly("replaces: [{}]"), "needs a `name`"),
        (hourly("name: \"a\\nb\""), "control characters"),
        (hourly("algorithm: token-bucket"), "did you mean `token_bucket`?"),
        (hourly("algorithm: leaky_bucket"), "needs `max_delay`"),
        (hourly("algorithm: leaky_bucket, max_delay: 10"), "expected a duration"),
        (hourly("burst: 5"), "needs `algorithm: token_bucket`"),
        (hourly("timezone: UTC"), "applies only to"),
    ] {
        let fault = fault(&limits(&rules));
        assert!(fault.starts_with("limits:1:") && fault.contains(expected), "{rules}: {fault}");
    }
    assert!(fault("domain: d\nshard_by: user\n").starts_with("limits:2:11: `shard_by`"));
    assert!(fault("domain:\u{a0}d\n").contains("limits:1:8: this is a no-break space"));
    assert_eq!(fault("# nothing\n"), "limits: the file is empty");
}

#[tokio::test]
async fn one_domain_in_two_documents_needs_merging() {
    let text = format!("{CLEAN}---\n{}", CLEAN.replace("user", "team"));
    assert!(fault(&text).starts_with("limits:9:9: duplicate domain \"d\""));
    let (weir, mut defaults) = (Replica::new(None), Defaults::default());
    (defaults.merge_domains, defaults.algorithm) = (true, Algorithm::TokenBucket);
    weir.limiter.set_rules(Rules::from_yaml_with(&text, &defaults).unwrap()).unwrap();
    assert_eq!(weir.call("user=a +1000000; team=a").await, "ok 0 999999");
    weir.advance(32_000);
    assert_eq!(weir.call("user=a").await, "ok 0", "the default algorithm refills");
}

#[test]
fn runaway_nesting_and_aliases_are_refused() {
    let nested = limits(&("{key: a, descriptors: [".repeat(5_000) + &"]}".repeat(5_000)));
    let level = |n: usize| format!("  - &r{n} {{key: k{n}, descriptors: [{}]}}\n", format!("*r{},", n - 1).repeat(9));
    let bomb = "domain: d\ndescriptors:\n  - &r0 {key: k}\n".to_owned() + &(1..12).map(level).collect::<String>();
    let indented = (0..150).map(|depth| format!("{0}descriptors:\n{0}- key: a\n", "  ".repeat(depth))).collect();
    assert_eq!(
        fault(&format!("# {}\n{bomb}", "x".repeat(2 << 20))),
        "limits:10:65: the file's aliases expand to too much"
    );
    for text in [nested, indented, bomb] {
        let fault = fault(&text);
        assert!(fault.starts_with("limits:") && fault.contains("too"), "{fault}");
    }
}

#[test]
fn a_broken_file_stops_the_start() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a.yaml"), CLEAN.replace("year", "yaer")).unwrap();
    fs::write(folder.path().join("b.yaml"), b"domain: e\n# caf\xe9\n").unwrap();
    for (path, expected) in
        [(".", &["a.yaml:6:13: unknown unit", "b.yaml:2:6: this is not UTF-8"][..]), ("nowhere", &["nowhere: "])]
    {
        let output = Command::new(BINARY).env_clear().args(["serve", path]).current_dir(&folder).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && expected.iter().all(|part| message.contains(part)), "{message}");
    }
}

#[tokio::test]
async fn under_the_name_ratelimit_files_come_from_the_runtime_variables() {
    let env = [
        ("RUNTIME_ROOT", "data"),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("BACKEND_TYPE", "Memory"),
        ("SHADOW_MODE", ""),
    ];
    for path in ["data/ratelimit/config/deep/limits.txt", "data/ratelimit/config.yaml"] {
        let weir = Weir::as_ratelimit(
            &[(path, CLEAN), ("data/ratelimit/notes", "{")],
            &["/bin/ratelimit", "--other=1", "--workers", "1"],
            &env,
        );
        assert_eq!(weir.client().await.call("user=a").await.statuses[0].limit_remaining, 999_999);
        assert!(weir.process.log().contains(r#"ignoring the arguments ["<hidden>", "--other"]"#));
    }
}
