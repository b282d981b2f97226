//! envoyproxy/ratelimit's variables that have no purpose in Weir.

use std::env;

use tracing::warn;

const UNUSED: [(&[&str], &str); 9] = [
    (
        &[
            "REDIS_POOL_SIZE",
            "REDIS_POOL_ON_EMPTY_BEHAVIOR",
            "REDIS_PERSECOND_POOL_SIZE",
            "REDIS_PERSECOND_POOL_ON_EMPTY_BEHAVIOR",
        ],
        "each worker has one connection to each Redis",
    ),
    (
        &[
            "REDIS_PIPELINE_WINDOW",
            "REDIS_PIPELINE_LIMIT",
            "REDIS_CLUSTER_PIPELINE_PARALLELISM",
            "REDIS_PERSECOND_PIPELINE_WINDOW",
            "REDIS_PERSECOND_PIPELINE_LIMIT",
            "REDIS_PERSECOND_CLUSTER_PIPELINE_PARALLELISM",
        ],
        "calls that wait together always go to Redis together",
    ),
    (
        &["REDIS_STARTUP_INITIAL_INTERVAL", "REDIS_STARTUP_MAX_INTERVAL", "REDIS_STARTUP_MAX_ELAPSED_TIME"],
        "Weir starts without Redis, and keeps trying it",
    ),
    (&["REDIS_CLOSE_CONNECTION_ON_READONLY_ERROR"], "a demoted master is always left"),
    (&["EXPIRATION_JITTER_MAX_SECONDS"], "a key always expires 5 s after it stops counting"),
    (&["LOCAL_CACHE_SIZE_IN_BYTES"], "floods are always kept off Redis, in fixed memory"),
    (&["MEMCACHE_MAX_IDLE_CONNS"], "connections to Memcached are kept as they are needed"),
    (
        &[
            "MEMCACHE_SRV_REFRESH",
            "MEMCACHE_TLS_CACERT",
            "MEMCACHE_TLS_CLIENT_CERT",
            "MEMCACHE_TLS_CLIENT_KEY",
            "MEMCACHE_TLS_SKIP_HOSTNAME_VERIFICATION",
        ],
        "Weir reaches Memcached only by MEMCACHE_HOST_PORT, without TLS",
    ),
    (
        &["GRPC_SERVER_TLS_CA_CERT"],
        "envoyproxy/ratelimit does not read it either; GRPC_CLIENT_TLS_CACERT checks clients",
    ),
];

pub fn warn_of_unused_variables() {
    for (names, reason) in UNUSED {
        for name in names.iter().filter(|name| env::var_os(name).is_some_and(|value| !value.is_empty())) {
            warn!("{name} has no effect: {reason}");
        }
    }
}
