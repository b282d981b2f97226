//! Statistics, metrics, traces and logs.

mod caps;
mod collector;
mod hostile;
mod logs;
mod mapping;
mod native;
pub mod page;
pub mod prometheus;
mod sinks;
mod statsd;
mod traces;

use std::fs;

use nix::sys::signal::Signal;

use crate::support::grpc::Client;
use crate::support::http;
use crate::support::process::free_port;
use crate::support::weir::Weir;

/// A limit whose window does not end during a test.
pub fn allowing(count: u64) -> String {
    format!("rate_limit: {{unit: year, unit_multiplier: 10, requests_per_unit: {count}}}")
}

/// Replaces the file that [`Weir::serve`] was given, in one step.
pub fn replace_limits(weir: &Weir, limits: &str) {
    let folder = weir.process.folder.path();
    fs::write(folder.join("next"), limits).unwrap();
    fs::rename(folder.join("next"), folder.join("limits.yaml")).unwrap();
    weir.process.signal(Signal::SIGHUP);
}

async fn repeat(client: &Client, call: &str, count: usize) {
    for _ in 0..count {
        client.call(call).await;
    }
}

/// A Weir with its Prometheus port on.
struct Exporting {
    weir: Weir,
    port: u16,
}

impl Exporting {
    fn serve(limits: &str, env: &[(&str, &str)]) -> Self {
        let port = free_port();
        let address = format!("127.0.0.1:{port}");
        Self {
            weir: Weir::serve(limits, &[&[("USE_PROMETHEUS", "true"), ("PROMETHEUS_ADDR", &*address)], env].concat()),
            port,
        }
    }

    async fn page(&self) -> page::Page {
        page::Page(http::get(self.port, "/metrics", &[]).await.body)
    }
}

async fn stats(weir: &Weir) -> String {
    http::get(weir.admin_port, "/stats", &[]).await.body
}

/// Ends Weir in the orderly way, which sends what it has not sent yet.
async fn stop(weir: &mut Weir) {
    weir.process.signal(Signal::SIGINT);
    assert!(weir.process.exit().await.success());
}
