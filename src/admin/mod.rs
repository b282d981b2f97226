//! The admin port.

mod dump;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;

use crate::server::pages::text_page;
use crate::telemetry::compat::Statistics;

pub fn router(statistics: Arc<Statistics>) -> Router {
    Router::new().route("/rlconfig", get(rlconfig)).route("/stats", get(stats)).with_state(statistics)
}

async fn rlconfig(State(statistics): State<Arc<Statistics>>) -> Response {
    text_page(move || statistics.limiter.rules().as_deref().map(dump::rlconfig).unwrap_or_default()).await
}

async fn stats(State(statistics): State<Arc<Statistics>>) -> Response {
    text_page(move || statistics.plain_page()).await
}
