//! Each of envoyproxy/ratelimit's variables is honoured, draws one line, or stops the start.

use std::collections::BTreeMap;
use std::process::Command;

use regex::Regex;

use super::{allowing, launch};
use crate::support::certificates::Authority;
use crate::support::process::free_port;
use crate::support::weir::{BINARY, Weir};

/// All that it reads, and the one that Envoy Gateway sets in vain.
const VARIABLES: &str = "
    BACKEND_TYPE CACHE_KEY_PREFIX CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS CONFIG_GRPC_XDS_CLIENT_TLS_CERT
    CONFIG_GRPC_XDS_CLIENT_TLS_KEY CONFIG_GRPC_XDS_NODE_ID CONFIG_GRPC_XDS_NODE_METADATA
    CONFIG_GRPC_XDS_SERVER_CONNECT_RETRY_INTERVAL CONFIG_GRPC_XDS_SERVER_TLS_CACERT CONFIG_GRPC_XDS_SERVER_TLS_SAN
    CONFIG_GRPC_XDS_SERVER_URL CONFIG_GRPC_XDS_SERVER_USE_TLS CONFIG_TYPE DEBUG_HOST DEBUG_PORT DISABLE_STATS
    EXPIRATION_JITTER_MAX_SECONDS EXTRA_TAGS FORCE_START_WITHOUT_INITIAL_CONFIG GRPC_CLIENT_TLS_CACERT
    GRPC_CLIENT_TLS_SAN GRPC_HOST GRPC_MAX_CONNECTION_AGE GRPC_MAX_CONNECTION_AGE_GRACE GRPC_PORT
    GRPC_SERVER_TLS_CA_CERT GRPC_SERVER_TLS_CERT GRPC_SERVER_TLS_KEY GRPC_SERVER_USE_TLS GRPC_UDS
    HEALTHY_WITH_AT_LEAST_ONE_CONFIG_LOADED HOST LIMIT_LIMIT_HEADER LIMIT_REMAINING_HEADER LIMIT_RESET_HEADER
    LIMIT_RESPONSE_HEADERS_ENABLED LOCAL_CACHE_SIZE_IN_BYTES LOG_FORMAT LOG_LEVEL MEMCACHE_MAX_IDLE_CONNS
    MERGE_DOMAIN_CONFIG NEAR_LIMIT_RATIO PORT PROMETHEUS_ADDR PROMETHEUS_MAPPER_YAML PROMETHEUS_PATH
    PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS QUOTA_MODE REDIS_AUTH REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR
    REDIS_CLUSTER_PIPELINE_PARALLELISM REDIS_HEALTH_CHECK_ACTIVE_CONNECTION REDIS_PERSECOND REDIS_PERSECOND_AUTH
    REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM REDIS_PERSECOND_PIPELINE_LIMIT REDIS_PERSECOND_PIPELINE_WINDOW
    REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR REDIS_PERSECOND_POOL_SIZE REDIS_PERSECOND_SENTINEL_AUTH
    REDIS_PERSECOND_TIMEOUT REDIS_PERSECOND_TLS REDIS_PERSECOND_TYPE REDIS_PERSECOND_URL REDIS_PIPELINE_LIMIT
    REDIS_PIPELINE_WINDOW REDIS_POOL_ON_EMPTY_BEHAVIOR REDIS_POOL_SIZE REDIS_SENTINEL_AUTH
    REDIS_STARTUP_INITIAL_INTERVAL REDIS_STARTUP_MAX_ELAPSED_TIME REDIS_STARTUP_MAX_INTERVAL REDIS_TIMEOUT REDIS_TLS
    REDIS_TLS_CACERT REDIS_TLS_CLIENT_CERT REDIS_TLS_CLIENT_KEY REDIS_TLS_SKIP_HOSTNAME_VERIFICATION REDIS_TYPE
    REDIS_URL RESPONSE_DYNAMIC_METADATA RUNTIME_APPDIRECTORY RUNTIME_IGNOREDOTFILES RUNTIME_ROOT
    RUNTIME_SUBDIRECTORY RUNTIME_WATCH_ROOT SANITIZE_DESCRIPTOR_METRIC_DOTS SHADOW_MODE STATSD_HOST STATSD_PORT
    STATS_FLUSH_INTERVAL STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT TRACING_ENABLED TRACING_EXPORTER_PROTOCOL
    TRACING_SAMPLING_RATE TRACING_SERVICE_INSTANCE_ID TRACING_SERVICE_NAME TRACING_SERVICE_NAMESPACE
    USE_CALENDAR_MONTH_RATE_LIMIT USE_DOG_STATSD USE_DOG_STATSD_MOGRIFIERS USE_PROMETHEUS USE_STATSD
    XDS_CLIENT_BACKOFF_INITIAL_INTERVAL XDS_CLIENT_BACKOFF_JITTER XDS_CLIENT_BACKOFF_MAX_INTERVAL
    XDS_CLIENT_BACKOFF_RANDOM_FACTOR XDS_CLIENT_MAX_MSG_SIZE_IN_BYTES MEMCACHE_HOST_PORT MEMCACHE_SRV
    MEMCACHE_TLS MEMCACHE_SRV_REFRESH MEMCACHE_TLS_CACERT MEMCACHE_TLS_CLIENT_CERT MEMCACHE_TLS_CLIENT_KEY
    MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION REDIS_SOCKET_TYPE REDIS_PERSECOND_SOCKET_TYPE";

