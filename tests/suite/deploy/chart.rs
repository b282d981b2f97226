//! The Helm chart.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::container::Container;
use super::{named, run, text, yaml};
use crate::support::grpc::{Client, RateLimitRequest, message};
use crate::support::redis::Redis;

const LEAST: [&str; 2] = ["--values=istio/values.yaml", "--set=image.repository=localhost/weir,redis.secretName=redis"];

/// The objects by kind, given the least values and then these.
pub fn render(values: &str) -> Result<BTreeMap<String, Value>, String> {
    let output =
        run("helm", &["template", "weir", "helm/weir", "--namespace=weir", LEAST[0], LEAST[1], "--set", values])?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&output).unwrap();
    Ok(objects.into_iter().map(|object| (text(&object["kind"]).to_owned(), object)).collect())
}

pub fn pod(objects: &BTreeMap<String, Value>) -> &Value {
    &objects["Deployment"]["spec"]["template"]["spec"]
}

#[test]
fn it_passes_helm_lint_and_has_weirs_version() {
    run("helm", &["lint", "--strict", "helm/weir", LEAST[0], LEAST[1], "--set=serviceMonitor.enabled=true"]).unwrap();
    assert_eq!(yaml("helm/weir/Chart.yaml")["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn it_refuses_values_that_could_not_work() {
    for (values, complaint) in [
        ("image.repository=", "set image.repository"),
        ("redis.secretName=", "each replica would count on its own"),
        ("limits=null", "set limits or existingLimitsConfigMap"),
        ("limits.shop.domain=shop", "shop must be text"),
    ] {
        let error = render(values).unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn by_default_the_pod_is_confined_and_outlasts_its_drain() {
    let objects = render("").unwrap();
    assert_eq!(Vec::from_iter(objects.keys()), ["ConfigMap", "Deployment", "PodDisruptionBudget", "Service"]);
    let pod = pod(&objects);
    let weir = named(&pod["containers"], "weir");
    assert_eq!(
        (&pod["securityContext"]["runAsNonRoot"], &weir["securityContext"]["readOnlyRootFilesystem"]),
        (&json!(true), &json!(true))
    );
    assert_eq!(
        (&named(&weir["env"], "WEIR_DRAIN")["value"], &pod["terminationGracePeriodSeconds"]),
        (&json!("5s"), &json!(30))
    );
    assert_eq!(named(&pod["volumes"], "limits")["configMap"]["name"], objects["ConfigMap"]["metadata"]["name"]);
    let labels = &objects["Deployment"]["spec"]["template"]["metadata"]["labels"];
    assert_eq!(&objects["Service"]["spec"]["selector"], labels);
    assert_eq!(&objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"], labels);
}

#[test]
fn its_options_take_effect() {
    let objects = render(
        "serviceMonitor.enabled=true,serviceMonitor.labels.release=watch,podDisruptionBudget.enabled=false,\
         existingLimitsConfigMap=mine,drainSeconds=60,replicas=1,redis.secretName=,\
         env.WEIR_MAX_VALUE_SERIES=1000000,env.SHADOW_MODE=false,env.PORT=9000,env.HOST=::",
    )
    .unwrap();
    assert_eq!(Vec::from_iter(objects.keys()), ["Deployment", "Service", "ServiceMonitor"]);
    let (pod, monitor) = (pod(&objects), &objects["ServiceMonitor"]);
    assert_eq!(monitor["metadata"]["labels"]["release"], "watch");
    assert_eq!(
        named(&objects["Service"]["spec"]["ports"], text(&monitor["spec"]["endpoints"][0]["port"]))["targetPort"],
        "http"
    );
    assert_eq!(named(&pod["volumes"], "limits")["configMap"]["name"], "mine");
    assert_eq!(pod["terminationGracePeriodSeconds"], 85);
    let weir = named(&pod["containers"], "weir");
    let values = ["WEIR_MAX_VALUE_SERIES", "SHADOW_MODE", "HOST"].map(|name| text(&named(&weir["env"], name)["value"]));
    assert_eq!(values, ["1000000", "false", "::"]);
    assert_eq!(named(&weir["ports"], "http")["containerPort"], 9000);
}

#[tokio::test]
async fn its_container_counts_in_the_redis_that_the_secret_names() {
    let (objects, redis) = (render("").unwrap(), Redis::start_with("redis-server", "requirepass secret"));
    let secret = json!({"url": redis.address(), "auth": "secret"});
    let weir = Container::of_pod(&pod(&objects)["containers"][0], &objects["ConfigMap"]["data"], &secret).await;
    let call = RateLimitRequest { domain: "ingress".into(), ..message("user=ann") };
    let reply = Client::connect(weir.grpc_port).await.send(call, None).await.unwrap();
    assert_eq!((reply.statuses[0].limit_remaining, redis.keys().len()), (4, 1));
}
