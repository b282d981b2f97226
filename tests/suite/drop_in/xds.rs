//! Limits from an xDS server.

use std::fs;
use std::time::{Duration, Instant};

use envoy_types::pb::google::protobuf::value::Kind;
use envoy_types::pb::google::protobuf::{Any, ListValue, Struct, Value};
use nix::sys::signal::Signal;
use prost::{Message, Name};
use tonic::Code;

use super::ads::RateLimitUnit::{Day, Hour, Minute, Month, Second, Unknown, Week, Year};
use super::ads::{Ads, RateLimitConfig, RateLimitDescriptor, RateLimitPolicy, RateLimitReplace, config, rule};
use super::{launch, limit_of, rlconfig};
use crate::support::certificates::Authority;
use crate::support::grpc::message;
use crate::support::http;
use crate::support::process::free_port;
use crate::support::weir::Weir;

fn subscriber(port: u16, env: &[(&str, &str)]) -> Weir {
    let always = [
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &format!("127.0.0.1:{port}")),
        ("CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL", "50ms"),
        ("XDS_CLIENT_BACKOFF_INITIAL_INTERVAL", "50ms"),
    ];
    launch::standalone(&[&always, env].concat())
}

async fn pair(env: &[(&str, &str)]) -> (Ads, Weir) {
    let port = free_port();
    (Ads::start(port).await, subscriber(port, env))
}

fn allowing(requests: u32) -> [RateLimitConfig; 1] {
    [config("d", vec![rule("user", "", requests, Year)])]
}

#[tokio::test]
async fn a_subscription_names_the_node_and_carries_the_extra_headers() {
    let (mut ads, weir) = pair(&[
        ("CONFIG_GRPC_XDS_NODE_ID", "replica-1"),
        ("CONFIG_GRPC_XDS_NODE_METADATA", "zone=a:1,token=b=="),
        ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "Authorization:Bearer s3cret,x-team:edge"),
        ("LOG_LEVEL", "trace"),
    ])
    .await;
    let stream = ads.subscription().await;
    assert_eq!((&stream.first.type_url, &*stream.first.version_info), (&RateLimitConfig::type_url(), ""));
    let node = stream.first.node.unwrap();
    let fields = node.metadata.unwrap().fields;
    assert_eq!(node.id, "replica-1");
    assert_eq!([&fields["zone"], &fields["token"]], [&text("a:1"), &text("b==")]);
    assert_eq!(["authorization", "x-team"].map(|name| stream.headers.get(name).unwrap()), ["Bearer s3cret", "edge"]);
    assert!(!weir.process.log().contains("s3cret"));
}

