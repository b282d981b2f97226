//! Opens one connection to one Redis process.
//!
//! The redis crate's self-healing connections resend scripts or keep dialling a demoted
//! master, so Weir gives its plain connection a socket and supervises it in `node`.

use std::future::Future;
use std::io;
use std::pin::Pin;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo};
use tokio::net::UnixStream;

use super::options::{Address, Login};
use crate::net::{Stream, dial};
use crate::tls::{ClientTls, TlsError};

/// Why a connection could not be made or kept.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("TLS: {0}")]
    Tls(#[from] TlsError),
    #[error("cannot read the password file: {0}")]
    PasswordFile(io::Error),
    #[error("it rejected the user name or password (check REDIS_AUTH, or REDIS_SENTINEL_AUTH for a sentinel)")]
    Credentials,
    #[error("it is a read-only replica")]
    Demoted,
    #[error("{0}")]
    Redis(redis::RedisError),
    #[error("it closed the connection")]
    Closed,
    #[error("it closed the connection without an answer; if it takes only TLS, set REDIS_TLS")]
    HungUp,
    #[error(
        "it closed the connection without an answer; if it wants a client certificate, check REDIS_TLS_CLIENT_CERT"
    )]
    HungUpAfterTls,
    #[error("it does not run scripts; if it is a sentinel, set REDIS_TYPE=sentinel")]
    NoScripts,
    #[error("it knows of no slots")]
    NoSlots,
    #[error("it did not answer in time")]
    Timeout,
    #[error("{0}")]
    Sentinel(String),
}

impl LinkError {
    /// A server that dislikes a new connection's TLS, or its lack of it, just hangs up.
    pub fn on_first_contact(self, tls: bool) -> Self {
        match self {
            Self::Closed if tls => Self::HungUpAfterTls,
            Self::Closed => Self::HungUp,
            other => other,
        }
    }
}

impl From<redis::RedisError> for LinkError {
    fn from(error: redis::RedisError) -> Self {
        match error.code() {
            Some("NOAUTH" | "WRONGPASS") => Self::Credentials,
            _ if error.kind() == redis::ErrorKind::AuthenticationFailed => Self::Credentials,
            _ if error.is_io_error() => Self::Closed,
            _ => Self::Redis(error),
        }
    }
}

impl From<tokio::time::error::Elapsed> for LinkError {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Timeout
    }
}

pub struct Connection {
    pub commands: MultiplexedConnection,
    /// Moves the bytes while it is polled, and ends when the socket dies.
    pub driver: Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl Connection {
    /// Resolves the name, and reads the password and certificates, anew each time.
    pub async fn open(address: &Address, login: &Login, tls: Option<&ClientTls>) -> Result<Self, LinkError> {
        let (host, port) = match address {
            Address::Unix(path) => return Self::greet(UnixStream::connect(path).await?, login).await,
            Address::Tcp(host, port) => (host, *port),
        };
        let stream = dial(host, port).await?;
        let Some(tls) = tls else { return Self::greet(stream, login).await };
        Self::greet(tls.connect(host, None, stream).await?, login).await
    }

    async fn greet(stream: impl Stream, login: &Login) -> Result<Self, LinkError> {
        // twemproxy closes the connection on CLIENT SETINFO.
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name().set_db(login.database);
        if let Some(username) = &login.username {
            info = info.set_username(username);
        }
        if let Some(path) = &login.password_file {
            let text = tokio::fs::read_to_string(path).await.map_err(LinkError::PasswordFile)?;
            info = info.set_password(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']));
        } else if let Some(password) = &login.password {
            info = info.set_password(password.expose());
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) = MultiplexedConnection::new_with_config(&info, stream, config).await?;
        Ok(Self { commands, driver: Box::pin(driver) })
    }

    /// After an error the connection must not be used again.
    pub async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, LinkError> {
        tokio::select! {
            biased;
            reply = command.query_async(&mut self.commands) => Ok(reply?),
            () = &mut self.driver => Err(LinkError::Closed),
        }
    }
}
