//! Who may use the admin port.

use std::net::IpAddr;
use std::sync::Arc;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::Admin;
use super::routes::ApiError;
use crate::store::redis::Secret;

const SAFETY_HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    (CACHE_CONTROL, "no-store"),
];

pub struct Gate {
    pub on_loopback: bool,
    pub token: Option<Secret>,
}

impl Gate {
    pub fn needs_token(&self) -> bool {
        self.token.is_some() || !self.on_loopback
    }

    /// For whatever changes state or shows subjects.
    pub fn authorize(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let given = text(headers, AUTHORIZATION)
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, given)| scheme.eq_ignore_ascii_case("bearer") && !given.trim().is_empty());
        match (&self.token, given) {
            (None, _) if self.on_loopback => Ok(()),
            (None, _) => Err(ApiError::new(
                StatusCode::FORBIDDEN,
                "the admin port is not on loopback, so this needs WEIR_ADMIN_TOKEN to be set",
            )),
            // A token from a Kubernetes Secret often ends in a line break, which no header can hold.
            (Some(token), Some((_, given)))
                if verify_slices_are_equal(token.expose().trim().as_bytes(), given.trim().as_bytes()).is_ok() =>
            {
                Ok(())
            }
            (Some(_), _) => Err(ApiError::new(
                StatusCode::UNAUTHORIZED,
                "this needs the admin token, as `Authorization: Bearer TOKEN`",
            )),
        }
    }

    /// Whether the request is one that some other site had the operator's browser make.
    fn is_foreign(&self, request: &Request) -> bool {
        let (headers, host) = (request.headers(), text(request.headers(), HOST).unwrap_or_default());
        // A site can point its own name at loopback, and would then be of the same origin.
        let is_rebound = self.on_loopback && !host.parse::<Authority>().is_ok_and(|host| is_loopback_name(host.host()));
        let is_own = |origin: &HeaderValue| {
            origin.to_str().ok().and_then(|origin| origin.split_once("://")).is_some_and(|(_, from)| from == host)
        };
        let is_cross_site = match text(headers, "sec-fetch-site") {
            Some(site) => !matches!(site, "same-origin" | "none"),
            None => headers.get(ORIGIN).is_some_and(|origin| !is_own(origin)),
        };
        let follows_a_link = request.method() == Method::GET && request.uri().path() == "/";
        is_rebound || (is_cross_site && !follows_a_link)
    }
}

pub async fn keep_browsers_out(State(admin): State<Arc<Admin>>, request: Request, next: Next) -> Response {
    let mut response = if admin.gate.is_foreign(&request) {
        ApiError::new(
            StatusCode::FORBIDDEN,
            "requests from other sites, or under other names than localhost, are refused",
        )
        .into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(SAFETY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_loopback_name(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

fn text(headers: &HeaderMap, name: impl axum::http::header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
