//! The admin API, through the real binary.

mod access;
mod counters;
mod exceptions;
mod openapi;
mod overview;
mod replicas;

use serde_json::{Value, json};
use url::form_urlencoded::Serializer;

use crate::support::calls::limits;
use crate::support::grpc::{is_admitted, message};
use crate::support::http::{self, Reply};
use crate::support::redis::{AMPLE_TIMEOUT, Redis};
use crate::support::weir::Weir;

/// Two calls for each user, in a window that no test sees the end of.
pub fn two_per_user() -> String {
    limits("{key: user, rate_limit: {requests_per_unit: 2, unit: year, unit_multiplier: 10}}")
}

/// A server on which every [`example`] succeeds.
pub fn with_a_tally(env: &[(&str, &str)]) -> (Redis, Weir) {
    let redis = Redis::start();
    let weir =
        Weir::serve_on(&redis, &two_per_user().replace("key: user,", "key: user, tally: {name: t, by: [user]},"), env);
    (redis, weir)
}

fn subject(descriptor: &str) -> Value {
    json!({"domain": "d", "descriptor": descriptor})
}

fn exception(descriptor: &str, action: &str) -> Value {
    json!({"domain": "d", "descriptor": descriptor, "action": action})
}

/// An exception that resizes the limit of [`two_per_user`].
fn raise(descriptor: &str, requests: u64) -> Value {
    let limit = json!({"requests_per_unit": requests, "unit": "year", "unit_multiplier": 10});
    json!({"domain": "d", "descriptor": descriptor, "action": "limit", "limits": [limit]})
}

/// An operation is written as `GET /api/status`. Its input goes where the API wants it.
async fn send(weir: &Weir, operation: &str, input: &Value, headers: &[(&str, &str)]) -> Reply {
    let (method, path) = operation.split_once(' ').unwrap();
    let mut headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
    if matches!(method, "GET" | "DELETE") {
        let fields = input.as_object().into_iter().flatten();
        let pairs = fields.map(|(name, value)| (name, value.as_str().map_or(value.to_string(), str::to_owned)));
        let query = Serializer::new(String::new()).extend_pairs(pairs).finish();
        http::send(weir.admin_port, method, &format!("{path}?{query}"), &headers, "").await
    } else {
        headers.push(("content-type", b"application/json"));
        http::send(weir.admin_port, method, path, &headers, &input.to_string()).await
    }
}

/// The answer of an operation that must succeed.
async fn api(weir: &Weir, operation: &str, input: Value) -> Value {
    let reply = send(weir, operation, &input, &[]).await;
    assert_eq!(reply.status, 200, "{operation} {input}: {}", reply.body);
    serde_json::from_str(&reply.body).unwrap()
}

/// The status and message of an operation that must fail.
async fn refusal(weir: &Weir, operation: &str, input: Value) -> (u16, String) {
    let reply = send(weir, operation, &input, &[]).await;
    let body: Value = serde_json::from_str(&reply.body).unwrap();
    (reply.status, body["error"].as_str().unwrap_or_else(|| panic!("{operation} {input}: {body}")).to_owned())
}

/// How many of so many gRPC calls in a row are admitted. They have a deadline, so a leaky bucket holds none for long.
async fn admitted(weir: &Weir, call: &str, count: usize) -> usize {
    let (client, mut admitted) = (weir.client().await, 0);
    for _ in 0..count {
        admitted += usize::from(is_admitted(&client.send(message(call), Some(AMPLE_TIMEOUT)).await.unwrap()));
    }
    admitted
}

/// Each operation of the OpenAPI document with its description, in an order in which all succeed.
async fn operations(weir: &Weir) -> Vec<(String, Value)> {
    let document = api(weir, "GET /api/openapi.json", json!({})).await;
    let mut operations = Vec::new();
    for method in ["put", "post", "patch", "get", "delete"] {
        for (path, methods) in document["paths"].as_object().unwrap() {
            operations
                .extend(methods.get(method).map(|found| (format!("{} {path}", method.to_uppercase()), found.clone())));
        }
    }
    operations
}

/// Valid input for each operation, on [`with_a_tally`].
fn example(operation: &str) -> Value {
    match operation {
        "GET /api/status" => json!({}),
        "GET /api/subjects" => json!({"limit": 5}),
        "GET /api/rules" | "GET /api/exceptions" => json!({"search": "user", "offset": 0, "limit": 5}),
        "GET /api/explain" | "GET /api/counters" | "DELETE /api/counters" | "DELETE /api/exceptions" => {
            subject("user=a")
        }
        "POST /api/calls" => json!({"domain": "d", "descriptors": ["user=a", "user=a", "usr=a"]}),
        "PUT /api/exceptions" => {
            let mut exception = raise("user=a", 1);
            (exception["note"], exception["expires_at"]) = (json!("why"), json!("2999-01-01T00:00:00Z"));
            exception
        }
        "GET /api/tallies/total" | "DELETE /api/tallies/total" => json!({"domain": "d", "name": "t", "value": "a"}),
        "PUT /api/tallies/total" => json!({"domain": "d", "name": "t", "value": "b", "total": 7}),
        "GET /api/tallies/changed" => json!({"domain": "d", "name": "t", "after": "", "limit": 5}),
        "POST /api/tallies/acknowledge" => json!({"domain": "d", "name": "t", "totals": [{"value": "b", "total": 6}]}),
        _ => panic!("{operation} needs an example here"),
    }
}
