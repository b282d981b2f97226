//! An Envoy with one worker, which asks the rate-limit service about every request.

use std::process::Command;

use serde_json::{Value, json};

use crate::Outcome;
use crate::servers::{Server, free_ports};

/// Without a service, it has no rate-limit filter.
pub fn start_envoy(service: Option<&Server>) -> Outcome<Server> {
    let [port, backend_port] = free_ports()?;
    // Envoy applies no rate limit to a request that it answers itself, so a second listener is the backend.
    let front_filters = service.map(|_| rate_limit_filter()).into_iter().chain([router()]).collect();
    let front = listener(port, json!({"route": {"cluster": "backend"}}), front_filters);
    let backend = listener(backend_port, json!({"direct_response": {"status": 200}}), vec![router()]);
    let to_service = service.map(|service| cluster("service", service.port));
    let clusters: Vec<_> = to_service.into_iter().chain([cluster("backend", backend_port)]).collect();
    let config = json!({"static_resources": {"listeners": [backend, front], "clusters": clusters}});
    let mut command = Command::new("envoy");
    command.args(["--disable-hot-restart", "--concurrency", "1", "--config-yaml", &config.to_string()]);
    Server::start(&mut command, tempfile::tempdir()?, port, port)
}

fn listener(port: u16, mut route: Value, filters: Vec<Value>) -> Value {
    route["match"] = json!({"prefix": "/"});
    let host = json!({
        "name": "all",
        "domains": ["*"],
        "routes": [route],
        "rate_limits": [{"actions": [{"request_headers": {"header_name": "x-user", "descriptor_key": "user"}}]}],
    });
    let manager = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "bench",
        "route_config": {"virtual_hosts": [host]},
        "http_filters": filters,
    });
    json!({"address": address(port), "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]})
}

/// It fails closed and waits long, so that every 200 is the service's own verdict.
fn rate_limit_filter() -> Value {
    json!({"name": "ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
        "domain": "bench",
        "timeout": "5s",
        "failure_mode_deny": true,
        "rate_limit_service": {"transport_api_version": "V3", "grpc_service": {"envoy_grpc": {"cluster_name": "service"}}},
    }})
}

fn router() -> Value {
    json!({"name": "router", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}})
}

fn cluster(name: &str, port: u16) -> Value {
    json!({
        "name": name,
        "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
            "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
            "explicit_http_config": {"http2_protocol_options": {}},
        }},
        "load_assignment": {
            "cluster_name": name,
            "endpoints": [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}],
        },
    })
}

fn address(port: u16) -> Value {
    json!({"socket_address": {"address": "127.0.0.1", "port_value": port}})
}
