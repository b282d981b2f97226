//! The pages that monitoring reads. Each is made off the threads that serve calls, one at a time.

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::Endpoint;
use crate::telemetry;
use crate::telemetry::compat::{Mapper, Statistics};

/// envoyproxy/ratelimit's statistics, for Prometheus.
pub struct PrometheusPort {
    pub endpoint: Endpoint,
    pub path: String,
    pub mapper: Mapper,
}

impl PrometheusPort {
    pub fn router(self, statistics: Arc<Statistics>) -> Router {
        let port = Arc::new(self);
        // Not a route, because the path is the user's text and a route is a pattern.
        Router::new().fallback(async move |uri: Uri| {
            if uri.path().trim_start_matches('/') != port.path.trim_start_matches('/') {
                return StatusCode::NOT_FOUND.into_response();
            }
            text_page(move || statistics.prometheus_page(&port.mapper)).await
        })
    }
}

pub async fn text_page(make: impl FnOnce() -> String + Send + 'static) -> Response {
    ([(CONTENT_TYPE, format!("{}; charset=utf-8", telemetry::CONTENT_TYPE))], in_background(make).await).into_response()
}

pub async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, StatusCode> {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    spawn_blocking(move || (work(), turn).0).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
