//! envoyproxy/ratelimit's statistics over StatsD and DogStatsD, and at `/stats`.

use std::net::TcpListener;

use super::sinks::Sink;
use super::{Exporting, allowing, repeat, replace_limits, stats, stop};
use crate::support::calls::limits;
use crate::support::grpc::message;
use crate::support::process::{eventually, free_port};
use crate::support::weir::Weir;

const USER_HITS: &str = "ratelimit.service.rate_limit.d.user.total_hits";

fn ten_for_each_user() -> String {
    limits(&format!("{{key: user, {}}}", allowing(10)))
}

#[tokio::test]
async fn statsd_and_the_stats_page_count_hits_under_the_same_names() {
    let rules = format!(
        "{{key: user, {0}}}, {{key: ip, value: '10.0.0.1:80', descriptors: [{{key: path, shadow_mode: true, {0}}}]}}",
        allowing(10)
    );
    let sink = Sink::statsd().await;
    let weir = Weir::serve(&limits(&rules), &sink.env(&[]));
    let client = weir.client().await;
    repeat(&client, "user=a", 12).await;
    client.call("user=a -3").await;
    client.call("ip=10.0.0.1:80,path=/ +15").await;
    client.send(Default::default(), None).await.unwrap_err();

    let expected = [
        ("ratelimit.service.call.should_rate_limit.service_error", 1),
        ("ratelimit.service.config_load_success", 1),
        ("ratelimit.service.rate_limit.d.ip_10_0_0_1_80.path.near_limit", 2),
        ("ratelimit.service.rate_limit.d.ip_10_0_0_1_80.path.over_limit", 5),
        ("ratelimit.service.rate_limit.d.ip_10_0_0_1_80.path.shadow_mode", 5),
        ("ratelimit.service.rate_limit.d.ip_10_0_0_1_80.path.total_hits", 15),
        ("ratelimit.service.rate_limit.d.user.near_limit", 2),
        ("ratelimit.service.rate_limit.d.user.over_limit", 2),
        (USER_HITS, 12),
        ("ratelimit.service.rate_limit.d.user.total_negative_hits", 3),
        ("ratelimit.service.rate_limit.d.user.within_limit", 10),
        ("ratelimit_server.ShouldRateLimit.total_requests", 15),
    ];
    for (name, total) in expected {
        sink.reaches(name, total).await;
    }
    assert_eq!(sink.counters().len(), expected.len());
    assert_eq!(stats(&weir).await, expected.map(|(name, total)| format!("{name}: {total}\n")).concat());
    let is_timing =
        |line: &&String| line.starts_with("ratelimit_server.ShouldRateLimit.response_time:") && line.ends_with("|ms");
    eventually("each call is timed", async || sink.lines().iter().filter(is_timing).count() == 15).await;
}

#[tokio::test]
async fn statsd_is_on_by_default_under_the_name_ratelimit_and_tags_are_part_of_its_names() {
    let sink = Sink::statsd().await;
    let env =
        [("USE_STATSD", ""), ("RUNTIME_ROOT", "."), ("BACKEND_TYPE", "memory"), ("EXTRA_TAGS", "zone:a.1,env:prod")];
    let weir = Weir::as_ratelimit(&[("config/d.yaml", &ten_for_each_user())], &[], &sink.env(&env));
    weir.client().await.call("user=a").await;
    sink.reaches(&format!("{USER_HITS}.__env=prod.__zone=a_1"), 1).await;
}

#[tokio::test]
async fn dogstatsd_gets_the_first_fitting_mogrifier_and_datadogs_own_tags() {
    let sink = Sink::dogstatsd().await;
    let env = sink.env(&[
        ("EXTRA_TAGS", "zone:a"),
        ("DD_ENV", "prod"),
        ("USE_DOG_STATSD_MOGRIFIERS", "hits,REST"),
        ("DOG_STATSD_MOGRIFIER_HITS_PATTERN", r"^ratelimit\.service\.rate_limit\.(\w+)\.(.*)\.(total)_hits$"),
        ("DOG_STATSD_MOGRIFIER_HITS_NAME", "limits.$3_units"),
        ("DOG_STATSD_MOGRIFIER_HITS_TAGS", "domain:$1,rule:$2"),
        ("DOG_STATSD_MOGRIFIER_REST_PATTERN", r"^ratelimit\.service\.rate_limit\..*\.(\w+)$"),
        ("DOG_STATSD_MOGRIFIER_REST_NAME", "limits.$1"),
    ]);
    let weir = Weir::serve(&ten_for_each_user(), &env);
    repeat(&weir.client().await, "user=a", 11).await;
    sink.reaches("limits.total_units|#env:prod,zone:a,domain:d,rule:user", 11).await;
    sink.reaches("limits.over_limit|#env:prod,zone:a", 1).await;
    sink.reaches("ratelimit_server.ShouldRateLimit.total_requests|#env:prod,zone:a", 11).await;
}

#[tokio::test]
async fn dogstatsd_splits_a_large_flush_between_lines() {
    let sink = Sink::dogstatsd().await;
    let weir = Weir::serve(&limits(&format!("{{key: user, detailed_metric: true, {}}}", allowing(10))), &sink.env(&[]));
    weir.client().await.call(&(0..100).map(|user| format!("user={user}")).collect::<Vec<_>>().join(";")).await;
    for user in 0..100 {
        sink.reaches(&format!("ratelimit.service.rate_limit.d.user_{user}.total_hits"), 1).await;
    }
}

