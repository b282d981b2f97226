//! Declares each operation once, for both the router and the OpenAPI document.

use std::future::Future;
use std::sync::Arc;

use axum::extract::{FromRequest, Query, Request, State};
use axum::http::header::WWW_AUTHENTICATE;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use axum::{Json, Router};
use futures_util::FutureExt;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Admin;
use crate::model::{CallError, StoreError};
use crate::store::redis::CommandError;

/// An operation outlives a client that hangs up, so the cap on connections does not bound them.
static RUNNING_OPERATIONS: Semaphore = Semaphore::const_new(64);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Open,
    /// It changes state or shows subjects.
    Guarded,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    pub error: String,
}

impl ApiError {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn invalid(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn not_found(error: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }
}

impl From<CallError> for ApiError {
    fn from(error: CallError) -> Self {
        if matches!(error, CallError::Invalid(_)) {
            Self::invalid(error)
        } else {
            Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        CallError::from(error).into()
    }
}

impl From<CommandError> for ApiError {
    fn from(error: CommandError) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl From<StatusCode> for ApiError {
    fn from(status: StatusCode) -> Self {
        Self::new(status, status)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self)).into_response()
    }
}

pub struct Routes {
    router: Router<Arc<Admin>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Default for Routes {
    fn default() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }
}

impl Routes {
    /// GET and DELETE take their input from the query, and the others from a JSON body.
    pub fn add<Input, Output, Reply>(
        mut self,
        (method, path): (Method, &str),
        access: Access,
        summary: &str,
        handler: fn(Arc<Admin>, Input) -> Reply,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Output: Serialize + JsonSchema + Send + 'static,
        Reply: Future<Output = Result<Output, ApiError>> + Send + 'static,
    {
        let in_query = matches!(method, Method::GET | Method::DELETE);
        let answer = async move |State(admin): State<Arc<Admin>>, request: Request| {
            if access == Access::Guarded {
                admin.gate.authorize(request.headers())?;
            }
            let input = if in_query {
                Query::try_from_uri(request.uri()).map_err(|rejection| ApiError::invalid(rejection.body_text()))?.0
            } else {
                Json::from_request(request, &()).await.map_err(|rejection| ApiError::invalid(rejection.body_text()))?.0
            };
            let turn = RUNNING_OPERATIONS.acquire().await;
            let operation = handler(admin, input).inspect(|_| drop(turn));
            // In a task of its own, so that a client that hangs up cannot leave a change made but not logged.
            let answer = tokio::spawn(operation).await.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
            answer.map(|output| Json(output).into_response())
        };
        self.router =
            self.router.route(path, on(MethodFilter::try_from(method.clone()).expect("a standard method"), answer));

        let content = |schema| json!({"application/json": {"schema": schema}});
        let mut operation = json!({
            "summary": summary,
            "responses": {
                "200": {"description": "Done", "content": content(self.schemas.subschema_for::<Output>())},
                "default": {"description": "Why not", "content": content(self.schemas.subschema_for::<ApiError>())},
            },
        });
        if in_query {
            operation["parameters"] = parameters(&Input::json_schema(&mut self.schemas).into());
        } else {
            operation["requestBody"] =
                json!({"required": true, "content": content(self.schemas.subschema_for::<Input>())});
        }
        if access == Access::Guarded {
            operation["security"] = json!([{"token": []}]);
        }
        self.paths[path][method.as_str().to_lowercase()] = operation;
        self
    }

    pub fn into_router(mut self) -> Router<Arc<Admin>> {
        let token = json!({"type": "http", "scheme": "bearer", "description": "WEIR_ADMIN_TOKEN. On loopback it is needed only if it is set."});
        let document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Weir admin API", "version": env!("CARGO_PKG_VERSION")},
            "paths": self.paths,
            "components": {"schemas": self.schemas.take_definitions(true), "securitySchemes": {"token": token}},
        });
        self.router.route("/api/openapi.json", get(Json(document)))
    }
}

fn parameters(input: &Value) -> Value {
    let is_required = |name: &str| input["required"].as_array().is_some_and(|names| names.contains(&name.into()));
    let fields = input["properties"].as_object().into_iter().flatten();
    fields
        .map(|(name, schema)| json!({"name": name, "in": "query", "required": is_required(name), "schema": schema}))
        .collect()
}
