//! Every setting is a flag and an environment variable, named as in envoyproxy/ratelimit where that has one.

mod grpc;
mod listen;
mod memcached;
mod redis;
mod reply;
mod rules;
mod source;
mod statistics;
mod switch;
mod tls;
mod traces;
mod unused;
mod xds;

use std::sync::Arc;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};

pub use self::rules::RuleDefaults;
pub use self::source::ConfigSource;
use self::switch::Switch;
pub use self::switch::allow_bare;
pub use self::unused::warn_of_unused_variables;
use super::Failure;
use crate::limiter::{Options, StoreOptions};
use crate::server::{HealthOptions, ServerOptions};
use crate::telemetry::compat::Statistics;
use crate::telemetry::logs::{LogFormat, LogLevel};
use crate::telemetry::traces::Tracer;

/// Whose defaults apply, which goes by the name that the program was started under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persona {
    Weir,
    Ratelimit,
}

impl Persona {
    fn default_host(self) -> &'static str {
        if self == Self::Weir { "127.0.0.1" } else { "0.0.0.0" }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Backend {
    Memory,
    Redis,
    #[value(alias = "memcached")]
    Memcache,
}

#[derive(Debug, Args)]
pub struct Settings {
    #[command(flatten)]
    pub source: source::Source,
    #[command(flatten)]
    pub rules: rules::RuleDefaults,
    #[command(flatten)]
    listen: listen::Listen,
    #[command(flatten)]
    grpc: grpc::GrpcConnections,
    #[command(flatten)]
    reply: reply::Reply,

    /// Where counters live [default: redis if a URL is given, else memory]
    #[arg(long, env = "BACKEND_TYPE", ignore_case = true, help_heading = "Store")]
    backend_type: Option<Backend>,
    /// The memory cap of the embedded store
    #[arg(long, env = "WEIR_MAX_MEMORY", default_value = "256MiB", value_name = "SIZE", help_heading = "Store")]
    max_memory: ByteSize,
    /// The start of every key
    #[arg(long, env = "CACHE_KEY_PREFIX", value_name = "TEXT", help_heading = "Store")]
    cache_key_prefix: Option<String>,
    #[command(flatten)]
    redis: redis::Redis,
    #[command(flatten)]
    memcached: memcached::Memcached,

    /// Count as usual, but admit every call
    #[arg(long, env = "SHADOW_MODE", help_heading = "Verdicts")]
    shadow_mode: Option<Switch>,
    /// Treat every rule as a quota: refuse only when all of a call's descriptors are over
    #[arg(long, env = "QUOTA_MODE", help_heading = "Verdicts")]
    quota_mode: Option<Switch>,
    /// How many calls leaky buckets may hold at once
    #[arg(
        long,
        env = "WEIR_MAX_HELD_CALLS",
        default_value_t = Options::default().max_held_calls,
        value_name = "COUNT",
        help_heading = "Verdicts"
    )]
    max_held_calls: usize,
    /// How many of those may come from one address. Keep it well below Envoy's max_requests
    #[arg(
        long,
        env = "WEIR_MAX_HELD_CALLS_PER_CLIENT",
        default_value_t = Options::default().max_held_calls_per_client,
        value_name = "COUNT",
        help_heading = "Verdicts"
    )]
    max_held_calls_per_client: usize,

    #[command(flatten)]
    pub statistics: statistics::Statistics,
    #[command(flatten)]
    traces: traces::Tracing,

    /// [default: info, or warn under the name `ratelimit`]
    #[arg(long, env = "LOG_LEVEL", ignore_case = true, help_heading = "Logs")]
    log_level: Option<LogLevel>,
    #[arg(long, env = "LOG_FORMAT", ignore_case = true, default_value = "text", help_heading = "Logs")]
    pub log_format: LogFormat,
}

impl Settings {
    pub fn log_level(&self, persona: Persona) -> LogLevel {
        self.log_level.unwrap_or(if persona == Persona::Weir { LogLevel::Info } else { LogLevel::Warn })
    }

    pub fn limiter(&self, persona: Persona) -> Result<Options, Failure> {
        let implied =
            if persona == Persona::Ratelimit || self.redis.has_url() { Backend::Redis } else { Backend::Memory };
        if self.max_memory < ByteSize::kib(64) {
            return Err("WEIR_MAX_MEMORY must be at least 64KiB; it takes a unit, as in 256MiB".into());
        }
        Ok(Options {
            store: match self.backend_type.unwrap_or(implied) {
                Backend::Memory => StoreOptions::Embedded,
                Backend::Redis => StoreOptions::Redis(Box::new(self.redis.options()?)),
                Backend::Memcache => StoreOptions::Memcached(self.memcached.options()?),
            },
            max_memory: self.max_memory.as_u64().try_into()?,
            key_prefix: self.cache_key_prefix.clone().unwrap_or_default(),
            shadow_mode: self.shadow_mode == Some(Switch::On),
            quota_mode: self.quota_mode == Some(Switch::On),
            max_held_calls: self.max_held_calls,
            max_held_calls_per_client: self.max_held_calls_per_client,
            ..Options::default()
        })
    }

    pub fn server(&self, persona: Persona, statistics: Arc<Statistics>) -> Result<ServerOptions, Failure> {
        let health = HealthOptions {
            needs_rules: !self.source.starts_without_config(),
            needs_domain: self.source.health_needs_domain(),
            needs_store: self.redis.affects_health(),
        };
        Ok(ServerOptions {
            grpc: self.listen.grpc(persona),
            transport: self.grpc.transport()?.into(),
            http: self.listen.http(persona),
            admin: self.listen.admin(),
            admin_token: self.listen.admin_token.clone(),
            statistics,
            prometheus: self.statistics.prometheus(persona)?,
            tracer: self
                .traces
                .options()
                .map(Tracer::start)
                .transpose()
                .map_err(|cause| format!("tracing: {cause}"))?,
            workers: self.listen.workers(),
            max_connections: self.listen.max_connections,
            drain: self.listen.drain,
            health,
            reply: self.reply.options(persona),
        })
    }
}

/// Reads `name:value,name:value`. The message does not repeat the text, which may be secret.
fn pairs(variable: &str, text: &str, separators: &[char]) -> Result<Vec<(String, String)>, Failure> {
    let pair = |item: &str| {
        let split = separators.iter().find_map(|&separator| item.split_once(separator));
        let (name, value) = split
            .ok_or_else(|| format!("{variable}: expected a list like `name{0}value,name{0}value`", separators[0]))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    text.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}
