//! The gRPC and HTTP ports of the real binary.

use std::process::Command;

use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use serde_json::{Value, json};
use tonic::Code;

use crate::support::calls::limits;
use crate::support::grpc::{RateLimitRequest, is_admitted, message};
use crate::support::http;
use crate::support::process::tool;
use crate::support::weir::Weir;

const RULES: &str = "
    {key: user, message: Slow down., metadata: {tier: {name: free}},
     rate_limit: {name: 'a\"b', unit: year, unit_multiplier: 10, requests_per_unit: 2}},
    {key: tokens, metadata: {tier: {name: paid, rank: 2}}, rate_limit: {unit: year, requests_per_unit: 30000000000}},
    {key: admin, rate_limit: {unlimited: true}}";

async fn post(weir: &Weir, body: &str) -> http::Reply {
    http::send(weir.http_port, "POST", "/json", &[], body).await
}

#[tokio::test]
async fn a_reply_has_a_status_for_each_descriptor() {
    let weir =
        Weir::serve(&limits(RULES), &[("LIMIT_RESPONSE_HEADERS_ENABLED", "T"), ("LIMIT_LIMIT_HEADER", "X-Limit")]);
    let client = weir.client().await;
    let reply = client
        .send(RateLimitRequest { hits_addend: 2, ..message("tokens=a; admin=a; other=a; user=a") }, None)
        .await
        .unwrap();
    assert!(is_admitted(&reply) && reply.raw_body.is_empty() && reply.dynamic_metadata.is_none());
    let figures = reply.statuses.iter().map(|status| {
        (
            status.limit_remaining,
            status.current_limit.as_ref().map(|limit| (limit.requests_per_unit, limit.unit(), &*limit.name)),
        )
    });
    let (tokens, user) = (Some((u32::MAX, Unit::Year, "")), Some((2, Unit::Unknown, r#"a\"b"#)));
    assert_eq!(figures.collect::<Vec<_>>(), [(u32::MAX, tokens), (u32::MAX, None), (0, None), (0, user)]);

    let reply = client.call("tokens=a; user=a").await;
    assert_eq!((is_admitted(&reply), &reply.raw_body[..]), (false, &b"Slow down."[..]));
    let headers: Vec<_> =
        reply.response_headers_to_add.iter().map(|header| format!("{}: {}", header.key, header.value)).collect();
    let reset = format!("RateLimit-Reset: {}", reply.statuses[1].duration_until_reset.unwrap().seconds);
    assert_eq!(headers, ["X-Limit: 2", "RateLimit-Remaining: 0", &reset]);
}

#[tokio::test]
async fn a_malformed_call_is_invalid_and_charges_nothing() {
    let weir = Weir::serve(&limits(RULES), &[]);
    let client = weir.client().await;
    let long = "x".repeat(200);
    for call in [
        RateLimitRequest { domain: String::new(), ..message("user=a") },
        RateLimitRequest { descriptors: Vec::new(), ..message("user=a") },
        message(&["user=a"; 1_001].join(";")),
        message(&format!("user=a; {}", ["k=v"; 101].join(","))),
        message(&format!("user=a; {}", vec![format!("k={long}"); 101].join(","))),
        RateLimitRequest { descriptors: vec![Default::default(); 200_000], ..message("user=a") },
    ] {
        assert_eq!(client.send(call, None).await.unwrap_err().code(), Code::InvalidArgument);
    }
    let largest = format!("user=a; tokens={}", "x".repeat(15 << 20));
    assert_eq!(client.call(&largest).await.statuses[0].limit_remaining, 1);
}

#[tokio::test]
async fn json_takes_and_gives_proto3() {
    let weir = Weir::serve(&limits(RULES), &[("RESPONSE_DYNAMIC_METADATA", "true")]);
    let entries = |key| json!([{"key": key, "value": "é"}]);
    let call = json!({"domain": "d", "hits_addend": "2", "descriptors": [
        {"entries": entries("user")},
        {"entries": entries("tokens"), "hitsAddend": 5e0, "limit": {"requestsPerUnit": 1, "unit": "UNKNOWN"}},
        {"entries": entries("any"), "hitsAddend": "0", "limit": {"requests_per_unit": 7, "unit": 6, "unitMultiplier": 2}},
    ]});
    let reply = post(&weir, &call.to_string()).await;
    let mut body: Value = serde_json::from_str(&reply.body).unwrap();
    for status in body["statuses"].as_array_mut().unwrap() {
        assert!(status.as_object_mut().unwrap().remove("durationUntilReset").unwrap().as_str().unwrap().ends_with('s'));
    }
    let expected = json!({
        "overallCode": "OK",
        "statuses": [
            {"code": "OK", "currentLimit": {"requestsPerUnit": 2, "unit": "YEAR", "unitMultiplier": 10, "name": "a\"b"}},
            {"code": "OK", "currentLimit": {"requestsPerUnit": u32::MAX, "unit": "YEAR"}, "limitRemaining": u32::MAX},
            {"code": "OK", "currentLimit": {"requestsPerUnit": 7, "unit": "YEAR", "unitMultiplier": 2}, "limitRemaining": 7},
        ],
        "dynamicMetadata": {"domain": "d", "hitsAddend": 2, "metadata": {"tier": {"name": "free", "rank": 2}}, "descriptors": [
            {"entries": ["user=é"]},
            {"entries": ["tokens=é"], "hitsAddend": 5},
            {"entries": ["any=é"], "hitsAddend": 0, "limit": "requests_per_unit:7 unit:YEAR"},
        ]},
    });
    assert_eq!((reply.status, body), (200, expected));

    let refusal = post(&weir, &call.to_string()).await;
    let body: Value = serde_json::from_str(&refusal.body).unwrap();
    assert_eq!((refusal.status, &body["rawBody"]), (429, &json!("U2xvdyBkb3duLg==")));
    assert_eq!(body["statuses"][0]["durationUntilReset"], format!("{}s", refusal.header("retry-after")));
}

#[tokio::test]
async fn bad_json_gets_400_and_its_cause() {
    let weir = Weir::serve(&limits(RULES), &[]);
    let crowded = format!(r#"{{"domain": "d", "descriptors": [{}{{}}]}}"#, "{},".repeat(5_000));
    for (body, cause) in [
        ("", "EOF"),
        (r#"{"domain": "d"}"#, "no descriptors"),
        (r#"{"domian": "d"}"#, "unknown field `domian`"),
        (r#"{"hitsAddend": 4294967296}"#, "fits the field"),
        (r#"{"descriptors": [{"limit": {"unit": "WEEK"}}]}"#, "expected SECOND"),
        (&crowded, "at most 1000"),
    ] {
        let reply = post(&weir, body).await;
        assert!(reply.status == 400 && reply.body.contains(cause), "{cause}: {}", reply.body);
    }
}

#[tokio::test]
async fn grpcurl_needs_no_proto_files() {
    let weir = Weir::serve(&limits(RULES), &[]);
    let grpcurl = |data: &str, method: &str| -> Value {
        let address = format!("127.0.0.1:{}", weir.grpc_port);
        let output = Command::new(tool("grpcurl"))
            .env_clear()
            .args(["-plaintext", "-d", data, &address, method])
            .output()
            .unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
    };
    let call = r#"{"domain": "d", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}"#;
    assert_eq!(
        grpcurl(call, "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit")["statuses"][0]["limitRemaining"],
        1
    );
    assert_eq!(grpcurl(r#"{"service": "ratelimit"}"#, "grpc.health.v1.Health/Check")["status"], "SERVING");
    assert_eq!(weir.get("/healthcheck").await.body, "OK");
}
