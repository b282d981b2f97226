//! The commands that call a server.

use jiff::Timestamp;
use serde_json::json;

use super::{remote, run, stdout_json};
use crate::admin::{two_per_user, with_a_tally};
use crate::support::process::free_port;
use crate::support::weir::Weir;

#[test]
fn a_refused_customer_is_found_and_unblocked() {
    let weir = Weir::serve(&two_per_user(), &[]);
    remote(&weir, "ask d user=a --cost 0").assert(0, &["Admitted."]);
    remote(&weir, "ask d user=a usr=a --cost 2").assert(0, &["Admitted.", "Did you mean `user`?"]);
    remote(&weir, "ask d user=a").assert(1, &["Refused. Try again in", "over"]);
    remote(&weir, "top").assert(0, &["Most refused:\nCOUNT  DOMAIN  DESCRIPTOR\n1      d       user=a\n", "usr=a"]);
    assert_eq!(stdout_json(&remote(&weir, "top -n 1 --json"))["unmatched"][0]["descriptor"], "usr=a");

    remote(&weir, "counter get d user=a").assert(0, &["2 per 10 years in UTC  2     0"]);
    remote(&weir, "counter reset d user=a").assert(0, &["Reset 1 counter."]);
    remote(&weir, "counter reset d user=a").assert(0, &["No counter was in use."]);
    assert_eq!(stdout_json(&remote(&weir, "counter --json get d user=a"))["counters"][0]["remaining"], 2);

    remote(&weir, "exception set d user=a --limit 5/10years").assert(0, &["Limited to 5 per", "until it restarts"]);
    assert_eq!(stdout_json(&remote(&weir, "ask d user=a --cost 4 --json"))["statuses"][0]["remaining"], 1);
    assert_eq!(stdout_json(&remote(&weir, "ask d user=a --cost 2 --refund --json"))["statuses"][0]["remaining"], 3);
    remote(&weir, "ask d user=b --override 0/day").assert(1, &["0 per day"]);
}

#[test]
fn a_subject_that_nothing_counts_is_a_no() {
    let weir = Weir::serve(&two_per_user(), &[]);
    for verb in ["get", "reset"] {
        remote(&weir, &format!("counter {verb} d usr=a")).assert(1, &["Did you mean `user`?"]);
        remote(&weir, &format!("counter {verb} other user=a")).assert(1, &["no domain `other`"]);
    }
    let ran = remote(&weir, "exception remove d user=a --json");
    assert_eq!((ran.code, stdout_json(&ran)), (1, json!({"error": "this subject has no exception"})));
}

#[test]
fn exceptions_are_set_listed_and_removed() {
    let weir = Weir::serve(&two_per_user(), &[]);
    remote(&weir, "exception list").assert(0, &["0 exceptions."]);
    let before = Timestamp::now();
    for arguments in [
        "user=a --limit 100/minute --limit 500/10minutes --for 1h --note import",
        "user=b --block --until 2999-01-01T01:00:00+01:00",
        "user=c --exempt --until 2999-01-02",
    ] {
        remote(&weir, &format!("exception set d {arguments}")).assert(0, &["Set the exception"]);
    }
    let texts =
        ["100/minute and 500/10minutes", "import", "2999-01-01T00:00:00Z", "2999-01-02T00:00:00Z", "3 exceptions."];
    remote(&weir, "exception list").assert(0, &texts);
    let found = stdout_json(&remote(&weir, "exception list --search import --json"));
    let expiry: Timestamp = found["exceptions"][0]["expires_at"].as_str().unwrap().parse().unwrap();
    assert!(found["total"] == 1 && (3_600..3_700).contains(&(expiry.as_second() - before.as_second())), "{found}");

    remote(&weir, "ask d user=b").assert(1, &["An exception blocks"]);
    remote(&weir, "exception remove d user=b").assert(0, &["Removed", "Limited to 2"]);
    remote(&weir, "ask d user=b").assert(0, &[]);
    remote(&weir, "exception set d user=b --block --until 2001-01-01").assert(2, &["already passed"]);
}

