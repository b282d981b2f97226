//! A real Envoy.

use std::process::Command;

use super::http::{self, Reply};
use super::process::{Process, free_port, tool};

const DEMO: &str = include_str!("../../../envoy/envoy.yaml");

pub struct Envoy {
    _process: Process,
    pub port: u16,
}

impl Envoy {
    pub fn start(config: &str, port: u16) -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("envoy.yaml"), config).unwrap();
        let mut command = Command::new(tool("envoy"));
        command.args([
            "--config-path",
            "envoy.yaml",
            "--concurrency",
            "1",
            "--disable-hot-restart",
            "--log-level",
            "warn",
        ]);
        let mut process = Process::start(command, folder);
        process.wait_for_port(port);
        Self { _process: process, port }
    }

    /// The demo's config on free ports, after each edit's first text is replaced by its second.
    pub fn demo(weir_port: u16, edits: &[(&str, &str)]) -> Self {
        let mut config = DEMO.to_owned();
        for (old, new) in edits {
            assert!(config.contains(old), "envoy.yaml has no {old:?}");
            config = config.replacen(old, new, 1);
        }
        let port = free_port();
        for (fixed, free) in [(10000, port), (10001, free_port()), (8081, weir_port)] {
            config = config.replace(&format!("port_value: {fixed}}}"), &format!("port_value: {free}}}"));
        }
        Self::start(&config, port)
    }

    pub async fn get_as(&self, user: impl AsRef<[u8]>) -> Reply {
        http::get(self.port, "/", &[("x-user", user.as_ref())]).await
    }

    /// The statuses of so many requests in a row.
    pub async fn statuses(&self, user: impl AsRef<[u8]>, count: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(self.get_as(user.as_ref()).await.status);
        }
        statuses
    }
}

/// An edit for [`Envoy::demo`] that turns a failed call into a 500, so that it cannot pass for a verdict.
pub const FAIL_CLOSED: (&str, &str) = ("timeout: 1s", "timeout: 20s\n                      failure_mode_deny: true");
