//! Who may use the admin port.

use serde_json::json;

use super::{admitted, api, example, exception, operations, send, two_per_user, with_a_tally};
use crate::support::http;
use crate::support::weir::Weir;

const OFF_LOOPBACK: (&str, &str) = ("DEBUG_HOST", "0.0.0.0");
const OPEN: [&str; 2] = ["GET /api/status", "GET /api/rules"];

/// Every operation but the open ones must answer with this status.
async fn assert_guarded(weir: &Weir, authorization: Option<&str>, status: u16) {
    let headers = Vec::from_iter(authorization.map(|value| ("authorization", value)));
    for (operation, described) in operations(weir).await {
        let is_open = OPEN.contains(&&*operation);
        assert_eq!(described.get("security").is_none(), is_open, "{operation}");
        let reply = send(weir, &operation, &example(&operation), &headers).await;
        assert_eq!(reply.status, if is_open { 200 } else { status }, "{operation} with {authorization:?}");
        assert_eq!(reply.headers.contains_key("www-authenticate"), reply.status == 401);
    }
}

#[tokio::test]
async fn by_default_it_is_on_loopback_and_needs_no_token() {
    let (_redis, weir) = with_a_tally(&[]);
    assert_guarded(&weir, None, 200).await;
    assert_eq!(api(&weir, "GET /api/status", json!({})).await["needs_token"], false);
}

#[tokio::test]
async fn off_loopback_nothing_guarded_works_until_a_token_is_set() {
    for env in [&[OFF_LOOPBACK][..], &[OFF_LOOPBACK, ("WEIR_ADMIN_TOKEN", "")]] {
        let (_redis, weir) = with_a_tally(env);
        for authorization in [None, Some("Bearer "), Some("Bearer any")] {
            assert_guarded(&weir, authorization, 403).await;
        }
        assert_eq!(admitted(&weir, "user=a", 3).await, 2);
    }
}

#[tokio::test]
async fn a_token_that_is_set_is_needed_on_any_address() {
    for (host, token) in [("0.0.0.0", "s3cret"), ("127.0.0.1", "s3cret\n")] {
        let (_redis, weir) = with_a_tally(&[("DEBUG_HOST", host), ("WEIR_ADMIN_TOKEN", token)]);
        for wrong in [None, Some("Bearer s3cre"), Some("Bearer s3crets"), Some("Basic s3cret"), Some("s3cret")] {
            assert_guarded(&weir, wrong, 401).await;
        }
        assert_guarded(&weir, Some("bearer s3cret"), 200).await;
        assert!(!weir.process.log().contains("s3cret"));
    }
}

#[tokio::test]
async fn the_open_pages_show_no_subject() {
    let rule =
        "{domain: d, descriptors: [{key: user, detailed_metric: true, rate_limit: {requests_per_unit: 1, unit: day}}]}";
    let weir = Weir::serve(rule, &[OFF_LOOPBACK]);
    admitted(&weir, "user=annabel; usr=annabel", 2).await;
    for path in ["/api/status", "/api/rules", "/stats", "/rlconfig"] {
        let reply = http::get(weir.admin_port, path, &[("host", b"weir.example:6070")]).await;
        assert!(reply.status == 200 && !reply.body.contains("annabel"), "{path}: {}", reply.body);
    }
}

#[tokio::test]
async fn another_site_can_neither_read_nor_drive_it() {
    let weir = Weir::serve(&two_per_user(), &[]);
    let rebound = format!("site.example:{}", weir.admin_port);
    let mut all: Vec<_> = operations(&weir).await.into_iter().map(|(name, _)| (example(&name), name)).collect();
    all.extend(["GET /stats", "GET /rlconfig", "GET /api/openapi.json"].map(|name| (json!({}), name.to_owned())));
    for headers in [
        &[("host", &*rebound)][..],
        &[("host", &*rebound), ("origin", &format!("http://{rebound}")), ("sec-fetch-site", "same-origin")],
        &[("host", "localhost.site.example")],
        &[("host", "127.0.0.1.site.example")],
        &[("origin", "https://site.example")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site")],
    ] {
        for (input, operation) in &all {
            let reply = send(&weir, operation, input, headers).await;
            assert_eq!(reply.status, 403, "{operation} with {headers:?}");
            assert!(!reply.headers.contains_key("access-control-allow-origin"));
        }
    }
    assert_eq!(api(&weir, "GET /api/exceptions", json!({})).await["total"], 0);

    // A form needs no permission to post, but it cannot claim to be JSON.
    let call = example("POST /api/calls").to_string();
    let form = http::send(weir.admin_port, "POST", "/api/calls", &[("content-type", b"text/plain")], &call).await;
    assert_eq!((form.status, admitted(&weir, "user=a", 3).await), (400, 2));
}

#[tokio::test]
async fn its_own_pages_can_under_any_loopback_name_and_port() {
    let weir = Weir::serve(&two_per_user(), &[]);
    for host in ["localhost:9999", "LOCALHOST", "127.0.0.1:6070", "[::1]:6070"] {
        for from in
            [("origin", &*format!("http://{host}")), ("sec-fetch-site", "same-origin"), ("sec-fetch-site", "none")]
        {
            let reply =
                send(&weir, "PUT /api/exceptions", &exception("user=a", "block"), &[("host", host), from]).await;
            assert_eq!(reply.status, 200, "{host} {from:?}");
            assert!(reply.header("content-security-policy").contains("frame-ancestors 'none'"));
            assert_eq!(reply.header("cross-origin-resource-policy"), "same-origin");
        }
    }
}
