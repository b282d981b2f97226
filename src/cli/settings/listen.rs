//! Where to listen, and with how many threads.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread::available_parallelism;
use std::time::Duration;

use clap::Args;

use super::Persona;
use crate::config::parse_duration;
use crate::server::Endpoint;
use crate::store::redis::Secret;

/// More workers only split the calls that could share an EVAL, and Redis has one thread.
/// A worker rests while Redis decides its calls, and a second one fills that gap.
const WORKERS_PER_CPU: NonZeroUsize = NonZeroUsize::new(2).unwrap();
const MAX_DEFAULT_WORKERS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

#[derive(Debug, Args)]
#[command(next_help_heading = "Listeners")]
pub struct Listen {
    /// [default: 127.0.0.1, or 0.0.0.0 under the name `ratelimit`]
    #[arg(long, env = "GRPC_HOST", value_name = "HOST")]
    grpc_host: Option<String>,
    #[arg(long, env = "GRPC_PORT", default_value_t = 8081, value_name = "PORT")]
    grpc_port: u16,
    /// Serve gRPC on this unix socket instead
    #[arg(long, env = "GRPC_UDS", value_name = "PATH")]
    grpc_uds: Option<PathBuf>,
    /// For /json, /healthcheck and /metrics [default: 127.0.0.1, or 0.0.0.0 under the name `ratelimit`]
    #[arg(long, env = "HOST")]
    host: Option<String>,
    #[arg(long, env = "PORT", default_value_t = 8080)]
    port: u16,
    /// For the admin port
    #[arg(long, env = "DEBUG_HOST", default_value = "127.0.0.1", value_name = "HOST")]
    debug_host: String,
    #[arg(long, env = "DEBUG_PORT", default_value_t = 6070, value_name = "PORT")]
    debug_port: u16,
    /// Needed for whatever changes state or shows subjects. Off loopback, those are refused without one
    #[arg(long, env = "WEIR_ADMIN_TOKEN", value_name = "TOKEN")]
    pub admin_token: Option<Secret>,
    /// Threads that serve calls [default: 2 for each CPU allowed, at most 4]
    #[arg(long, env = "WEIR_WORKERS", value_name = "COUNT")]
    workers: Option<NonZeroUsize>,
    /// On all ports together, or fewer if the limit on open files is low. Past it, an idle connection is closed
    #[arg(long, env = "WEIR_MAX_CONNECTIONS", default_value = "20000", value_name = "COUNT")]
    pub max_connections: NonZeroUsize,
    /// How long to keep serving after SIGTERM, while reporting unhealthy
    #[arg(long, env = "WEIR_DRAIN", default_value = "5s", value_parser = parse_duration, value_name = "DURATION")]
    pub drain: Duration,
}

impl Listen {
    pub fn grpc(&self, persona: Persona) -> Endpoint {
        self.grpc_uds
            .clone()
            .map_or_else(|| endpoint(self.grpc_host.as_deref(), self.grpc_port, persona), Endpoint::Unix)
    }

    pub fn http(&self, persona: Persona) -> Endpoint {
        endpoint(self.host.as_deref(), self.port, persona)
    }

    pub fn admin(&self) -> Endpoint {
        Endpoint::Tcp { host: self.debug_host.clone(), port: self.debug_port }
    }

    pub fn workers(&self) -> NonZeroUsize {
        let cpus = available_parallelism().unwrap_or(NonZeroUsize::MIN);
        self.workers.unwrap_or(cpus.saturating_mul(WORKERS_PER_CPU).min(MAX_DEFAULT_WORKERS))
    }
}

fn endpoint(host: Option<&str>, port: u16, persona: Persona) -> Endpoint {
    Endpoint::Tcp { host: host.unwrap_or(persona.default_host()).to_owned(), port }
}
