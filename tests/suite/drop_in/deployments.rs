//! The environments of Istio's sample, Contour's example and Envoy Gateway, each behind a real Envoy.
//!
//! Only paths, hosts and ports differ from theirs.

use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use tokio::net::TcpStream;

use super::ads::{Ads, RateLimitDescriptor, RateLimitUnit, config, rule};
use super::launch::{self, mount};
use super::rlconfig;
use crate::support::certificates::Authority;
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::redis::Redis;
use crate::support::weir::Weir;

const USER_ACTION: &str = "- request_headers: {header_name: x-user, descriptor_key: user}";

/// What Kubernetes adds for the Services of such a namespace.
const INJECTED: [(&str, &str); 7] = [
    ("REDIS_PORT", "tcp://127.0.0.1:6379"),
    ("REDIS_PORT_6379_TCP", "tcp://127.0.0.1:6379"),
    ("REDIS_SERVICE_HOST", "127.0.0.1"),
    ("REDIS_SERVICE_PORT", "6379"),
    ("RATELIMIT_PORT", "tcp://127.0.0.1:8080"),
    ("WEIR_PORT", "tcp://127.0.0.1:8080"),
    ("HOSTNAME", "ratelimit-0"),
];

fn hour() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() / 3_600
}

async fn admits_three_an_hour(envoy: &Envoy, redis: &Redis) {
    // The binary runs on the real clock, so a run during which an hour ends is made again.
    let replies = loop {
        redis.run::<()>("FLUSHALL");
        let (began, mut replies) = (hour(), Vec::new());
        for _ in 0..5 {
            replies.push(envoy.get_as("ann").await);
        }
        if hour() == began {
            break replies;
        }
    };
    assert_eq!(replies.iter().map(|reply| reply.status).collect::<Vec<_>>(), [200, 200, 200, 429, 429]);
    for (reply, remaining) in replies.iter().zip(["2", "1", "0", "0", "0"]) {
        assert_eq!(
            [reply.header("x-ratelimit-limit"), reply.header("x-ratelimit-remaining")],
            ["3, 3;w=3600", remaining]
        );
    }
    assert_eq!(redis.keys().len(), 1);
}

