//! The web console, in a real browser.

mod browser;
mod other_sites;
mod panels;
mod safe_use;
mod story;

use serde_json::Value;

use crate::support::http;
use crate::support::weir::Weir;

/// Two calls for each user in the domain `d`, in a window so long that none ends during a test.
const LIMITS: &str = "domain: d
descriptors:
  - key: user
    rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 2}
";

/// Calls on behalf of one user, whose name may hold anything, and says how many were admitted.
async fn call_as(weir: &Weir, key: &str, value: &str, times: usize) -> usize {
    let body = serde_json::json!({"domain": "d", "descriptors": [{"entries": [{"key": key, "value": value}]}]});
    let mut admitted = 0;
    for _ in 0..times {
        admitted +=
            usize::from(http::send(weir.http_port, "POST", "/json", &[], &body.to_string()).await.status == 200);
    }
    admitted
}

async fn admin_get(weir: &Weir, path: &str) -> Value {
    serde_json::from_str(&http::get(weir.admin_port, path, &[]).await.body).unwrap()
}
