//! SIGTERM, and a rolling restart behind Envoy.

use std::cell::Cell;

use futures_util::future::join_all;
use nix::sys::signal::Signal;

use super::rig::path::Path;
use super::rig::raw_client::RawClient;
use super::rig::{AMPLE_LIMIT, ample_limits, denying_rule, load};
use crate::support::calls::{limits, user_rule};
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

#[tokio::test]
async fn sigterm_reports_unhealthy_serves_on_sends_goaway_and_finishes_calls_in_flight() {
    let redis = Redis::start();
    let mut weir = Weir::serve_on(&redis, &ample_limits(), &[("WEIR_DRAIN", "2s")]);
    weir.process.signal(Signal::SIGTERM);
    eventually("Weir reports unhealthy", async || weir.get("/healthcheck").await.status != 200).await;
    let client = RawClient::connect(weir.grpc_port).await;
    assert!(client.admits("user=a").await.unwrap());

    redis.process.signal(Signal::SIGSTOP);
    let in_flight = client.start("user=a").await.unwrap();
    eventually("new calls are turned away", async || client.admits("unlimited=a").await.is_err()).await;
    let goaway = client.admits("unlimited=a").await.unwrap_err();
    assert!(goaway.is_go_away() && goaway.reason() == Some(h2::Reason::NO_ERROR), "{goaway}");

    redis.process.signal(Signal::SIGCONT);
    assert!(in_flight.admitted().await.unwrap());
    assert!(weir.process.exit().await.success());
}

#[tokio::test]
async fn a_rolling_restart_behind_an_envoy_that_fails_closed_gives_no_500() {
    let _turn = load::turn().await;
    let redis = Redis::start();
    let limits = format!("{{domain: demo, descriptors: [{}]}}", user_rule(AMPLE_LIMIT));
    // A prefix for each, so that the counters show who has served.
    let serve = |prefix| Weir::serve_on(&redis, &limits, &[("WEIR_DRAIN", "1500ms"), ("CACHE_KEY_PREFIX", prefix)]);
    let served = |index: usize| -> usize {
        let keys: Vec<String> = redis.run(&format!("KEYS {index}*user=ann*"));
        keys.iter().map(|key| redis.run::<usize>(&format!("GET {key}"))).sum()
    };
    let mut replicas = ["0", "1"].map(serve);
    let second = format!(
        "port_value: 8081}}}}}}
              - endpoint: {{address: {{socket_address: {{address: 127.0.0.1, port_value: {}}}}}}}",
        replicas[1].grpc_port
    );
    let checked = "- name: weir
      health_checks:
        - {grpc_health_check: {}, timeout: 10s, interval: 0.1s, no_traffic_interval: 0.1s,
           unhealthy_threshold: 1, healthy_threshold: 1}";
    let edits = [FAIL_CLOSED, ("port_value: 8081}}}", &second), ("- name: weir", checked)];
    let envoy = Envoy::demo(replicas[0].grpc_port, &edits);
    eventually("Envoy is ready", async || envoy.get_as("first").await.status == 200).await;

    let done = Cell::new(false);
    let caller = async |_| {
        let mut statuses = Vec::new();
        while !done.get() {
            statuses.push(envoy.get_as("ann").await.status);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        statuses
    };
    let restart = async {
        eventually("Envoy uses both replicas", async || served(0) > 0 && served(1) > 0).await;
        for (index, weir) in replicas.iter_mut().enumerate() {
            weir.process.signal(Signal::SIGTERM);
            assert!(weir.process.exit().await.success());
            let before = served(index);
            weir.process.restart();
            eventually("Envoy uses the new process", async || served(index) > before).await;
        }
        done.set(true);
    };
    let statuses = tokio::join!(join_all((0..8).map(caller)), restart).0.concat();
    let failed = statuses.iter().filter(|&&status| status != 200).count();
    eprintln!("rolling restart: {failed} of {} requests failed", statuses.len());
    assert_eq!(failed, 0);
    assert_eq!(served(0) + served(1), statuses.len());
}

#[tokio::test]
async fn the_exit_waits_for_undos_and_recorded_costs() {
    let redis = Redis::start();
    let path = Path::to(&redis);
    let mut weir = Weir::serve(&limits(&denying_rule(AMPLE_LIMIT)), &[("REDIS_URL", &path.address())]);
    let client = weir.client().await;
    eventually("Weir is connected", async || client.admits("user=first").await.unwrap()).await;
    path.set_stalled(true);
    // The first is on its way when Redis comes to count as down, and the second waits in the queue.
    assert!(!client.admits("user=refused").await.unwrap());
    eventually("Redis counts as down", async || weir.metric("weir_store_up").await == 0.0).await;
    assert!(!client.admits("user=reported +7").await.unwrap());

    weir.process.signal(Signal::SIGINT);
    eventually("the port is closed", async || std::net::TcpStream::connect(("127.0.0.1", weir.grpc_port)).is_err())
        .await;
    path.set_stalled(false);
    assert!(weir.process.exit().await.success());
    let count = |user| redis.run::<u64>(&format!("GET {}", redis.run::<Vec<String>>(&format!("KEYS *{user}*"))[0]));
    assert_eq!([count("refused"), count("reported")], [0, 7]);
}
