//! What an exception does on one replica.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{admitted, api, exception, raise, refusal, subject, two_per_user};
use crate::support::calls::limits;
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const SET: &str = "PUT /api/exceptions";

fn on_both_stores(redis: &Redis) -> [Weir; 2] {
    [Weir::serve(&two_per_user(), &[]), Weir::serve_on(redis, &two_per_user(), &[])]
}

#[tokio::test]
async fn it_raises_lowers_blocks_or_exempts_one_subject_and_keeps_the_count() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis) {
        assert_eq!(admitted(&weir, "user=a", 3).await, 2);
        assert_eq!(api(&weir, SET, raise("user=a", 5)).await["summary"], "Limited to 5 per 10 years in UTC.");
        assert_eq!(admitted(&weir, "user=a", 5).await, 3);
        api(&weir, SET, exception("user=a", "exempt")).await;
        assert_eq!(admitted(&weir, "user=a", 9).await, 9);
        api(&weir, SET, raise("user=a", 6)).await;
        assert_eq!(admitted(&weir, "user=a", 3).await, 1);

        api(&weir, SET, raise("user=b", 1)).await;
        assert_eq!(admitted(&weir, "user=b", 3).await, 1);
        api(&weir, SET, exception("user=c", "block")).await;
        assert_eq!(admitted(&weir, "user=c", 1).await + admitted(&weir, "user=other; user=c +3", 1).await, 0);
        assert_eq!(api(&weir, "DELETE /api/exceptions", subject("user=c")).await["exception"]["action"], "block");
        assert_eq!(admitted(&weir, "user=c", 3).await + admitted(&weir, "user=other", 3).await, 4);
        assert_eq!(refusal(&weir, "DELETE /api/exceptions", subject("user=c")).await.0, 404);
    }
}

#[tokio::test]
async fn it_beats_the_override_which_beats_the_rule() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis) {
        api(&weir, SET, raise("user=raised", 6)).await;
        api(&weir, SET, exception("user=blocked", "block")).await;
        api(&weir, SET, exception("user=exempt", "exempt")).await;
        for (user, expected) in [("usual", 4), ("raised", 6), ("blocked", 0), ("exempt", 8)] {
            let limit = json!({"requests_per_unit": 4, "unit": "YEAR"});
            let call =
                json!({"domain": "d", "descriptors": [{"entries": [{"key": "user", "value": user}], "limit": limit}]});
            let mut admitted = 0;
            for _ in 0..8 {
                let reply = crate::support::http::send(weir.http_port, "POST", "/json", &[], &call.to_string()).await;
                admitted += usize::from(reply.status == 200);
            }
            assert_eq!(admitted, expected, "{user}");
        }
    }
}

#[tokio::test]
async fn a_block_holds_whatever_the_rule_says() {
    let limit = "rate_limit: {requests_per_unit: 9, unit: day}";
    let rules = format!(
        "{{key: shadow, shadow_mode: true, {limit}}}, {{key: quota, quota_mode: true, {limit}}}, {{key: free, rate_limit: {{unlimited: true}}}}"
    );
    let weir = Weir::serve(&limits(&rules), &[]);
    for descriptor in ["shadow=a", "quota=a", "free=a", "no_rule=a"] {
        api(&weir, SET, exception(descriptor, "block")).await;
        assert_eq!(admitted(&weir, &format!("{descriptor}; quota=b"), 1).await, 0, "{descriptor}");
    }
}

#[tokio::test]
async fn it_expires() {
    let redis = Redis::start();
    for weir in on_both_stores(&redis) {
        let (mut block, expiry) = (exception("user=a", "block"), Timestamp::now() + Duration::from_secs(2));
        block["expires_at"] = json!(expiry);
        api(&weir, SET, block).await;
        eventually("the block ends", async || admitted(&weir, "user=a", 1).await == 1).await;
        assert!(Timestamp::now().as_millisecond() >= expiry.as_millisecond());
        assert_eq!(api(&weir, "GET /api/exceptions", json!({})).await["total"], 0);
    }
}

#[tokio::test]
async fn each_change_is_logged_on_one_line_even_at_the_level_warn() {
    let weir = Weir::serve(&two_per_user(), &[("LOG_LEVEL", "warn")]);
    let mut block = exception("user=a\nb", "block");
    block["note"] = json!("ticket\n\u{1b}[2J7");
    api(&weir, SET, block).await;
    api(&weir, "DELETE /api/exceptions", subject("user=a\\x0ab")).await;
    weir.process.until_logged("removed the exception").await;
    let log = weir.process.log();
    let [set, removed] = log.lines().collect::<Vec<_>>()[..] else { panic!("{log}") };
    assert!(set.contains("set an exception") && set.contains("block") && set.contains("ticket"), "{set}");
    assert!(removed.contains("removed the exception of d [user=a\\x0ab]") && !log.contains('\u{1b}'), "{log}");
}

