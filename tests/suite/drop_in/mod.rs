//! Weir in envoyproxy/ratelimit's place: its deployments, reloading, xDS and TLS.

mod ads;
mod connections;
mod deployments;
mod launch;
mod reload;
mod settings;
mod tls;
mod xds;

use crate::support::grpc::Client;
use crate::support::weir::Weir;

/// A limits file that gives each user so many calls in ten years, so that no window ends during a test.
fn allowing(domain: &str, requests: u32) -> String {
    let limit = format!("{{unit: year, unit_multiplier: 10, requests_per_unit: {requests}}}");
    format!("domain: {domain}\ndescriptors: [{{key: user, rate_limit: {limit}}}]\n")
}

/// The size of the limit that a call meets, at no cost.
async fn limit_of(client: &Client, call: &str) -> Option<u32> {
    let reply = client.call(&format!("{call} +0")).await;
    reply.statuses[0].current_limit.as_ref().map(|limit| limit.requests_per_unit)
}

async fn rlconfig(weir: &Weir) -> Vec<String> {
    let page = crate::support::http::get(weir.admin_port, "/rlconfig", &[]).await.body;
    let mut lines: Vec<_> = page.lines().map(str::to_owned).collect();
    lines.sort();
    lines
}
