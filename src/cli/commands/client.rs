//! Calls the admin API of a running server.

use std::error::Error;
use std::time::Duration;

use clap::Args;
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, blocking};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::Failure;
use crate::config::parse_duration;
use crate::server::admin::api::ApiError;
use crate::store::redis::Secret;

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub struct Server {
    /// The admin port of any replica
    #[arg(long, global = true, env = "WEIR_ADMIN_URL", default_value = "http://127.0.0.1:6070", value_name = "URL")]
    admin: String,
    /// The server's admin token. Other users can see a flag, so prefer the variable
    #[arg(long, global = true, env = "WEIR_ADMIN_TOKEN", hide_env_values = true)]
    token: Option<Secret>,
    /// How long to wait for an answer
    #[arg(long, global = true, default_value = "30s", value_parser = parse_duration, value_name = "DURATION")]
    timeout: Duration,
}

pub struct Client {
    http: blocking::Client,
    base: Url,
    token: Option<Secret>,
}

impl Server {
    pub fn client(self) -> Result<Client, Failure> {
        let written = if self.admin.contains("://") { self.admin } else { format!("http://{}", self.admin) };
        let base = Url::parse(&written).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.ok_or_else(|| Failure::Usage("--admin takes a URL such as http://127.0.0.1:6070".into()))?;
        // The token goes to this address and no other.
        let mut http = blocking::Client::builder().no_proxy().redirect(Policy::none()).timeout(self.timeout);
        if base.scheme() == "http" {
            // Otherwise it would fail in an image that has no root certificates.
            http = http.tls_certs_only([]);
        }
        Ok(Client { http: http.build().map_err(|error| Failure::Failed(root_cause(&error)))?, base, token: self.token })
    }
}

impl Client {
    /// As the API has it, the input of GET and DELETE goes in the query, and that of the others in the body.
    pub fn call<T: DeserializeOwned>(&self, method: Method, path: &str, input: &impl Serialize) -> Result<T, Failure> {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        let mut request = self.http.request(method.clone(), url);
        request =
            if matches!(method, Method::GET | Method::DELETE) { request.query(input) } else { request.json(input) };
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose().trim());
        }
        let server = self.base.origin().ascii_serialization();
        let unanswered = |error: reqwest::Error| match root_cause(&error) {
            cause if error.is_builder() => Failure::Usage(format!("cannot make the request: {cause}")),
            cause if error.is_connect() => Failure::Failed(format!(
                "cannot reach {server}: {cause}\nIs Weir running? --admin or WEIR_ADMIN_URL names its admin port."
            )),
            cause => Failure::Failed(format!("no answer from {server}: {cause}")),
        };
        let response = request.send().map_err(unanswered)?;
        let (status, body) = (response.status(), response.bytes().map_err(unanswered)?);
        let foreign = |_| Failure::Failed(format!("{server} answered {status}, but not as Weir's admin port does"));
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        let ApiError { error, .. } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(match status {
            StatusCode::NOT_FOUND => Failure::NotFound(error),
            StatusCode::BAD_REQUEST => Failure::Usage(error),
            StatusCode::UNAUTHORIZED if self.token.is_some() => Failure::Failed("the server refused the token".into()),
            StatusCode::UNAUTHORIZED => Failure::Failed("this needs the admin token; set WEIR_ADMIN_TOKEN".into()),
            _ => Failure::Failed(error),
        })
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
