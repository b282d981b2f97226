//! `weir check` on limits files alone.

use serde_json::json;

use super::{assert_warnings, run, stdout_json};

const LIMIT: &str = "rate_limit: {requests_per_unit: 1, unit: day}";

/// Each rule is on a line of its own, from line 3. `LIMIT` stands for any limit.
pub fn file(rules: &[&str]) -> String {
    let lines: String = rules.iter().map(|rule| format!("  - {{{}}}\n", rule.replace("LIMIT", LIMIT))).collect();
    format!("domain: d\ndescriptors:\n{lines}")
}

#[track_caller]
fn assert_lints(rules: &[&str], expected: &[(&str, &str)]) {
    assert_warnings(&run("check l --json", &[("l", &file(rules))], &[]), expected);
}

#[test]
fn every_fault_of_every_file_is_shown_with_its_line() {
    let many = file(&["key: a, rate_limt: {}"; 25]).replace("domain: d", "domain: many");
    let files = [
        (
            "all/a.yaml",
            "domain: a\ndescriptors:\n  - key: é\n    rate_limit: {name: é, unit: minuet, requests_per_unit: 1}\n",
        ),
        ("all/b.yaml", "domain: b\ndescriptors: [\n"),
        ("all/c.yaml", &file(&["key: a, rate_limit: {unit: day}"])),
        ("all/deep/many.yaml", &many),
        ("all/.hidden", "{"),
    ];
    let ran = run("check all", &files, &[]);
    let snippet = "\
 --> all/a.yaml:4:33
  |
4 |     rate_limit: {name: é, unit: minuet, requests_per_unit: 1}
  |                                 ^^^^^^
";
    ran.assert(
        1,
        &[
            "did you mean `minute`?",
            snippet,
            "all/b.yaml:",
            "many.yaml:27:",
            "no `requests_per_unit`",
            "4 limits files",
        ],
    );
    let checked = stdout_json(&run("check all --json", &files, &[]));
    let first = &checked["faults"][0];
    assert_eq!(
        json!([checked["ok"], first["file"], first["line"], first["column"]]),
        json!([false, "all/a.yaml", 4, 33])
    );
}

#[test]
fn warnings_fail_only_under_strict() {
    let (clean, odd) = (file(&["key: a, LIMIT"]), file(&["key: a"]));
    run("check l --strict", &[("l", &clean)], &[]).assert(0, &["0 faults, 0 warnings"]);
    run("check l", &[("l", &odd)], &[]).assert(0, &["warning: the rule `a` has no limit", "3 |   - {key: a}"]);
    run("check l --strict", &[("l", &odd)], &[]).assert(1, &["1 warning."]);
}

#[test]
fn nothing_to_check_is_a_fault() {
    run("check absent", &[], &[]).assert(1, &["absent", "No such file"]);
    run("check .", &[], &[]).assert(1, &["no limits files"]);
}

#[test]
fn it_has_the_same_defaults_as_serve() {
    let rule = file(&["key: a, rate_limit: {requests_per_unit: 1, unit: day, burst: 5}"]);
    run("check l", &[("l", &rule)], &[]).assert(1, &["`burst` needs"]);
    run("check l", &[("l", &rule)], &[("WEIR_ALGORITHM", "token_bucket"), ("WEIR_TIMEZONE", "")]).assert(0, &[]);
    let (first, second) = (file(&["key: a, LIMIT"]), file(&["key: b, LIMIT"]));
    run("check .", &[("a", &first), ("b", &second)], &[]).assert(1, &["duplicate domain"]);
    run("check . --merge-domain-config", &[("a", &first), ("b", &second)], &[]).assert(0, &[]);
}

#[test]
fn rules_that_can_never_match_are_found() {
    assert_lints(
        &[
            "key: path, value: '/api/*', LIMIT",
            "key: path, value: '/api/*/items', LIMIT",
            "key: user, LIMIT",
            "key: user, value: '*', LIMIT",
            "key: ip, cidr: 10.0.0.0/8, LIMIT",
            "key: ip, cidr: [10.0.0.0/9, 10.128.0.0/10, 10.192.0.0/10], LIMIT",
            "key: remote_address, value: 10.0.0.0/8, LIMIT",
            "key: 'x-*', LIMIT",
            "key: 'x-a*', LIMIT",
            "key: x-b, LIMIT",
            "key: n, descriptors: [{key: a, value: 'a*', LIMIT}, {key: a, value: 'a**', LIMIT}]",
        ],
        &[
            ("l:4", "`path=/api/*/items` can never match: `path=/api/*` on line 3"),
            ("l:5", "`user` can never match: `user=*` on line 6"),
            ("l:7", "longer ranges"),
            ("l:9", "write `cidr: 10.0.0.0/8`"),
            ("l:11", "`x-*` on line 10"),
            ("l:12", "`x-*` on line 10"),
            ("l:13", "`a=a**` can never match"),
        ],
    );
}

#[test]
fn rules_that_can_match_draw_no_warning() {
    assert_lints(
        &[
            "key: path, value: '/api/*/items', LIMIT",
            "key: path, value: '/api/*', LIMIT",
            "key: path, value: '/api*', LIMIT",
            "key: path, value: /api/exact, LIMIT",
            "key: path, value: /odata/$metadata, LIMIT",
            "key: path, LIMIT",
            "key: other, value: '/api/*', LIMIT",
            "key: ip, cidr: 10.0.0.0/8, LIMIT",
            "key: ip, cidr: [10.0.0.0/9, 10.192.0.0/10], rate_limit: {unlimited: true}",
            "key: masked_remote_address, value: 10.0.0.0/8, LIMIT",
        ],
        &[],
    );
}

#[test]
fn other_likely_mistakes_are_found() {
    assert_lints(
        &[
            "key: a, rate_limit: {name: general, requests_per_unit: 1, unit: day}",
            "key: b, rate_limit: {replaces: [{name: general}, {name: generl}], unlimited: true}",
            "key: c, value: $OFFICE_IP, LIMIT",
            "key: '${key}', LIMIT",
            "key: e, value: '{{ .Values.tenant }}', LIMIT",
            "key: f, value: '^/api/.*', LIMIT",
            "key: g, unit: day, LIMIT",
        ],
        &[
            ("l:4", "`replaces` names `generl`, but no limit in this domain has that name. Did you mean `general`?"),
            ("l:5", "`$OFFICE_IP` looks like a variable"),
            ("l:6", "`${key}`"),
            ("l:7", "`{{ .Values.tenant }}`"),
            ("l:8", "not a regular expression"),
            ("l:9", "`unit` has no effect here"),
        ],
    );
}

#[test]
fn a_file_cannot_drive_the_terminal() {
    let rule = file(&["key: \"a\\e[2J\u{9b}\u{202e}\""]);
    for arguments in ["check .", "check . --json"] {
        let ran = run(arguments, &[("l\u{1b}[2J", &rule)], &[]);
        assert!(ran.stdout.contains("[2J") && !ran.stdout.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{ran:?}");
    }
}