#[test]
fn values_and_notes_cannot_drive_the_terminal() {
    let weir = Weir::serve(&two_per_user(), &[]);
    let (value, note) =
        ("user=\u{1b}[2J\u{9b}\r\n\u{202e}\\xff&=+", "\u{1b}]0;x\u{7}\u{7f}\u{9b}\nforged\u{202e}\u{e0041}");
    for arguments in [
        format!("exception set d {value} --block --note {note}"),
        format!("ask d {value} {note}=a"),
        format!("counter get d {value}"),
        format!("counter get {note} {value}"),
        "top".into(),
        "exception list".into(),
    ] {
        for format in ["", " --json"] {
            let ran = remote(&weir, &format!("{arguments}{format}"));
            let printed = format!("{}{}", ran.stdout, ran.stderr);
            assert!(ran.code < 2 && !printed.contains("\nforged"), "{ran:?}");
            assert!(printed.chars().all(|letter| matches!(letter, ' '..='~' | '\n')), "{ran:?}");
        }
    }
    assert_eq!(stdout_json(&remote(&weir, "exception list --json"))["exceptions"][0]["note"], note);
    // What is printed names the same subject.
    let top = stdout_json(&remote(&weir, "top --json"));
    remote(&weir, &format!("exception remove d {}", top["refused"][0]["descriptor"].as_str().unwrap())).assert(0, &[]);
}

#[test]
fn the_token_comes_from_a_flag_or_variable_and_goes_through_no_proxy() {
    let weir = Weir::serve(&two_per_user(), &[("WEIR_ADMIN_TOKEN", "s3cret")]);
    remote(&weir, "top").assert(3, &["set WEIR_ADMIN_TOKEN"]);
    remote(&weir, "top --token wrong").assert(3, &["refused the token"]);
    remote(&weir, "exception list --token s3cret").assert(0, &[]);
    let proxy = format!("http://127.0.0.1:{}", free_port());
    let env =
        [("WEIR_ADMIN_TOKEN", "s3cret"), ("http_proxy", &proxy), ("ALL_PROXY", &proxy), ("SSL_CERT_FILE", "absent")];
    run(&format!("counter get d user=a --admin 127.0.0.1:{}", weir.admin_port), &[], &env).assert(0, &[]);
}

#[test]
fn the_wrong_port_or_none_is_a_failure() {
    let weir = Weir::serve(&two_per_user(), &[]);
    run(&format!("top --admin 127.0.0.1:{}", weir.http_port), &[], &[]).assert(3, &["not as Weir's admin port"]);
    let ran = run(&format!("ask d user=a --admin http://ann:s3cret@127.0.0.1:{}", free_port()), &[], &[]);
    ran.assert(3, &["cannot reach http://127.0.0.1:", "refused"]);
    assert!(ran.stdout.is_empty() && !ran.stderr.contains("s3cret"));
}

#[test]
fn a_tally_is_read_set_and_drained() {
    let (_redis, weir) = with_a_tally(&[]);
    let total = |value: &str| remote(&weir, &format!("tally get d t {value}")).stdout;
    remote(&weir, "ask d user=a user=b").assert(0, &["Admitted."]);
    remote(&weir, "tally set d t b 40").assert(0, &["40"]);
    assert_eq!([total("a"), total("b"), total("c")], ["1\n", "40\n", "0\n"]);
    remote(&weir, "tally changed d t -n 1").assert(0, &["a      1", "--after"]);
    remote(&weir, "tally acknowledge d t a 1 b").assert(2, &["\"b\" must be followed by its total"]);
    remote(&weir, "tally acknowledge d t a 1 b 39").assert(0, &["Cleared 1 of 2 marks."]);
    let changed = stdout_json(&remote(&weir, "tally changed d t --json"));
    assert_eq!(changed, json!({"totals": [{"value": "b", "total": 40}], "next": null}));
    remote(&weir, "tally delete d t b").assert(0, &["Deleted."]);
    remote(&weir, "tally delete d t b").assert(1, &["no such total"]);
    remote(&weir, "tally get d other a").assert(1, &["has no tally"]);
}
