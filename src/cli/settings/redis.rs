//! How to reach Redis.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use clap::{Args, ValueEnum};

use super::tls::{TlsSettings, identity};
use super::{Failure, Switch};
use crate::config::parse_duration;
use crate::store::DEFAULT_TIMEOUT;
use crate::store::redis::{RedisOptions, RedisServer, RedisTopology, Secret};
use crate::tls::ClientTls;

#[derive(Debug, Args)]
#[command(next_help_heading = "Redis")]
pub struct Redis {
    /// host:port, a redis:// or rediss:// URL, or a socket's path. A cluster takes a list, and Sentinel MASTER,host:port,...
    #[arg(long, env = "REDIS_URL", value_name = "URL")]
    redis_url: Option<Secret>,
    /// [default: what the URL looks like]
    #[arg(long, env = "REDIS_SOCKET_TYPE", ignore_case = true, value_name = "TYPE")]
    redis_socket_type: Option<SocketType>,
    #[arg(long, env = "REDIS_TYPE", ignore_case = true, default_value = "single", value_name = "TYPE")]
    redis_type: RedisTopology,
    /// PASSWORD or USER:PASSWORD
    #[arg(long, env = "REDIS_AUTH", value_name = "AUTH")]
    redis_auth: Option<Secret>,
    /// A file that holds the password, read again for each new connection
    #[arg(long, env = "WEIR_REDIS_PASSWORD_FILE", value_name = "FILE")]
    redis_password_file: Option<PathBuf>,
    /// PASSWORD or USER:PASSWORD for the sentinels
    #[arg(long, env = "REDIS_SENTINEL_AUTH", value_name = "AUTH")]
    redis_sentinel_auth: Option<Secret>,
    /// Use TLS, as rediss:// does
    #[arg(long, env = "REDIS_TLS")]
    redis_tls: Option<Switch>,
    /// Certificate authorities to trust beside the system's
    #[arg(long, env = "REDIS_TLS_CACERT", value_name = "FILE")]
    redis_tls_cacert: Option<PathBuf>,
    #[arg(long, env = "REDIS_TLS_CLIENT_CERT", value_name = "FILE", requires = "redis_tls_client_key")]
    redis_tls_client_cert: Option<PathBuf>,
    #[arg(long, env = "REDIS_TLS_CLIENT_KEY", value_name = "FILE", requires = "redis_tls_client_cert")]
    redis_tls_client_key: Option<PathBuf>,
    /// Check the server's certificate chain but not its name
    #[arg(long, env = "REDIS_TLS_SKIP_HOSTNAME_VERIFICATION")]
    redis_tls_skip_hostname_verification: Option<Switch>,
    /// How long a call waits for Redis, and after how long Redis counts as down
    #[arg(long, env = "REDIS_TIMEOUT", default_value = default_timeout(), value_parser = parse_timeout, value_name = "DURATION")]
    redis_timeout: Duration,
    /// Report unhealthy while Redis is down
    #[arg(long, env = "REDIS_HEALTH_CHECK_ACTIVE_CONNECTION")]
    redis_health_check_active_connection: Option<Switch>,

    /// Keep limits with a window of one second on a second Redis, which the settings below describe
    #[arg(long, env = "REDIS_PERSECOND")]
    redis_persecond: Option<Switch>,
    #[arg(long, env = "REDIS_PERSECOND_URL", value_name = "URL")]
    redis_persecond_url: Option<Secret>,
    /// [default: what the URL looks like]
    #[arg(long, env = "REDIS_PERSECOND_SOCKET_TYPE", ignore_case = true, value_name = "TYPE")]
    redis_persecond_socket_type: Option<SocketType>,
    #[arg(
        long,
        env = "REDIS_PERSECOND_TYPE",
        ignore_case = true,
        default_value = "single",
        value_name = "TYPE",
        hide_possible_values = true
    )]
    redis_persecond_type: RedisTopology,
    #[arg(long, env = "REDIS_PERSECOND_AUTH", value_name = "AUTH")]
    redis_persecond_auth: Option<Secret>,
    #[arg(long, env = "REDIS_PERSECOND_SENTINEL_AUTH", value_name = "AUTH")]
    redis_persecond_sentinel_auth: Option<Secret>,
    #[arg(long, env = "REDIS_PERSECOND_TLS")]
    redis_persecond_tls: Option<Switch>,
    /// [default: that of --redis-timeout]
    #[arg(long, env = "REDIS_PERSECOND_TIMEOUT", value_parser = parse_timeout, value_name = "DURATION")]
    redis_persecond_timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum SocketType {
    #[value(alias = "tcp4", alias = "tcp6")]
    Tcp,
    Unix,
}

