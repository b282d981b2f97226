//! The examples for Compose, Istio, Envoy Gateway and a sidecar. Each allows a user five requests a minute.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::container::{Container, envoy};
use super::{chart, items, named, path, read, run, text, yaml};
use crate::support::process::free_port;
use crate::support::redis::Redis;

const FIVE_OF_SIX: [u16; 6] = [200, 200, 200, 200, 200, 429];
const MANAGER: &str = "/static_resources/listeners/0/filter_chains/0/filters/0/typed_config";

#[test]
fn envoy_accepts_each_config_as_it_is() {
    for config in ["compose/envoy.yaml", "sidecar/envoy.yaml"] {
        run("envoy", &["--mode", "validate", "--config-path", config]).unwrap();
    }
}

#[tokio::test]
async fn the_services_of_the_compose_file_limit_a_user() {
    let project = run("docker-compose", &["--file=compose/compose.yaml", "config", "--format=json"]).unwrap();
    let services = &serde_json::from_str::<Value>(&project).unwrap()["services"];
    let (service, redis) = (&services["weir"], Redis::start());
    assert!(path(text(&service["build"]["context"])).join(text(&service["build"]["dockerfile"])).is_file());

    let mut env: BTreeMap<String, String> = serde_json::from_value(service["environment"].clone()).unwrap();
    let named_redis = env.insert("REDIS_URL".into(), redis.address()).unwrap();
    assert!(services[named_redis.strip_suffix(":6379").unwrap()].is_object());
    let [source, target] = ["source", "target"].map(|end| text(&service["volumes"][0][end]));
    let files = [(format!("{target}/example.yaml"), read(&format!("{source}/example.yaml")))];
    let weir = Container::start(&service["command"], env, &files);

    let envoy = envoy(&yaml(text(&services["envoy"]["volumes"][0]["source"])), &[(8081, weir.grpc_port)]);
    assert_eq!(envoy.statuses("ann", 6).await, FIVE_OF_SIX);
    assert_eq!(redis.keys().len(), 1);
}

#[tokio::test]
async fn istios_patches_make_an_envoy_ask_the_charts_weir() {
    let (objects, redis) = (chart::render("").unwrap(), Redis::start());
    let secret = json!({"url": redis.address()});
    let weir = Container::of_pod(&chart::pod(&objects)["containers"][0], &objects["ConfigMap"]["data"], &secret).await;

    let filter = yaml("istio/envoyfilter.yaml");
    let patch = |place: &str| {
        items(&filter["spec"]["configPatches"]).find(|patch| patch["applyTo"] == place).unwrap()["patch"]["value"]
            .clone()
    };
    let mut config = yaml("compose/envoy.yaml");
    let manager = config.pointer_mut(MANAGER).unwrap();
    manager["use_remote_address"] = true.into();
    manager["http_filters"][0] = patch("HTTP_FILTER");
    manager["route_config"]["virtual_hosts"][0]["rate_limits"] = patch("VIRTUAL_HOST")["rate_limits"].take();
    // The name that Istio gives the Service's cluster.
    let service = &objects["Service"];
    let [name, namespace] = ["name", "namespace"].map(|key| text(&service["metadata"][key]));
    let port = &named(&service["spec"]["ports"], "grpc")["port"];
    config["static_resources"]["clusters"][0]["name"] =
        format!("outbound|{port}||{name}.{namespace}.svc.cluster.local").into();

    assert_eq!(envoy(&config, &[(8081, weir.grpc_port)]).statuses("ann", 6).await, FIVE_OF_SIX);
    assert!(redis.keys().iter().any(|key| key.contains("remote_address")));
}

#[test]
fn envoy_gateway_is_given_a_local_image_and_the_store_that_a_global_limit_needs() {
    let gateway = &yaml("envoy-gateway/values.yaml")["config"]["envoyGateway"];
    assert!(
        text(&gateway["provider"]["kubernetes"]["rateLimitDeployment"]["container"]["image"]).starts_with("localhost/")
    );
    assert!(yaml("envoy-gateway/policy.yaml")["spec"]["rateLimit"]["global"].is_object());
    weir::RedisServer::parse(weir::RedisTopology::Single, text(&gateway["rateLimit"]["backend"]["redis"]["url"]))
        .unwrap();
}

#[tokio::test]
async fn two_sidecars_with_their_envoys_share_one_limit() {
    let (redis, application) = (Redis::start(), free_port());
    let listener = TcpListener::bind(("127.0.0.1", application)).await.unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(async || "Hello.")).into_future());

    let pod = &yaml("sidecar/deployment.yaml")["spec"]["template"]["spec"];
    let (sidecar, proxy) = (named(&pod["initContainers"], "weir"), named(&pod["containers"], "envoy"));
    let socket = text(&named(&sidecar["env"], "GRPC_UDS")["value"]);
    for container in [sidecar, proxy] {
        assert!(socket.starts_with(text(&named(&container["volumeMounts"], "socket")["mountPath"])));
    }
    for port in ["PORT", "DEBUG_PORT"].map(|name| text(&named(&sidecar["env"], name)["value"])) {
        assert!(!["8080", "10000"].contains(&port));
    }

    let (limits, secret) = (json!({"limits.yaml": read("sidecar/limits.yaml")}), json!({"url": redis.address()}));
    let start_pod = async || {
        let weir = Container::of_pod(sidecar, &limits, &secret).await;
        let config =
            read("sidecar/envoy.yaml").replace(socket, &format!("{}{socket}", weir.process.folder.path().display()));
        (envoy(&serde_saphyr::from_str(&config).unwrap(), &[(8080, application)]), weir)
    };
    let pods = [start_pod().await, start_pod().await];
    let mut statuses = Vec::new();
    for (envoy, _) in pods.iter().cycle().take(7) {
        statuses.push(envoy.get_as("ann").await.status);
    }
    assert_eq!(statuses, [200, 200, 200, 200, 200, 429, 429]);
    assert_eq!(pods[1].0.get_as("bob").await.body, "Hello.");
}
