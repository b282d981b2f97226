//! Where Redis is and how to log in.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::model::choice;
use crate::store::{DEFAULT_TIMEOUT, LONGEST_TIMEOUT};
use crate::tls::ClientTls;

const DATA_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

/// Text that is never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("<hidden>")
    }
}

/// Why Redis's address is unusable. It never repeats the address, which may hold a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RedisError(&'static str);

choice! {
    /// How the servers behind an address are arranged.
    pub enum RedisTopology {
        /// One server, or a proxy that acts as one.
        Single = "single",
        /// Redis Cluster.
        Cluster = "cluster",
        /// A master that sentinels name.
        Sentinel = "sentinel",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Address {
    Tcp(String, u16),
    Unix(PathBuf),
}

impl Address {
    /// Another node, as the node at this address names it. No host means the same one.
    pub fn peer(&self, host: &str, port: u16) -> Self {
        match self {
            Self::Tcp(own, _) if matches!(host, "" | "?") => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.trim_matches(['[', ']']).to_owned(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<Secret>,
    /// Read for each new connection, and used in place of `password`.
    pub password_file: Option<PathBuf>,
    pub database: i64,
}

impl Login {
    fn set_auth(&mut self, auth: &Secret) {
        let (username, password) = auth.expose().split_once(':').unwrap_or(("", auth.expose()));
        self.set(username, password);
    }

    fn set(&mut self, username: &str, password: &str) {
        if !username.is_empty() {
            self.username = Some(username.to_owned());
        }
        if !password.is_empty() {
            self.password = Some(password.into());
        }
    }
}

/// One Redis deployment: a server, a cluster, or a master with its sentinels.
#[derive(Clone, Debug)]
pub struct RedisServer {
    pub(crate) topology: RedisTopology,
    /// The server, the cluster's seeds, or the sentinels. Never empty.
    pub(crate) addresses: Vec<Address>,
    pub(crate) master_name: String,
    pub(crate) login: Login,
    pub(crate) sentinel_login: Login,
    pub(crate) tls: Option<ClientTls>,
    pub(crate) timeout: Duration,
}

impl RedisServer {
    /// Reads `host:port`, a `redis://` or `rediss://` URL, or a socket's path. A cluster takes
    /// several, separated by commas, and Sentinel takes the master's name and then its sentinels.
    pub fn parse(topology: RedisTopology, text: &str) -> Result<Self, RedisError> {
        let mut server = Self {
            topology,
            addresses: Vec::new(),
            master_name: String::new(),
            login: Login::default(),
            sentinel_login: Login::default(),
            tls: None,
            timeout: DEFAULT_TIMEOUT,
        };
        // A lone URL is not split, since its password may hold a comma.
        let is_list = topology != RedisTopology::Single;
        let mut items = text.split(|letter| is_list && letter == ',').map(str::trim).filter(|item| !item.is_empty());
        if topology == RedisTopology::Sentinel {
            server.master_name = items.next().unwrap_or_default().to_owned();
        }
        for item in items {
            server.add(item)?;
        }
        match topology {
            RedisTopology::Sentinel if server.addresses.is_empty() || server.master_name.contains(['@', '/']) => {
                Err(RedisError("for Sentinel, give the master's name and then the sentinels: `mymaster,host:26379`"))
            }
            _ if server.addresses.is_empty() => Err(RedisError("it is empty")),
            RedisTopology::Cluster if server.login.database != 0 => Err(RedisError("a cluster has only database 0")),
            _ => Ok(server),
        }
    }

    /// Logs in with `password` or `user:password`.
    pub fn with_auth(mut self, auth: &Secret) -> Self {
        self.login.set_auth(auth);
        self
    }

    /// Takes the password from a file, which is read again for each new connection.
    pub fn with_password_file(mut self, path: PathBuf) -> Self {
        self.login.password_file = Some(path);
        self
    }

    /// Logs in to the sentinels with `password` or `user:password`.
    pub fn with_sentinel_auth(mut self, auth: &Secret) -> Self {
        self.sentinel_login.set_auth(auth);
        self
    }

    /// Uses TLS for data nodes and sentinels alike.
    pub fn with_tls(mut self, tls: ClientTls) -> Self {
        self.tls = Some(tls);
        self
    }

    /// Sets how long a call waits, and after how long a silent server counts as down. The default is 250 ms.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(LONGEST_TIMEOUT), ..self }
    }

    fn add(&mut self, item: &str) -> Result<(), RedisError> {
        const MALFORMED: RedisError = RedisError(
            "expected `host:port`, `redis://[user:password@]host[:port][/database]` or a socket's path; \
             a list needs the type `cluster` or `sentinel`, and `/`, `?` or `#` in a password needs percent-encoding",
        );
        if item.starts_with(['/', '.']) {
            self.addresses.push(Address::Unix(item.into()));
            return Ok(());
        }
        let with_scheme = if item.contains("://") { item.to_owned() } else { format!("redis://{item}") };
        let url = Url::parse(&with_scheme).map_err(|_| MALFORMED)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(MALFORMED);
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        match url.scheme() {
            "redis" | "valkey" => {}
            "rediss" | "valkeys" => self.tls = Some(ClientTls::default()),
            "unix" | "redis+unix" | "valkey+unix" => {
                self.addresses.push(Address::Unix(decode(url.path()).into()));
                return Ok(());
            }
            _ => return Err(MALFORMED),
        }
        let host = match url.host().ok_or(MALFORMED)? {
            Host::Ipv6(address) => address.to_string(),
            Host::Domain(name) if name.contains(',') => return Err(MALFORMED),
            host => host.to_string(),
        };
        let (login, default_port) = match self.topology {
            RedisTopology::Sentinel => (&mut self.sentinel_login, SENTINEL_PORT),
            _ => (&mut self.login, DATA_PORT),
        };
        login.set(&decode(url.username()), &decode(url.password().unwrap_or_default()));
        self.login.database = match url.path().trim_start_matches('/') {
            "" => self.login.database,
            number => number.parse::<u32>().map_err(|_| MALFORMED)?.into(),
        };
        self.addresses.push(Address::Tcp(host, url.port().unwrap_or(default_port)));
        Ok(())
    }
}

/// Counters in Redis, shared between replicas.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RedisOptions {
    /// Where the counters are.
    pub server: RedisServer,
    /// A second deployment for limits whose window is one second.
    pub per_second: Option<RedisServer>,
}

impl RedisOptions {
    /// One deployment for all limits.
    pub fn new(server: RedisServer) -> Self {
        Self { server, per_second: None }
    }
}

#[cfg(test)]
mod tests {
    use super::RedisTopology::*;
    use super::*;

    #[test]
    fn addresses_come_in_every_form_that_users_write() {
        for (topology, text, addresses) in [
            (Single, "redis", "redis:6379"),
            (Single, "redis_1.svc:6380", "redis_1.svc:6380"),
            (Single, "[::1]:7000", "[::1]:7000"),
            (Single, "/run/redis.sock", "/run/redis.sock"),
            (Single, "unix:///run/redis.sock", "/run/redis.sock"),
            (Cluster, "a:1, rediss://b:2,", "a:1 b:2"),
            (Sentinel, "master,a,b:2", "a:26379 b:2"),
        ] {
            let found: Vec<_> =
                RedisServer::parse(topology, text).unwrap().addresses.iter().map(Address::to_string).collect();
            assert_eq!(found.join(" "), addresses);
        }
    }

    #[test]
    fn a_password_is_read_but_never_shown() {
        let server = RedisServer::parse(Single, "rediss://ann:s3,cr%2Ft@host/2").unwrap();
        assert_eq!(server.login.password, Some("s3,cr/t".into()));
        assert_eq!((server.login.username.as_deref(), server.login.database), (Some("ann"), 2));
        assert!(server.tls.is_some() && !format!("{server:?}").contains("s3"));
        for broken in ["redis://:s3/x@host", "redis://ann:12#s3@host", "http://:s3@host", "a:1,b:2"] {
            assert!(!RedisServer::parse(Single, broken).unwrap_err().to_string().contains("s3"));
        }
    }
}