#[tokio::test]
async fn a_missing_server_costs_one_log_line_and_no_counts() {
    let port = free_port();
    let env = [("USE_STATSD", "true"), ("STATSD_HOST", "127.0.0.1"), ("STATSD_PORT", &port.to_string())];
    let weir = Weir::serve(&ten_for_each_user(), &[&env[..], &[("STATS_FLUSH_INTERVAL", "10ms")]].concat());
    let complaints = || weir.process.log().matches("cannot send statistics").count();
    let client = weir.client().await;
    eventually("Weir complains", async || complaints() > 0).await;
    // Long enough for dozens of flushes.
    repeat(&client, "user=a", 500).await;
    assert_eq!(complaints(), 1);

    let sink = Sink::statsd_on(port).await;
    sink.reaches(USER_HITS, 500).await;
    sink.close().await;
    eventually("Weir notices the second outage", async || complaints() >= 2).await;
    repeat(&client, "user=a", 3).await;
    Sink::statsd_on(port).await.reaches(USER_HITS, 3).await;
}

#[tokio::test]
async fn a_server_that_stops_reading_gets_every_count_once_when_it_goes_on() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    // Long lines, so that a few calls fill the sockets' buffers.
    let tag = format!("pad:{}", "x".repeat(20_000));
    let env = [
        ("USE_STATSD", "true"),
        ("STATSD_HOST", "127.0.0.1"),
        ("STATSD_PORT", &port),
        ("STATS_FLUSH_INTERVAL", "20ms"),
        ("EXTRA_TAGS", &tag),
    ];
    let weir = Weir::serve(&limits(&format!("{{key: user, detailed_metric: true, {}}}", allowing(10))), &env);
    let client = weir.client().await;
    let everyone = (0..200).map(|user| format!("user={user}")).collect::<Vec<_>>().join(";");
    client.call(&everyone).await;
    weir.process.until_logged("cannot send statistics").await;
    client.call(&everyone).await;

    let sink = Sink::statsd_from(listener);
    let timings = || sink.lines().iter().filter(|line| line.ends_with("|ms")).count();
    let hits = || sink.counters().into_iter().filter(|(name, _)| name.contains(".total_hits")).map(|(_, count)| count);
    eventually("all has arrived", async || timings() == 2 && hits().sum::<u64>() >= 400).await;
    assert_eq!(hits().collect::<Vec<_>>(), [2; 200]);
}

#[tokio::test]
async fn a_missing_dogstatsd_agent_gets_the_counts_when_it_is_back() {
    let port = free_port();
    let env = [("USE_DOG_STATSD", "true"), ("STATSD_HOST", "127.0.0.1"), ("STATSD_PORT", &port.to_string())];
    let weir = Weir::serve(&ten_for_each_user(), &[&env[..], &[("STATS_FLUSH_INTERVAL", "10ms")]].concat());
    repeat(&weir.client().await, "user=a", 100).await;
    weir.process.until_logged("cannot send statistics").await;

    let sink = Sink::dogstatsd_on(port).await;
    sink.reaches(USER_HITS, 100).await;
    sink.reaches("ratelimit.service.config_load_success", 1).await;
    assert_eq!(weir.process.log().matches("cannot send statistics").count(), 1);
}

#[tokio::test]
async fn the_last_counts_are_sent_at_exit() {
    let sink = Sink::statsd().await;
    let mut weir = Weir::serve(&ten_for_each_user(), &sink.env(&[("STATS_FLUSH_INTERVAL", "1h")]));
    repeat(&weir.client().await, "user=a", 3).await;
    stop(&mut weir).await;
    sink.reaches(USER_HITS, 3).await;
}

#[tokio::test]
async fn disable_stats_turns_off_the_sinks_and_leaves_weirs_own_metrics() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port().to_string();
    let env = [("DISABLE_STATS", "true"), ("USE_STATSD", "true"), ("STATSD_HOST", "127.0.0.1"), ("STATSD_PORT", &port)];
    let Exporting { mut weir, .. } = Exporting::serve(&ten_for_each_user(), &env);
    weir.client().await.send(message("user=a"), None).await.unwrap();
    assert_eq!(weir.metric(r#"weir_calls_total{result="admitted"}"#).await, 1.0);
    stop(&mut weir).await;
    assert!(!weir.process.log().contains("listening for Prometheus"));
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
async fn every_view_keeps_its_counts_across_a_reload() {
    let sink = Sink::statsd().await;
    let before = format!("{{key: user, {0}}}, {{key: gone, {0}}}", allowing(10));
    let exporting = Exporting::serve(&limits(&before), &sink.env(&[]));
    let (weir, client) = (&exporting.weir, exporting.weir.client().await);
    repeat(&client, "user=a; gone=a", 3).await;
    sink.reaches(USER_HITS, 3).await;
    client.call("gone=a").await;

    replace_limits(weir, &limits(&format!("{{key: user, {}}}", allowing(20))));
    sink.reaches("ratelimit.service.config_load_success", 2).await;
    repeat(&client, "user=a", 2).await;

    sink.reaches(USER_HITS, 5).await;
    sink.reaches("ratelimit.service.rate_limit.d.gone.total_hits", 4).await;
    assert!(stats(weir).await.contains(&format!("{USER_HITS}: 5\n")));
    assert_eq!(
        exporting.page().await.samples("ratelimit_service_rate_limit_total_hits"),
        [r#"ratelimit_service_rate_limit_total_hits{domain="d",key1="user"} 5"#]
    );
    assert_eq!(weir.metric(r#"weir_decisions_total{domain="d",rule="user",outcome="within_limit"}"#).await, 5.0);
}
