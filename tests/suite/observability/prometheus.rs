//! A real Prometheus.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use crate::support::http;
use crate::support::process::{Process, eventually, free_port, tool};

pub struct Prometheus {
    _process: Process,
    port: u16,
}

impl Prometheus {
    /// Returns once it has scraped each of these ports twice, as the job `weir`.
    pub async fn scraping(ports: &[u16]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let targets: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        let config = json!({
            "global": {"scrape_interval": "1s"},
            "scrape_configs": [{"job_name": "weir", "static_configs": [{"targets": targets}]}],
        });
        fs::write(folder.path().join("prometheus.yaml"), config.to_string()).unwrap();
        let mut command = Command::new(tool("prometheus"));
        command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=data"]);
        command.arg(format!("--web.listen-address=127.0.0.1:{port}"));
        let mut process = Process::start(command, folder);
        process.wait_for_port(port);
        let prometheus = Self { _process: process, port };
        eventually("Prometheus is ready", async || http::get(port, "/-/ready", &[]).await.status == 200).await;
        let scraped = async || prometheus.query("sum_over_time(up[5m]) >= 2 and up == 1").await.len() == ports.len();
        eventually("Prometheus has scraped every port", scraped).await;
        prometheus
    }

    /// Each series' labels and value.
    pub async fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let path = format!("/api/v1/query?query={}", byte_serialize(query.as_bytes()).collect::<String>());
        let reply = http::get(self.port, &path, &[]).await;
        assert_eq!(reply.status, 200, "{query}: {}", reply.body);
        let reply: Value = serde_json::from_str(&reply.body).unwrap();
        let series = |found: &Value| (found["metric"].clone(), found["value"][1].as_str().unwrap().parse().unwrap());
        reply["data"]["result"].as_array().unwrap().iter().map(series).collect()
    }
}
