//! Setting, listing and removing exceptions.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::subjects::{describe, explain_in_known_domain};
use super::{ApiError, MAX_PAGE, default_page};
use crate::model::{Exception, Subject};
use crate::operate::notices;
use crate::server::admin::Admin;
use crate::server::pages::in_background;

const NOT_SHARED: &str = "Without Redis, exceptions apply to this process alone and last until it restarts.";

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExceptionQuery {
    /// Only those whose domain, descriptor or note holds this text.
    #[serde(default)]
    pub search: String,
    #[serde(default)]
    pub offset: usize,
    #[serde(default = "default_page")]
    pub limit: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExceptionPage {
    /// How many the search finds.
    pub total: usize,
    /// By domain and descriptor.
    pub exceptions: Vec<Exception>,
}

pub async fn list(
    admin: Arc<Admin>,
    ExceptionQuery { search, offset, limit }: ExceptionQuery,
) -> Result<ExceptionPage, ApiError> {
    let list = move || {
        let rows = admin.app().engine.exceptions().rows();
        let now = admin.app().engine.now();
        let is_wanted = |found: &&Exception| {
            found.is_live(now)
                && [&found.domain, &found.descriptor, &found.note].iter().any(|text| text.contains(&search))
        };
        let mut found: Vec<_> = rows.iter().map(|row| &row.exception).filter(is_wanted).collect();
        found.sort_unstable_by_key(|exception| (&exception.domain, &exception.descriptor));
        ExceptionPage {
            total: found.len(),
            exceptions: found.into_iter().skip(offset).take(limit.min(MAX_PAGE)).cloned().collect(),
        }
    };
    Ok(in_background(list).await?)
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// The exception that was set or removed.
    pub exception: Exception,
    /// What now applies to the subject, in a sentence.
    pub summary: String,
    /// What the operator may not expect.
    pub notices: Vec<String>,
}

pub async fn set(admin: Arc<Admin>, mut exception: Exception) -> Result<Changed, ApiError> {
    let app = admin.app();
    let subject = exception.normalize().map_err(ApiError::invalid)?;
    explain_in_known_domain(&admin, &subject, None)?;
    if !exception.is_live(app.engine.now()) {
        return Err(ApiError::invalid("`expires_at` has already passed"));
    }
    let notices = notices::for_exception(&admin.in_force()?.rules, &subject, &exception).map_err(ApiError::invalid)?;
    app.exceptions.change(subject.clone(), Some(exception.clone())).await?;
    warn!("set an exception: {}", serde_json::to_string(&exception).unwrap_or_default());
    changed(&admin, &subject, exception, notices)
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub domain: String,
    pub descriptor: String,
}

pub async fn remove(admin: Arc<Admin>, Removal { domain, descriptor }: Removal) -> Result<Changed, ApiError> {
    let app = admin.app();
    let subject = Subject::parse(&domain, &descriptor).map_err(ApiError::invalid)?;
    // It may have been set through another replica a moment ago.
    app.exceptions.catch_up().await?;
    let row = app.engine.exceptions().find(&subject.domain, &subject.entries, app.engine.now());
    let exception = row.ok_or_else(|| ApiError::not_found("this subject has no exception"))?.exception.clone();
    app.exceptions.change(subject.clone(), None).await?;
    warn!("removed the exception of {}", describe(&subject));
    changed(&admin, &subject, exception, Vec::new())
}

fn changed(
    admin: &Admin,
    subject: &Subject,
    exception: Exception,
    mut notices: Vec<String>,
) -> Result<Changed, ApiError> {
    notices.extend((!admin.app().exceptions.is_shared()).then(|| NOT_SHARED.to_owned()));
    Ok(Changed { exception, summary: admin.explain(subject, None)?.summary, notices })
}