/// The settings that each of the two deployments has.
struct Deployment<'a> {
    url_variable: &'a str,
    tls_variable: &'a str,
    url: Secret,
    socket_type: Option<SocketType>,
    topology: RedisTopology,
    auth: &'a Option<Secret>,
    sentinel_auth: &'a Option<Secret>,
    tls: Option<Switch>,
    timeout: Duration,
}

impl Redis {
    pub fn has_url(&self) -> bool {
        self.redis_url.is_some()
    }

    pub fn affects_health(&self) -> bool {
        self.redis_health_check_active_connection == Some(Switch::On)
    }

    pub fn options(&self) -> Result<RedisOptions, Failure> {
        let mut server = self.server(Deployment {
            url_variable: "REDIS_URL",
            tls_variable: "REDIS_TLS",
            url: self.redis_url.clone().unwrap_or("/var/run/nutcracker/ratelimit.sock".into()),
            socket_type: self.redis_socket_type,
            topology: self.redis_type,
            auth: &self.redis_auth,
            sentinel_auth: &self.redis_sentinel_auth,
            tls: self.redis_tls,
            timeout: self.redis_timeout,
        })?;
        if let Some(path) = self.redis_password_file.clone() {
            server = server.with_password_file(path);
        }
        let per_second = (self.redis_persecond == Some(Switch::On)).then(|| {
            self.server(Deployment {
                url_variable: "REDIS_PERSECOND_URL",
                tls_variable: "REDIS_PERSECOND_TLS",
                url: self.redis_persecond_url.clone().unwrap_or("/var/run/nutcracker/ratelimitpersecond.sock".into()),
                socket_type: self.redis_persecond_socket_type,
                topology: self.redis_persecond_type,
                auth: &self.redis_persecond_auth,
                sentinel_auth: &self.redis_persecond_sentinel_auth,
                tls: self.redis_persecond_tls,
                timeout: self.redis_persecond_timeout.unwrap_or(self.redis_timeout),
            })
        });
        let per_second = per_second.transpose()?;
        // The two share their certificates, which are unused only if neither has TLS.
        if server.tls.is_none() && per_second.as_ref().is_none_or(|server| server.tls.is_none()) {
            TlsSettings { purpose: "Redis", switch: "REDIS_TLS", is_on: false }.client(self.client_tls(), false)?;
        }
        Ok(RedisOptions { server, per_second })
    }

    fn client_tls(&self) -> ClientTls {
        ClientTls {
            ca: self.redis_tls_cacert.clone(),
            identity: identity(&self.redis_tls_client_cert, &self.redis_tls_client_key),
            skip_hostname_check: self.redis_tls_skip_hostname_verification == Some(Switch::On),
        }
    }

    fn server(&self, deployment: Deployment<'_>) -> Result<RedisServer, Failure> {
        let Deployment {
            url_variable,
            tls_variable,
            mut url,
            socket_type,
            topology,
            auth,
            sentinel_auth,
            tls,
            timeout,
        } = deployment;
        if socket_type == Some(SocketType::Unix) && !url.expose().contains(':') && !url.expose().starts_with('/') {
            url = format!("./{}", url.expose()).as_str().into();
        }
        let mut server =
            RedisServer::parse(topology, url.expose()).map_err(|cause| format!("{url_variable}: {cause}"))?;
        server = auth.iter().fold(server, RedisServer::with_auth);
        server = sentinel_auth.iter().fold(server, RedisServer::with_sentinel_auth);
        if tls == Some(Switch::On) || server.tls.is_some() {
            let settings = TlsSettings { purpose: "Redis", switch: tls_variable, is_on: true };
            server = settings.client(self.client_tls(), false)?.into_iter().fold(server, RedisServer::with_tls);
        }
        Ok(server.with_timeout(timeout))
    }
}

pub fn default_timeout() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| humantime::format_duration(DEFAULT_TIMEOUT).to_string());
    &TEXT
}

/// Zero means no timeout to envoyproxy/ratelimit. Weir always has one.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let longest = Duration::from_secs(60);
    parse_duration(text).map(|timeout| if timeout.is_zero() { longest } else { timeout.min(longest) })
}