#[tokio::test]
async fn each_snapshot_replaces_the_last_and_keeps_the_counts() {
    let (mut ads, weir) = pair(&[("HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED", "true")]).await;
    let (mut stream, client) = (ads.subscription().await, weir.client().await);
    assert_eq!(client.admits("user=a").await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(weir.get("/healthcheck").await.status, 500);

    let ack = stream.push("1", &allowing(1)).await;
    assert_eq!((&*ack.version_info, ack.error_detail), ("1", None));
    assert_eq!((client.admits("user=a").await.unwrap(), client.admits("user=a").await.unwrap()), (true, false));
    assert_eq!(weir.get("/healthcheck").await.status, 200);

    weir.process.signal(Signal::SIGHUP);
    stream.push("2", &allowing(5)).await;
    assert_eq!(client.call("user=a").await.statuses[0].limit_remaining, 3);

    assert_eq!(stream.push("3", &[]).await.version_info, "3");
    assert_eq!((limit_of(&client, "user=a").await, weir.get("/healthcheck").await.status), (None, 500));
}

#[tokio::test]
async fn a_bad_snapshot_is_refused_in_the_words_that_a_file_gets() {
    let (mut ads, weir) = pair(&[]).await;
    let (mut stream, client) = (ads.subscription().await, weir.client().await);
    stream.push("good", &allowing(7)).await;
    let user = || rule("user", "", 1, Hour);
    let written = "{key: user, rate_limit: {unit: hour, requests_per_unit: 1}}";
    for (snapshot, file) in [
        (config("", vec![]), "{domain: ''}".to_owned()),
        (config("d", vec![user(), user()]), format!("{{domain: d, descriptors: [{written}, {written}]}}")),
        (config("d", vec![rule("", "", 1, Hour)]), "{domain: d, descriptors: [{key: ''}]}".into()),
        (
            config("d", vec![rule("user", "", 1, Unknown)]),
            "{domain: d, descriptors: [{key: user, rate_limit: {unit: UNKNOWN, requests_per_unit: 1}}]}".into(),
        ),
    ] {
        let fault = weir::Rules::from_yaml(&file).unwrap_err().to_string();
        let nack = stream.push(&file, &[snapshot]).await;
        let detail = nack.error_detail.unwrap();
        assert_eq!((&*nack.version_info, detail.code), ("good", Code::InvalidArgument.into()));
        assert_eq!(detail.message.split_once(": ").unwrap().1, fault.split_once(": ").unwrap().1);
        weir.process.until_logged(&detail.message).await;
    }
    for (type_url, value) in [(RateLimitConfig::type_url(), vec![0xff]), ("other".into(), vec![])] {
        assert!(stream.push_raw(&type_url.clone(), vec![Any { type_url, value }]).await.error_detail.is_some());
    }
    assert_eq!((limit_of(&client, "user=a").await, weir.metric("weir_config_faults").await), (Some(7), 1.0));
    assert_eq!(stream.push("mended", &allowing(8)).await.error_detail, None);
    assert_eq!((limit_of(&client, "user=a").await, weir.metric("weir_config_faults").await), (Some(8), 0.0));
}

#[tokio::test]
async fn a_server_that_repeats_a_bad_snapshot_is_answered_slowly() {
    let (mut ads, _weir) = pair(&[]).await;
    let (mut stream, start) = (ads.subscription().await, Instant::now());
    for _ in 0..2 {
        assert!(stream.push("1", &[config("", vec![])]).await.error_detail.is_some());
    }
    assert!(start.elapsed() >= Duration::from_secs(1));
}

fn text(text: &str) -> Value {
    Value { kind: Some(Kind::StringValue(text.into())) }
}

#[tokio::test]
async fn every_field_on_the_wire_means_what_it_does_in_a_file() {
    let file = "
domain: d
descriptors:
  - {key: unit, value: SECOND, rate_limit: {unit: second, requests_per_unit: 4294967295}}
  - {key: unit, value: MINUTE, rate_limit: {unit: minute, requests_per_unit: 4294967295}}
  - {key: unit, value: HOUR, rate_limit: {unit: hour, requests_per_unit: 4294967295}}
  - {key: unit, value: DAY, rate_limit: {unit: day, requests_per_unit: 4294967295}}
  - {key: unit, value: WEEK, rate_limit: {unit: week, requests_per_unit: 4294967295}}
  - {key: unit, value: MONTH, rate_limit: {unit: month, requests_per_unit: 4294967295}}
  - {key: unit, value: YEAR, rate_limit: {unit: year, requests_per_unit: 4294967295}}
  - {key: free, rate_limit: {unlimited: true}}
  - {key: base, shadow_mode: true, rate_limit: {name: base, unit: year, requests_per_unit: 0}}
  - key: plan
    descriptors:
      - key: user
        quota_mode: true
        metadata: {tier: [gold, true]}
        rate_limit: {name: paid, replaces: [{name: base}], unit: year, requests_per_unit: 9}
  - {key: path, detailed_metric: true, rate_limit: {unit: year, requests_per_unit: 2}}";
    let policy = |name: &str, requests_per_unit, replaces| {
        Some(RateLimitPolicy { name: name.into(), unit: Year.into(), requests_per_unit, replaces, unlimited: false })
    };
    let keyed = |key: &str| RateLimitDescriptor { key: key.into(), ..Default::default() };
    let tier = Kind::ListValue(ListValue { values: vec![text("gold"), Value { kind: Some(Kind::BoolValue(true)) }] });
    let paid = RateLimitDescriptor {
        quota_mode: true,
        metadata: Some(Struct { fields: [("tier".to_owned(), Value { kind: Some(tier) })].into() }),
        rate_limit: policy("paid", 9, vec![RateLimitReplace { name: "base".into() }]),
        ..keyed("user")
    };
    let units = [Second, Minute, Hour, Day, Week, Month, Year];
    let mut rules = Vec::from(units.map(|unit| rule("unit", unit.as_str_name(), u32::MAX, unit)));
    rules.extend([
        RateLimitDescriptor {
            rate_limit: Some(RateLimitPolicy { unlimited: true, ..Default::default() }),
            ..keyed("free")
        },
        RateLimitDescriptor { shadow_mode: true, rate_limit: policy("base", 0, vec![]), ..keyed("base") },
        RateLimitDescriptor { descriptors: vec![paid], ..keyed("plan") },
        RateLimitDescriptor { detailed_metric: true, ..rule("path", "", 2, Year) },
    ]);

    let metrics_port = free_port();
    let prometheus = format!("127.0.0.1:{metrics_port}");
    let env = [("RESPONSE_DYNAMIC_METADATA", "true"), ("USE_PROMETHEUS", "true"), ("PROMETHEUS_ADDR", &prometheus)];
    let ((mut ads, from_xds), from_file) = (pair(&env).await, Weir::serve(file, &env[..1]));
    let mut stream = ads.subscription().await;
    assert_eq!(stream.push("1", &[config("d", rules)]).await.error_detail, None);
    assert_eq!(rlconfig(&from_xds).await, rlconfig(&from_file).await);
    assert_eq!(rlconfig(&from_xds).await.len(), 11);
    for call in ["free=a", "base=a", "base=a; plan=a,user=b", "path=home"] {
        let reply = async |weir: &Weir| {
            let mut reply = weir.client().await.send(message(call), None).await.unwrap();
            reply.statuses.iter_mut().for_each(|status| status.duration_until_reset = None);
            reply
        };
        assert_eq!(reply(&from_xds).await, reply(&from_file).await, "{call}");
    }
    let statistics = http::get(metrics_port, "/metrics", &[]).await.body;
    assert!(statistics.contains(r#"key1="path_home""#), "{statistics}");
}

#[tokio::test]
async fn the_last_good_limits_outlive_the_server() {
    let port = free_port();
    let weir = subscriber(port, &[]);
    weir.process.until_logged("no limits are coming from the xDS server").await;
    let (mut ads, client) = (Ads::start(port).await, weir.client().await);
    let mut stream = ads.subscription().await;
    stream.push("1", &allowing(3)).await;
    assert!(client.admits("user=a").await.unwrap());
    stream.fail();
    // A new stream proves that the loss was noticed.
    drop(ads.subscription().await);
    ads.stop().await;
    assert_eq!((limit_of(&client, "user=a").await, weir.get("/healthcheck").await.status), (Some(3), 200));

    // Envoy Gateway counts from 1 again after a restart.
    let mut ads = Ads::start(port).await;
    let mut stream = ads.subscription().await;
    assert_eq!(stream.first.version_info, "");
    stream.push("1", &allowing(10)).await;
    assert_eq!(client.call("user=a").await.statuses[0].limit_remaining, 8);
}

#[tokio::test]
async fn a_snapshot_above_4_mib_loads_unless_a_cap_is_set() {
    let value = |number| format!("{number:01000}");
    let snapshot = [config("d", (0..5_000).map(|number| rule("user", &value(number), number, Year)).collect())];
    assert!(snapshot[0].encoded_len() > 4 << 20);
    let (mut ads, weir) = pair(&[]).await;
    assert_eq!(ads.subscription().await.push("1", &snapshot).await.error_detail, None);
    assert_eq!(limit_of(&weir.client().await, &format!("user={}", value(4_999))).await, Some(4_999));

    let (mut ads, weir) = pair(&[("XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES", "1000")]).await;
    let stream = ads.subscription().await;
    stream.send("1", vec![Any { type_url: RateLimitConfig::type_url(), value: vec![0; 2_000] }]);
    weir.process.until_logged("the limit is: 1000 bytes").await;
}

#[tokio::test]
async fn retries_back_off_from_a_server_that_ends_each_stream_at_once() {
    let (mut ads, weir) = pair(&[("XDS_CLIENT_BACKOFF_JITTER", "false")]).await;
    let mut stream = ads.subscription().await;
    for (round, pause) in [50, 50, 100, 200, 400, 800].into_iter().enumerate() {
        // A snapshot before the failure must not reset the wait.
        if round % 2 == 1 {
            stream.push("1", &allowing(1)).await;
        }
        let failed = Instant::now();
        stream.fail();
        stream = ads.subscription().await;
        assert!(failed.elapsed() >= Duration::from_millis(pause), "round {round}");
    }
    assert_eq!(weir.process.log().matches("no limits are coming").count(), 1);
}

#[tokio::test]
async fn the_server_needs_the_right_authority_and_name() {
    let (authority, other) = (Authority::new(), Authority::new());
    let (named, own, expired) =
        (authority.issue("xds.test"), other.self_signed("xds.test", 4000), other.self_signed("xds.test", 2000));
    for (server, ca, name, refusal) in [
        (&named, &authority.certificate, "xds.test", None),
        (&named, &authority.certificate, "", Some("not valid for name")),
        (&named, &other.certificate, "xds.test", Some("UnknownIssuer")),
        (&own, &own.certificate, "xds.test", None),
        (&own, &own.certificate, "other.test", Some("not valid for name")),
        (&own, &authority.certificate, "xds.test", Some("invalid peer certificate")),
        (&expired, &expired.certificate, "xds.test", Some("expired")),
    ] {
        let port = free_port();
        let mut ads = Ads::start_tls(port, server, None).await;
        let env = [
            ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
            ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", ca),
            ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", name),
        ];
        let weir = subscriber(port, &env);
        match refusal {
            None => assert_eq!(ads.subscription().await.push("1", &allowing(1)).await.version_info, "1"),
            Some(cause) => weir.process.until_logged(cause).await,
        }
    }
}

#[tokio::test]
async fn a_new_stream_uses_the_authority_and_certificate_that_are_on_disk() {
    let (old, new, port) = (Authority::new(), Authority::new(), free_port());
    let (identity, renewed) = (old.issue_rsa("weir"), new.issue("weir"));
    let mut ads = Ads::start_tls(port, &old.issue("127.0.0.1"), Some(&old.certificate)).await;
    let env = [
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &old.certificate),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &identity.certificate),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_KEY", &identity.key),
    ];
    let weir = subscriber(port, &env);
    let mut stream = ads.subscription().await;
    stream.push("1", &allowing(1)).await;
    for (from, to) in [
        (&new.certificate, &old.certificate),
        (&renewed.certificate, &identity.certificate),
        (&renewed.key, &identity.key),
    ] {
        fs::copy(from, to).unwrap();
    }
    ads.stop().await;
    drop(stream);
    let mut ads = Ads::start_tls(port, &new.issue("127.0.0.1"), Some(&new.certificate)).await;
    ads.subscription().await.push("2", &allowing(2)).await;
    assert_eq!(limit_of(&weir.client().await, "user=a").await, Some(2));
}