/// The variables that draw a line when all of `names` are set, with the reason given.
fn without_effect(names: &[&str]) -> BTreeMap<String, String> {
    let env: Vec<_> = names.iter().map(|&name| (name, "1")).collect();
    let log = Weir::serve(&allowing("d", 1), &env).process.log();
    let lines = pairs(r"WARN (\w+) has no effect: (.*)", &log);
    assert_eq!(lines.len(), log.matches("has no effect").count(), "{log}");
    lines
}

fn pairs(pattern: &str, text: &str) -> BTreeMap<String, String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| (found[1].into(), found[2].into())).collect()
}

#[test]
fn each_variable_is_a_setting_or_draws_the_line_that_the_docs_give() {
    let help = Command::new(BINARY).env_clear().args(["serve", "--help"]).output().unwrap().stdout;
    let settings = pairs(r"\[env:\s+(\w+)(\])", &String::from_utf8(help).unwrap());
    let documented = pairs(r"(?m)^\| `([A-Z_]+)` \| ([^|]*) \|$", include_str!("../../../docs/migration.md"));
    let mut others: Vec<_> = VARIABLES.split_whitespace().filter(|&name| !settings.contains_key(name)).collect();
    others.sort();
    assert_eq!(others, documented.keys().collect::<Vec<_>>());
    assert_eq!(without_effect(&others), documented);
    assert_eq!(without_effect(&[]), BTreeMap::new());
}

#[tokio::test]
async fn a_setting_that_cannot_be_honoured_stops_the_start_and_is_named() {
    let (authority, root) = (Authority::new(), tempfile::tempdir().unwrap());
    let (server, other) = (authority.issue("weir.test"), authority.issue("other.test"));
    let url = format!("127.0.0.1:{}", free_port());
    let base = [
        ("RUNTIME_ROOT", root.path().to_str().unwrap()),
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &server.certificate),
        ("GRPC_SERVER_TLS_KEY", &server.key),
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &url),
        ("CONFIG_GRPC_XDS_SERVER_USE_TLS", "true"),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", &authority.certificate),
    ];
    for (name, value, message) in [
        ("GRPC_SERVER_TLS_KEY", "", "GRPC_SERVER_USE_TLS needs"),
        ("GRPC_SERVER_TLS_KEY", &other.key, "TLS for gRPC"),
        ("GRPC_CLIENT_TLS_CACERT", "missing.crt", "missing.crt"),
        ("GRPC_CLIENT_TLS_CACERT", &server.key, &server.key),
        ("GRPC_CLIENT_TLS_SAN", "envoy.test", "GRPC_CLIENT_TLS_SAN needs GRPC_CLIENT_TLS_CACERT"),
        ("GRPC_SERVER_USE_TLS", "yes", "grpc-server-use-tls"),
        ("WEIR_MAX_VALUE_SERIES", "0", "max-value-series"),
        ("GRPC_MAX_CONNECTION_AGE", "soon", "expected a duration"),
        ("CONFIG_TYPE", "GRPC_XDS_DELTA", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", "127.0.0.1:port", "CONFIG_GRPC_XDS_SERVER_URL"),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "missing.crt", "TLS for xDS"),
        ("CONFIG_GRPC_XDS_SERVER_TLS_SAN", "not a name", "CONFIG_GRPC_XDS_SERVER_TLS_SAN"),
        ("CONFIG_GRPC_XDS_CLIENT_TLS_CERT", &server.certificate, "config-grpc-xds-client-tls-key"),
        ("CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS", "s3cret", "CONFIG_GRPC_XDS_CLIENT_ADDITIONAL_HEADERS"),
    ] {
        let log = launch::refusal(&[&base[..], &[(name, value)]].concat()).await;
        assert!(log.contains(message) && !log.contains("s3cret"), "{name}={value}: {log}");
    }
}

#[tokio::test]
async fn a_broken_file_or_a_missing_root_stops_the_start() {
    let root = tempfile::tempdir().unwrap();
    std::fs::write(root.path().join("config.yaml"), "domain: d\nunknown: 1").unwrap();
    for (path, message) in [(root.path(), "config.yaml:2:1: unknown key"), (&root.path().join("gone"), "No such file")]
    {
        let log = launch::refusal(&[("RUNTIME_ROOT", path.to_str().unwrap())]).await;
        assert!(log.contains(message), "{log}");
    }
}

#[test]
fn certificates_without_their_switch_draw_a_warning() {
    let url = format!("127.0.0.1:{}", free_port());
    let weir = launch::standalone(&[
        ("CONFIG_TYPE", "GRPC_XDS_SOTW"),
        ("CONFIG_GRPC_XDS_SERVER_URL", &url),
        ("CONFIG_GRPC_XDS_SERVER_TLS_CACERT", "ca.crt"),
        ("GRPC_CLIENT_TLS_CACERT", "ca.crt"),
    ]);
    let log = weir.process.log();
    assert!(
        log.contains("plaintext: GRPC_SERVER_USE_TLS") && log.contains("plaintext: CONFIG_GRPC_XDS_SERVER_USE_TLS"),
        "{log}"
    );
}
