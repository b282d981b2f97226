//! The HTTP port: `/json`, `/healthcheck` and `/metrics`.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::RETRY_AFTER;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use axum::{Extension, Json, Router};
use bytes::Bytes;

use super::Service;
use super::call::ClientAddress;
use super::codec::MAX_MESSAGE_BYTES;
use super::json::{JsonResponse, parse_request};
use super::pages::text_page;
use crate::limiter::Caller;
use crate::model::CallError;
use crate::telemetry::Interface;

pub fn router(service: Arc<Service>) -> Router {
    // envoyproxy/ratelimit answers these two for any method.
    Router::new()
        .route("/json", any(decide).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES)))
        .route("/healthcheck", any(healthcheck))
        .route("/metrics", get(metrics))
        .with_state(service)
}

async fn decide(
    State(service): State<Arc<Service>>,
    Extension(ClientAddress(address)): Extension<ClientAddress>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let request = match parse_request(&body) {
        Ok(request) => request,
        Err(error) => return (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
    };
    match service.decide(&request, Caller::now(Some(address)), Interface::Json, service.begin_span(&headers)).await {
        Ok(decision) => {
            let status = if decision.admitted { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS };
            let retry_after = decision.retry_after().map(|wait| [(RETRY_AFTER, wait.as_secs())]);
            (status, retry_after, Json(JsonResponse::new(&service.reply, &request, &decision))).into_response()
        }
        Err(error @ CallError::Invalid(_)) => (StatusCode::BAD_REQUEST, format!("{error}\n")).into_response(),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n")).into_response(),
    }
}

async fn healthcheck(State(service): State<Arc<Service>>) -> impl IntoResponse {
    if service.health.is_ok() { (StatusCode::OK, "OK") } else { (StatusCode::INTERNAL_SERVER_ERROR, "") }
}

async fn metrics(State(service): State<Arc<Service>>) -> Response {
    text_page(move || service.app.metrics_page()).await
}
