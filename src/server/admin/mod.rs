//! The admin port: the API that the command line and the console use, and envoyproxy/ratelimit's debug pages.

pub mod api;
mod dump;
mod gate;
mod routes;

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use axum::{Router, middleware};
pub use gate::Gate;

use self::routes::ApiError;
use super::reload::InForce;
use super::{App, Service, console};
use crate::model::{CallError, Override, Subject};
use crate::operate::explain::{Explanation, explain};
use crate::server::pages::text_page;
use crate::telemetry::compat::Statistics;

pub struct Admin {
    pub service: Service,
    pub statistics: Arc<Statistics>,
    pub gate: Gate,
}

impl Admin {
    fn app(&self) -> &App {
        &self.service.app
    }

    fn in_force(&self) -> Result<Arc<InForce>, ApiError> {
        Ok(self.app().config.in_force().ok_or(CallError::NoRules)?)
    }

    fn explain(&self, subject: &Subject, imposed: Option<Override>) -> Result<Explanation, ApiError> {
        Ok(explain(&self.service.engine, &self.in_force()?.rules, subject, imposed))
    }
}

pub fn router(admin: Admin) -> Router {
    let admin = Arc::new(admin);
    api::routes()
        .into_router()
        .merge(console::router())
        .route("/rlconfig", get(rlconfig))
        .route("/stats", get(stats))
        .layer(middleware::from_fn_with_state(admin.clone(), gate::keep_browsers_out))
        .with_state(admin)
}

async fn rlconfig(State(admin): State<Arc<Admin>>) -> Response {
    text_page(move || admin.in_force().map(|in_force| dump::rlconfig(&in_force.rules)).unwrap_or_default()).await
}

async fn stats(State(admin): State<Arc<Admin>>) -> Response {
    text_page(move || admin.statistics.plain_page()).await
}
