//! How to reach Memcached.

use std::time::Duration;

use clap::Args;

use super::redis::{default_timeout, parse_timeout};
use super::{Failure, Switch};
use crate::store::memcached::MemcachedOptions;

#[derive(Debug, Args)]
#[command(next_help_heading = "Memcached")]
pub struct Memcached {
    /// The servers, each host:port or a socket's path
    #[arg(long, env = "MEMCACHE_HOST_PORT", value_delimiter = ',', value_name = "HOST:PORT,...")]
    memcache_host_port: Vec<String>,
    /// How long a call waits for Memcached, and after how long it counts as down
    #[arg(long, env = "WEIR_MEMCACHE_TIMEOUT", default_value = default_timeout(), value_parser = parse_timeout, value_name = "DURATION")]
    memcache_timeout: Duration,
    /// Not supported: it stops the start
    #[arg(long, env = "MEMCACHE_SRV", value_name = "NAME")]
    memcache_srv: Option<String>,
    /// Not supported: it stops the start
    #[arg(long, env = "MEMCACHE_TLS")]
    memcache_tls: Option<Switch>,
}

impl Memcached {
    pub fn options(&self) -> Result<MemcachedOptions, Failure> {
        if self.memcache_srv.is_some() {
            return Err("MEMCACHE_SRV is not supported; list the servers in MEMCACHE_HOST_PORT".into());
        }
        if self.memcache_tls == Some(Switch::On) {
            return Err("MEMCACHE_TLS is not supported; put a TLS proxy beside Weir, or use Redis".into());
        }
        let servers: Vec<_> = self
            .memcache_host_port
            .iter()
            .map(|server| server.trim().to_owned())
            .filter(|server| !server.is_empty())
            .collect();
        let is_valid = |server: &String| {
            server.starts_with('/') || server.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if servers.is_empty() || !servers.iter().all(is_valid) {
            return Err("BACKEND_TYPE=memcache needs MEMCACHE_HOST_PORT, a list of `host:port`".into());
        }
        Ok(MemcachedOptions { servers, timeout: self.memcache_timeout })
    }
}