/// What Istio and Contour both do: a ConfigMap under `/data`, and this environment.
fn spawn_on_configmap(redis: &Redis, domain: &str, rule: &str, env: &[(&str, &str)]) -> (Weir, TempDir) {
    let data = tempfile::tempdir().unwrap();
    let limits =
        format!("domain: {domain}\ndescriptors: [{{{rule}, rate_limit: {{unit: hour, requests_per_unit: 3}}}}]");
    mount(&data.path().join("ratelimit/config"), "2026_01_01", &[("config.yaml", &limits)]);
    let shared = [
        ("LOG_LEVEL", "debug"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", &redis.address()),
        ("USE_STATSD", "false"),
        ("RUNTIME_ROOT", data.path().to_str().unwrap()),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
    ];
    (launch::spawn(&[&shared[..], &INJECTED, env].concat()), data)
}

#[tokio::test]
async fn istios_sample_works() {
    let redis = Redis::start();
    let (weir, _data) =
        spawn_on_configmap(&redis, "ratelimit", "key: PATH, value: /", &[("HOST", "::1"), ("GRPC_HOST", "::1")]);
    eventually("it listens", async || TcpStream::connect(("::1", weir.http_port)).await.is_ok()).await;
    let edits = [
        FAIL_CLOSED,
        ("domain: demo", "domain: ratelimit"),
        (USER_ACTION, "- request_headers: {header_name: ':path', descriptor_key: PATH}"),
        ("address: 127.0.0.1, port_value: 8081", "address: '::1', port_value: 8081"),
    ];
    admits_three_an_hour(&Envoy::demo(weir.grpc_port, &edits), &redis).await;
}

#[tokio::test]
async fn contours_example_works() {
    let redis = Redis::start();
    let (mut weir, _data) = spawn_on_configmap(&redis, "contour", "key: generic_key, value: foo", &[]);
    weir.process.wait_for_port(weir.http_port);
    let probe = weir.get("/healthcheck").await;
    assert_eq!((probe.status, &*probe.body), (200, "OK"));
    let edits =
        [FAIL_CLOSED, ("domain: demo", "domain: contour"), (USER_ACTION, "- generic_key: {descriptor_value: foo}")];
    admits_three_an_hour(&Envoy::demo(weir.grpc_port, &edits), &redis).await;
}

#[tokio::test]
async fn envoy_gateway_works() {
    const DOMAIN: &str = "default/eg/http";
    const ROUTE: &str = "httproute/default/web/rule/0/match/0/*";
    let (redis, authority, data) = (Redis::start(), Authority::new(), tempfile::tempdir().unwrap());
    let (xds_port, metrics_port) = (free_port(), free_port());
    let (own, ca) = (authority.issue_rsa("*.envoy-gateway-system"), &authority.certificate);
    let mapping = data.path().join("statsd-exporter/conf.yaml");
    let env = [
        ("RUNTIME_ROOT", data.path().to_str().unwrap()),
        ("RUNTIME_SUBDIRECTORY", "ratelimit"),
        ("RUNTIME_IGNOREDOTFILES", "true"),
        ("RUNTIME_WATCH_ROOT", "false"),
        ("LOG_LEVEL", "info"),
        ("USE_STATSD", "false"),
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &format!("127.0.0.1:{xds_port}")),
        ("CONFIG_GRPC_XDS_NODE_ID", "envoy-ratelimit"),
        ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &own.certificate),
        ("GRPC_SERVER_TLS_KEY", &own.key),
        ("GRPC_SERVER_TLS_CA_CERT", ca),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &own.certificate),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &own.key),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", ca),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", &redis.address()),
        ("USE_PROMETHEUS", "true"),
        ("PROMETHEUS_ADDR", &format!("127.0.0.1:{metrics_port}")),
        ("PROMETHEUS_MAPPER_YAML", mapping.to_str().unwrap()),
    ];
    let mut ads = Ads::start_tls(xds_port, &authority.issue_rsa("127.0.0.1"), Some(ca)).await;
    let weir = launch::start(&[&env[..], &INJECTED].concat());
    assert_eq!(weir.get("/healthcheck").await.status, 200);

    let mut stream = ads.subscription().await;
    assert_eq!(stream.first.node.as_ref().unwrap().id, "envoy-ratelimit");
    let descriptors = vec![rule("rule-0-match-0", "", 3, RateLimitUnit::Hour)];
    let route = RateLimitDescriptor { key: ROUTE.into(), value: ROUTE.into(), descriptors, ..Default::default() };
    assert_eq!(stream.push("1", &[config(DOMAIN, vec![route])]).await.error_detail, None);
    let limit = "unit=HOUR requests_per_unit=3, shadow_mode: false, quota_mode: false";
    assert_eq!(rlconfig(&weir).await, [format!("{DOMAIN}.{ROUTE}_{ROUTE}.rule-0-match-0: {limit}")]);

    let proxy = authority.issue_rsa("envoy");
    let cluster = format!(
        "- name: weir
      transport_socket:
        name: envoy.transport_sockets.tls
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context:
            tls_certificates: [{{certificate_chain: {{filename: '{}'}}, private_key: {{filename: '{}'}}}}]
            validation_context: {{trusted_ca: {{filename: '{ca}'}}}}",
        proxy.certificate, proxy.key
    );
    let actions = format!(
        "- generic_key: {{descriptor_key: '{ROUTE}', descriptor_value: '{ROUTE}'}}
                            - request_headers: {{header_name: x-user, descriptor_key: rule-0-match-0}}"
    );
    let edits = [
        FAIL_CLOSED,
        ("domain: demo", &format!("domain: {DOMAIN}")),
        (USER_ACTION, &actions),
        ("- name: weir", &cluster),
    ];
    admits_three_an_hour(&Envoy::demo(weir.grpc_port, &edits), &redis).await;
    let metrics = http::get(metrics_port, "/metrics", &[]).await.body;
    assert!(metrics.contains("ratelimit_service_rate_limit_over_limit{"), "{metrics}");
}