#[tokio::test]
async fn on_the_embedded_store_it_lasts_until_a_restart_and_the_answer_says_so() {
    let redis = Redis::start();
    let [mut embedded, shared] = on_both_stores(&redis);
    assert_eq!(api(&shared, SET, exception("user=a", "block")).await["notices"], json!([]));
    let answer = api(&embedded, SET, exception("user=a", "block")).await;
    assert!(answer["notices"][0].as_str().unwrap().contains("until it restarts"), "{answer}");
    embedded.process.restart();
    embedded.process.wait_for_port(embedded.http_port);
    assert_eq!(admitted(&embedded, "user=a", 1).await, 1);
}

#[tokio::test]
async fn the_answer_points_out_what_may_be_a_slip() {
    let rules = "{key: user, rate_limit: {requests_per_unit: 10, unit: hour, algorithm: token_bucket, burst: 30}}, \
        {key: path, value: '/a*', share_threshold: true, rate_limit: {requests_per_unit: 1, unit: hour}}";
    let weir = Weir::serve(&limits(rules), &[]);
    for (descriptor, unit, text) in [
        ("user=a", "hour", "Limited to 20 per hour, token_bucket, burst 60."),
        ("user=a", "day", "This adds a limit"),
        ("usr=a", "hour", "No rule limits this subject"),
        ("path=/ab", "hour", "shares its counter"),
    ] {
        let mut limit = exception(descriptor, "limit");
        limit["limits"] = json!([{"requests_per_unit": 20, "unit": unit}]);
        let answer = api(&weir, SET, limit).await.to_string();
        assert!(answer.contains(text), "{answer}");
    }
}

#[tokio::test]
async fn a_bad_one_is_refused_with_its_cause() {
    let weir = Weir::serve(&two_per_user(), &[]);
    let hourly = |more: Value| {
        let mut limit = json!({"requests_per_unit": 1, "unit": "hour"});
        limit.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        limit
    };
    for (field, value, status, cause) in [
        ("domain", json!("other"), 404, "no domain `other`"),
        ("descriptor", json!("user"), 400, "expected a descriptor"),
        ("action", json!("block"), 400, "the others take none"),
        ("limits", json!([]), 400, "needs `limits`"),
        ("limits", json!([hourly(json!({"unit_multiplier": 0}))]), 400, "from 1 second"),
        ("limits", json!([hourly(json!({"algorithm": "sliding_log"}))]), 400, "no limit with that algorithm"),
        (
            "limits",
            json!([hourly(json!({})), hourly(json!({"unit": "minute", "unit_multiplier": 60}))]),
            400,
            "same window",
        ),
        ("expires_at", json!("2001-01-01T00:00:00Z"), 400, "already passed"),
        ("note", json!("x".repeat(5_000)), 400, "4096 bytes"),
        ("expires", json!("1h"), 400, "unknown field"),
    ] {
        let mut bad = raise("user=a", 5);
        bad[field] = value;
        let found = refusal(&weir, SET, bad).await;
        assert!(found.0 == status && found.1.contains(cause), "{field}: {found:?}");
    }
    assert_eq!(api(&weir, "GET /api/exceptions", json!({})).await["total"], 0);
}

#[tokio::test]
async fn a_range_that_would_have_no_effect_is_not_just_confirmed() {
    let rule = "{key: ip, group_by_prefix: {v4: 24, v6: 64}, rate_limit: {requests_per_unit: 9, unit: hour}}";
    let weir = Weir::serve(&limits(rule), &[]);
    for (written, usual) in [("2001:DB8:0::/64", "2001:db8::/64"), ("10.0.5.7/24", "10.0.5.0/24")] {
        let (status, message) = refusal(&weir, SET, exception(&format!("ip={written}"), "block")).await;
        assert!(status == 400 && message.contains(usual), "{message}");
    }
    for (written, notice) in [("10.5.0.0/16", "does not apply to its addresses"), ("::ffff:10.0.0.1", "ip=10.0.0.1")] {
        let answer = api(&weir, SET, exception(&format!("ip={written}"), "block")).await;
        assert!(answer.to_string().contains(notice), "{answer}");
    }
}
