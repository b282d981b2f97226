//! The admin port: the API that the command line and the console use, and envoyproxy/ratelimit's debug pages.

pub mod api;
mod console;
mod dump;
mod guard;
mod routes;

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
pub use guard::Guard;

use crate::server::Service;
use crate::server::pages::text_page;
use crate::telemetry::compat::Statistics;

pub struct Admin {
    pub service: Service,
    pub statistics: Arc<Statistics>,
    pub guard: Guard,
}

pub fn router(admin: Admin) -> Router {
    let admin = Arc::new(admin);
    api::routes()
        .into_router()
        .merge(console::router())
        .route("/rlconfig", get(rlconfig))
        .route("/stats", get(stats))
        .layer(middleware::from_fn_with_state(admin.clone(), guard::keep_browsers_out))
        .with_state(admin)
}

async fn rlconfig(State(admin): State<Arc<Admin>>) -> Response {
    text_page(move || admin.service.limiter.rules().as_deref().map(dump::rlconfig).unwrap_or_default()).await
}

async fn stats(State(admin): State<Arc<Admin>>) -> Response {
    text_page(move || admin.statistics.plain_page()).await
}
