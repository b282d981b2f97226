//! The real binary.

use std::fs;
use std::process::Command;

use super::grpc::Client;
use super::http;
use super::process::{Process, free_port};
use super::redis::Redis;

pub const BINARY: &str = env!("CARGO_BIN_EXE_weir");

pub struct Weir {
    pub process: Process,
    pub grpc_port: u16,
    pub http_port: u16,
    pub admin_port: u16,
}

impl Weir {
    /// `weir serve limits.yaml`, with only these variables set.
    pub fn serve(limits: &str, env: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("limits.yaml"), limits).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["serve", "limits.yaml"]);
        Self::start(command, folder, env)
    }

    /// On Redis, with a timeout that a busy machine does not reach, unless `env` sets one.
    pub fn serve_on(redis: &Redis, limits: &str, env: &[(&str, &str)]) -> Self {
        Self::serve(limits, &[&[("REDIS_URL", &*redis.address()), ("REDIS_TIMEOUT", "30s")], env].concat())
    }

    /// Under the name `ratelimit`, with these files below its working directory.
    pub fn as_ratelimit(files: &[(&str, &str)], arguments: &[&str], env: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        std::os::unix::fs::symlink(BINARY, folder.path().join("ratelimit")).unwrap();
        let mut command = Command::new(folder.path().join("ratelimit"));
        command.args(arguments);
        Self::start(
            command,
            folder,
            &[&[("HOST", "127.0.0.1"), ("GRPC_HOST", "127.0.0.1"), ("USE_STATSD", "false")], env].concat(),
        )
    }

    fn start(mut command: Command, folder: tempfile::TempDir, env: &[(&str, &str)]) -> Self {
        let (grpc_port, http_port, admin_port) = (free_port(), free_port(), free_port());
        command.env_clear().env("GRPC_PORT", grpc_port.to_string()).env("PORT", http_port.to_string());
        command.env("DEBUG_PORT", admin_port.to_string()).envs(env.iter().copied());
        let mut process = Process::start(command, folder);
        process.wait_for_port(http_port);
        Self { process, grpc_port, http_port, admin_port }
    }

    pub async fn client(&self) -> Client {
        Client::connect(self.grpc_port).await
    }

    pub async fn get(&self, path: &str) -> http::Reply {
        http::get(self.http_port, path, &[]).await
    }

    /// The value of one series at `/metrics`.
    pub async fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").await.body;
        let value = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in:\n{page}")).parse().unwrap()
    }
}
