//! A real Redis or Valkey.

use std::process::Command;
use std::time::Duration;

use redis::{FromRedisValue, InfoDict, IntoConnectionInfo};
use weir::{RedisServer, RedisTopology};

use super::process::{Process, free_port, tool};

/// For tests that are not about time, so that a busy machine does not fail them.
pub const AMPLE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Redis {
    pub process: Process,
    pub port: u16,
    /// Its `requirepass`, or nothing.
    password: String,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with("redis-server", "")
    }

    /// `config` holds further lines of redis.conf.
    pub fn start_with(program: &str, config: &str) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        std::fs::write(folder.path().join("redis.conf"), format!("bind 127.0.0.1\nport {port}\nsave ''\n{config}\n"))
            .unwrap();
        let mut command = Command::new(tool(program));
        command.arg("redis.conf").args(config.contains("sentinel monitor").then_some("--sentinel"));
        let mut process = Process::start(command, folder);
        process.wait_for_port(port);
        let password = config.lines().find_map(|line| line.trim().strip_prefix("requirepass "));
        Self { process, port, password: password.unwrap_or_default().to_owned() }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn server(&self) -> RedisServer {
        server_at(RedisTopology::Single, &self.address())
    }

    pub fn connection(&self) -> redis::Connection {
        let login = redis::RedisConnectionInfo::default().set_skip_set_lib_name();
        let login = if self.password.is_empty() { login } else { login.set_password(&self.password) };
        let info = ("127.0.0.1", self.port).into_connection_info().unwrap().set_redis_settings(login);
        redis::Client::open(info).unwrap().get_connection().unwrap()
    }

    /// Runs a command whose words are separated by spaces.
    pub fn run<T: FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connection()).unwrap()
    }

    /// One field of INFO, or nothing.
    pub fn info(&self, field: &str) -> String {
        self.run::<InfoDict>("INFO").get(field).unwrap_or_default()
    }

    pub fn keys(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.run("KEYS *");
        keys.sort();
        keys
    }

    /// How often a command has run, scripts' own calls included, since `CONFIG RESETSTAT`.
    pub fn calls_of(&self, command: &str) -> u64 {
        let line: Option<String> = self.run::<InfoDict>("INFO commandstats").get(&format!("cmdstat_{command}"));
        line.map_or(0, |line| line.split([',', '=']).nth(1).unwrap().parse().unwrap())
    }

    pub fn script_runs(&self) -> u64 {
        self.calls_of("eval") + self.calls_of("evalsha")
    }
}

pub fn server_at(topology: RedisTopology, address: &str) -> RedisServer {
    RedisServer::parse(topology, address).unwrap().with_timeout(AMPLE_TIMEOUT)
}
