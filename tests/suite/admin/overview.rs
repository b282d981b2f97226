//! The rules, their faults, and the lists of subjects.

use std::fs;

use serde_json::{Value, json};

use super::{admitted, api, subject, two_per_user};
use crate::support::process::eventually;
use crate::support::weir::Weir;

const LIMITS: &str = "\
domain: d
descriptors:
  - key: plan
    value: free
    descriptors:
      - key: user
        rate_limit: {requests_per_unit: 1, unit: year}
";

fn counts(list: &Value) -> Vec<(&str, u64)> {
    let list = list.as_array().unwrap().iter();
    list.map(|found| (found["descriptor"].as_str().unwrap(), found["count"].as_u64().unwrap())).collect()
}

#[tokio::test]
async fn the_rules_come_with_their_source_and_counts() {
    let weir = Weir::serve(LIMITS, &[]);
    admitted(&weir, "plan=free,user=a", 3).await;
    let page = api(&weir, "GET /api/rules", json!({"offset": 1})).await;
    let rule = &page["rules"][0];
    assert_eq!(
        json!([page["total"], rule["path"], rule["source"], rule["line"], rule["limits"][0]["text"]]),
        json!([2, ["plan=free", "user"], "limits.yaml", 6, "1 per year in UTC"])
    );
    assert_eq!(rule["decisions"].as_object().unwrap().values().filter_map(Value::as_u64).sum::<u64>(), 3);
    assert_eq!(api(&weir, "GET /api/rules", json!({"search": "free,user"})).await["total"], 1);
    let status = api(&weir, "GET /api/status", json!({})).await;
    assert_eq!(
        json!([status["calls"]["admitted"], status["calls"]["refused"], status["store"]]),
        json!([1, 2, "embedded"])
    );
}

#[tokio::test]
async fn a_load_error_shows_beside_the_rules_that_stay_in_force() {
    let weir = Weir::serve(LIMITS, &[]);
    fs::write(weir.process.folder.path().join("limits.yaml"), LIMITS.replace("rate_limit", "rate_limt")).unwrap();
    let shows = async || {
        api(&weir, "GET /api/status", json!({})).await["config_faults"].to_string().contains("limits.yaml:7:9")
    };
    eventually("the fault shows", shows).await;
    assert_eq!(api(&weir, "GET /api/explain", subject("plan=free,user=a")).await["outcome"], "limited");
}

#[tokio::test]
async fn the_most_refused_and_busiest_subjects_are_on_top() {
    let weir = Weir::serve(&two_per_user(), &[]);
    for (call, count) in [("user=quiet", 1), ("user=loud", 9), ("user=some", 3)] {
        admitted(&weir, call, count).await;
    }
    // Looking is not calling.
    api(&weir, "GET /api/counters", subject("user=loud")).await;
    let top = api(&weir, "GET /api/subjects", json!({})).await;
    assert_eq!(counts(&top["refused"]), [("user=loud", 7), ("user=some", 1)]);
    assert_eq!(counts(&top["busiest"]), [("user=loud", 9), ("user=some", 3), ("user=quiet", 1)]);
    assert_eq!(counts(&api(&weir, "GET /api/subjects", json!({"limit": 1})).await["busiest"]).len(), 1);
}

#[tokio::test]
async fn unmatched_descriptors_are_grouped_by_their_keys_and_diagnosed() {
    let weir = Weir::serve(LIMITS, &[]);
    let long = format!("plan=free,user=a,path={}", "x".repeat(10_000));
    admitted(&weir, &format!("plan=free,usr=a; plan=free,usr=b; plan=fre,user=a; plan=free; {long}"), 1).await;
    api(&weir, "POST /api/calls", json!({"domain": "other", "descriptors": ["user=a"]})).await;
    let top = api(&weir, "GET /api/subjects", json!({})).await;
    let unmatched = top["unmatched"].as_array().unwrap();
    assert_eq!(unmatched.len(), 5);
    for (descriptor, count, reason) in [
        ("plan=free,usr=b", 2, "Did you mean `user`?"),
        ("plan=fre,user=a", 1, "Did you mean `free`?"),
        ("plan=free", 1, "needs a further entry"),
        ("user=a", 1, "no domain `other`"),
    ] {
        let found = unmatched.iter().find(|found| found["descriptor"] == descriptor).unwrap();
        assert!(found["count"] == count && found["reason"].as_str().unwrap().contains(reason), "{found}");
    }
    let cut = unmatched.iter().find(|found| found["truncated"] == true).unwrap();
    assert!(cut["descriptor"].as_str().unwrap().len() < 500);
}
