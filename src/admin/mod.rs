//! The admin port.

mod dump;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use tokio::task::spawn_blocking;

use crate::limiter::Limiter;

pub fn router(limiter: Limiter) -> Router {
    Router::new().route("/rlconfig", get(rlconfig)).with_state(Arc::new(limiter))
}

async fn rlconfig(State(limiter): State<Arc<Limiter>>) -> String {
    spawn_blocking(move || limiter.rules().as_deref().map(dump::rlconfig)).await.ok().flatten().unwrap_or_default()
}
