//! Whatever bytes a value or a domain holds, they stay inside their name or label.

use std::collections::BTreeSet;

use hyper::http::uri::PathAndQuery;
use prost::Message;
use regex::Regex;
use tonic_prost::ProstCodec;

use super::page::Page;
use super::prometheus::Prometheus;
use super::sinks::Sink;
use super::{Exporting, allowing, stop};
use crate::support::calls::limits;
use crate::support::grpc::RateLimitResponse;
use crate::support::process::eventually;
use crate::support::weir::Weir;

const TOTAL_REQUESTS: &str = "ratelimit_server.ShouldRateLimit.total_requests";

/// The request, with bytes in place of its strings.
#[derive(Message)]
struct RawRequest {
    #[prost(bytes, tag = 1)]
    domain: Vec<u8>,
    #[prost(message, tag = 2)]
    descriptor: Option<RawDescriptor>,
}

#[derive(Message)]
struct RawDescriptor {
    #[prost(message, tag = 1)]
    entry: Option<RawEntry>,
}

#[derive(Message)]
struct RawEntry {
    #[prost(bytes, tag = 1)]
    key: Vec<u8>,
    #[prost(bytes, tag = 2)]
    value: Vec<u8>,
}

fn rules() -> String {
    limits(&format!("{{key: user, detailed_metric: true, {}}}", allowing(10)))
}

/// Sends each text once as a value and once as a domain, and returns how many texts there are.
async fn send_texts(weir: &Weir) -> u64 {
    let texts: [&[u8]; 17] = [
        b"a.,,forged=2",
        b"##forged=2",
        b"a\nforged:1|c\n",
        b"a\r\nforged 1\n# TYPE forged counter",
        b"a\",forged=\"1\"} 1",
        b"a\\",
        b"a|#forged:1,forged:2",
        b"a,forged=1#forged=2[forged=3];forged=4",
        b"a.__forged=1",
        b"a..__forged=1",
        b"__forged=1",
        b"a.b.c.total_hits",
        b"a",
        b"a.",
        b"\xff\xfe\0\x1b[31m",
        b"\xfe\xff\0\x1b[31m",
        "$1 é\u{85}".as_bytes(),
    ];
    let mut grpc = tonic::client::Grpc::new(weir.client().await.channel);
    for (domain, value) in texts.iter().flat_map(|&text| [(&b"d"[..], text), (text, b"a")]) {
        let entry = Some(RawEntry { key: b"user".into(), value: value.into() });
        let call = tonic::Request::new(RawRequest { domain: domain.into(), descriptor: Some(RawDescriptor { entry }) });
        let path = PathAndQuery::from_static("/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit");
        grpc.ready().await.unwrap();
        grpc.unary(call, path, ProstCodec::<_, RateLimitResponse>::default()).await.unwrap();
    }
    texts.len() as u64
}

fn assert_all_match(lines: impl IntoIterator<Item = impl AsRef<str>>, pattern: &str) {
    let pattern = Regex::new(pattern).unwrap();
    lines.into_iter().for_each(|line| assert!(pattern.is_match(line.as_ref()), "{:?}", line.as_ref()));
}

#[tokio::test]
async fn in_statsd_they_start_no_line_and_no_tag() {
    let sink = Sink::statsd().await;
    let weir = Weir::serve(&rules(), &sink.env(&[]));
    let count = send_texts(&weir).await;
    sink.reaches(TOTAL_REQUESTS, 2 * count).await;
    let sum = |end| sink.counters().iter().filter(|(name, _)| name.ends_with(end)).map(|(_, count)| count).sum::<u64>();
    eventually("all is counted", async || [".total_hits", ".domain_not_found"].map(sum) == [count; 2]).await;
    assert_all_match(sink.lines(), r"^ratelimit[^:|,#\[\];\p{Cc}]+:[0-9.]+\|(c|ms)$");
    assert_eq!(sink.lines().iter().find(|line| line.contains(".__")), None);
}

#[tokio::test]
async fn in_dogstatsd_they_stay_in_their_tag() {
    let sink = Sink::dogstatsd().await;
    let env = sink.env(&[
        ("USE_DOG_STATSD_MOGRIFIERS", "ALL"),
        ("DOG_STATSD_MOGRIFIER_ALL_PATTERN", r"^ratelimit\.service\.rate_limit\.(.*)\.(\w+)$"),
        ("DOG_STATSD_MOGRIFIER_ALL_NAME", "ratelimit.$2"),
        ("DOG_STATSD_MOGRIFIER_ALL_TAGS", "rule:$1"),
    ]);
    let weir = Weir::serve(&rules(), &env);
    let count = send_texts(&weir).await;
    sink.reaches(TOTAL_REQUESTS, 2 * count).await;
    sink.reaches("ratelimit.total_hits|#rule:d.user_a_#forged_1_forged_2", 1).await;
    assert_all_match(sink.lines(), r"^ratelimit[\w.]+:[0-9.]+\|(c|ms)(\|#rule:[^,|\p{Cc}]+)?$");
}

#[tokio::test]
async fn a_real_prometheus_takes_every_sample_and_sees_no_forged_series() {
    let exporting = Exporting::serve(&rules(), &[]);
    let count = send_texts(&exporting.weir).await as f64;
    let prometheus = Prometheus::scraping(&[exporting.port, exporting.weir.http_port]).await;
    let all = prometheus.query(r#"{job="weir", __name__!~"up|scrape_.*"}"#).await;
    assert_eq!(all.len(), exporting.page().await.samples("").len() + Page::of(&exporting.weir).await.samples("").len());
    assert_all_match(all.iter().map(|(labels, _)| labels["__name__"].as_str().unwrap()), "^(weir|ratelimit)_");
    let labels: BTreeSet<_> = all.iter().flat_map(|(labels, _)| labels.as_object().unwrap().keys()).collect();
    assert!(labels.iter().all(|label| !label.contains("forged")), "{labels:?}");
    for (query, expected) in [
        ("sum(ratelimit_service_rate_limit_total_hits)", count),
        (r#"sum({__name__=~".*_domain_not_found"})"#, count),
        (r#"ratelimit_service_rate_limit_total_hits{key1=`user_a",forged="1"} 1`}"#, 1.0),
        ("sum(weir_decisions_total)", count),
    ] {
        assert_eq!(prometheus.query(query).await[0].1, expected, "{query}");
    }
}

#[tokio::test]
async fn in_logs_they_stay_on_their_line() {
    for (format, pattern) in [("text", r"^\d{4}-\S+ +[A-Z]+ \P{Cc}+$"), ("json", r#"^\{"\P{Cc}+"\}$"#)] {
        let mut weir = Weir::serve(&rules(), &[("LOG_LEVEL", "debug"), ("LOG_FORMAT", format)]);
        send_texts(&weir).await;
        stop(&mut weir).await;
        assert!(weir.process.log().contains("forged"));
        assert_all_match(weir.process.log().lines(), pattern);
    }
}
