//! Spans over OTLP.

use data_encoding::HEXLOWER;
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::Value;

use super::collector::{Collector, attribute};
use super::{allowing, stop};
use crate::support::certificates::Authority;
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::http;
use crate::support::process::{eventually, free_port};
use crate::support::weir::Weir;

const CALL: &str = r#"{"domain": "demo", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}"#;

fn tracing_to(endpoint: &str, protocol: &str, env: &[(&str, &str)]) -> Weir {
    let tracing = [
        ("TRACING_ENABLED", "true"),
        ("TRACING_EXPORTER_PROTOCOL", protocol),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
        ("OTEL_BSP_SCHEDULE_DELAY", "20"),
    ];
    Weir::serve(&format!("{{domain: demo, descriptors: [{{key: user, {}}}]}}", allowing(5)), &[&tracing, env].concat())
}

async fn post(weir: &Weir, headers: &[(&str, &[u8])]) {
    assert!([200, 429].contains(&http::send(weir.http_port, "POST", "/json", headers, CALL).await.status));
}

fn tracing_envoy(weir: &Weir, collector: &Collector) -> Envoy {
    let tracing = "use_remote_address: true
                tracing:
                  provider:
                    name: envoy.tracers.opentelemetry
                    typed_config:
                      '@type': type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig
                      service_name: envoy
                      grpc_service: {envoy_grpc: {cluster_name: collector}}";
    let cluster = format!(
        "  clusters:
    - name: collector
      http2_protocol_options: {{}}
      load_assignment:
        cluster_name: collector
        endpoints: [{{lb_endpoints: [{{endpoint: {{address: {{socket_address: {{port_value: {}, address: 127.0.0.1}}}}}}}}]}}]",
        collector.grpc_port
    );
    let at_once = "layered_runtime: {layers: [{name: test, static_layer: {tracing.opentelemetry.min_flush_spans: 1}}]}
static_resources:";
    let edits =
        [FAIL_CLOSED, ("use_remote_address: true", tracing), ("  clusters:", &cluster), ("static_resources:", at_once)];
    Envoy::demo(weir.grpc_port, &edits)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_span_is_the_child_of_envoys_over_either_protocol() {
    for protocol in ["grpc", "http"] {
        let collector = Collector::start().await;
        let env = [
            ("TRACING_SAMPLING_RATE", "0"),
            ("TRACING_SERVICE_NAMESPACE", "edge"),
            ("TRACING_SERVICE_INSTANCE_ID", "one"),
        ];
        let weir = tracing_to(&collector.endpoint(protocol), protocol, &env);
        let envoy = tracing_envoy(&weir, &collector);
        assert_eq!(envoy.get_as("ann").await.status, 200);
        eventually("Weir's span arrives", async || !collector.spans_of("RateLimit").is_empty()).await;
        let span = collector.spans_of("RateLimit").remove(0);
        eventually("its parent arrives from Envoy", async || {
            let spans = collector.spans_of("envoy");
            spans.iter().any(|parent| (&parent.trace_id, &parent.span_id) == (&span.trace_id, &span.parent_span_id))
        })
        .await;
        assert_eq!(
            (&*span.name, span.kind()),
            ("envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit", SpanKind::Server)
        );
        assert_eq!(
            ["domain", "ratelimit.descriptors", "ratelimit.admitted", "service.namespace", "service.instance.id"]
                .map(|name| attribute(&span, name)),
            ["demo", "[user=ann] [remote_address=127.0.0.1]", "true", "edge", "one"]
        );
    }
}

#[tokio::test]
async fn the_callers_headers_decide_on_sampling_and_the_last_spans_are_sent_at_exit() {
    let (trace, parent) = ("0af7651916cd43dd8448eb211c80319c", |number: u8| format!("{number:016x}"));
    for protocol in ["grpc", "http"] {
        let collector = Collector::start().await;
        let env = [("TRACING_SAMPLING_RATE", "0"), ("OTEL_BSP_SCHEDULE_DELAY", "3600000")];
        let mut weir = tracing_to(&collector.endpoint(protocol), protocol, &env);
        for (name, value) in [
            ("traceparent", format!("00-{trace}-{}-01", parent(1))),
            ("b3", format!("{trace}-{}-1", parent(2))),
            ("traceparent", format!("00-{trace}-{}-00", parent(8))),
            ("b3", format!("{trace}-{}-0", parent(9))),
            ("traceparent", "é-nonsense".into()),
            ("b3", "-".into()),
        ] {
            post(&weir, &[(name, value.as_bytes())]).await;
        }
        for (number, flag) in [(3, "x-b3-sampled"), (4, "x-b3-flags")] {
            post(
                &weir,
                &[("x-b3-traceid", trace.as_bytes()), ("x-b3-spanid", parent(number).as_bytes()), (flag, b"1")],
            )
            .await;
        }
        stop(&mut weir).await;
        let spans = collector.spans_of("RateLimit");
        assert!(spans.iter().all(|span| HEXLOWER.encode(&span.trace_id) == trace));
        let parents: Vec<_> = spans.iter().map(|span| HEXLOWER.encode(&span.parent_span_id)).collect();
        assert_eq!(parents, [1, 2, 3, 4].map(parent));
    }
}

#[tokio::test]
async fn a_failed_call_is_an_error_and_a_plain_collector_needs_no_certificate_authorities() {
    for protocol in ["grpc", "http"] {
        let collector = Collector::start().await;
        let mut weir = tracing_to(&collector.endpoint(protocol), protocol, &[("SSL_CERT_FILE", "/dev/null")]);
        weir.client().await.send(Default::default(), None).await.unwrap_err();
        stop(&mut weir).await;
        let span = collector.spans_of("RateLimit").remove(0);
        assert_eq!((span.status.unwrap().code(), span.parent_span_id), (StatusCode::Error, vec![]));
    }
}

#[tokio::test]
async fn a_collector_may_have_its_own_authority_and_ask_for_a_certificate() {
    let authority = Authority::new();
    let (server, client) = (authority.issue("127.0.0.1"), authority.issue("weir"));
    let env = [
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", &*authority.certificate),
        ("OTEL_EXPORTER_OTLP_TRACES_CLIENT_CERTIFICATE", &client.certificate),
        ("OTEL_EXPORTER_OTLP_CLIENT_KEY", &client.key),
    ];
    for protocol in ["grpc", "http"] {
        let collector = Collector::start().await;
        let mut weir = tracing_to(&collector.behind_tls(protocol, &server, &authority).await, protocol, &env);
        post(&weir, &[]).await;
        eventually("the span arrives", async || collector.spans_of("RateLimit").len() == 1).await;
        stop(&mut weir).await;
    }
}

#[tokio::test]
async fn nothing_is_sent_while_tracing_is_off() {
    let collector = Collector::start().await;
    let mut weir = tracing_to(&collector.endpoint("http"), "http", &[("TRACING_ENABLED", "")]);
    post(&weir, &[("b3", b"0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-1")]).await;
    stop(&mut weir).await;
    assert_eq!(collector.spans_of("RateLimit"), []);
}

#[tokio::test]
async fn a_missing_collector_costs_a_log_line_and_no_calls() {
    for protocol in ["grpc", "http"] {
        let env = [("LOG_LEVEL", "warn"), ("LOG_FORMAT", "json"), ("OTEL_EXPORTER_OTLP_TIMEOUT", "50")];
        let mut weir = tracing_to(&format!("http://127.0.0.1:{}", free_port()), protocol, &env);
        post(&weir, &[]).await;
        eventually("the failure is logged", async || !weir.process.log().is_empty()).await;
        post(&weir, &[]).await;
        stop(&mut weir).await;
        let line: Value = serde_json::from_str(&weir.process.log()).unwrap();
        assert!(line["@message"].as_str().unwrap().contains("ExportError"), "{line}");
        assert!(line["error"].as_str().unwrap().starts_with("Operation failed"), "{line}");
    }
}
