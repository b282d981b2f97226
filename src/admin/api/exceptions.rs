//! Setting, listing and removing exceptions.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::subjects::{describe, explain_in_known_domain};
use super::{ApiError, MAX_PAGE, default_page};
use crate::admin::Admin;
use crate::algorithm::MAX_LOG_LIMIT;
use crate::exceptions::{Exception, NewLimit};
use crate::limiter::subject::Subject;
use crate::rules::{AliasKind, Limit, Method};
use crate::server::pages::in_background;

const NOT_SHARED: &str = "Without Redis, exceptions apply to this process alone and last until it restarts.";
const SHARED_COUNTER: &str =
    "This subject shares its counter with others. The new size applies to it alone, but their calls still count.";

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
        let (rows, now) = (admin.service.limiter.exception_table().rows(), admin.service.limiter.now());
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
    let (limiter, subject) = (&admin.service.limiter, exception.normalize().map_err(ApiError::invalid)?);
    explain_in_known_domain(&admin, &subject, None)?;
    if !exception.is_live(limiter.now()) {
        return Err(ApiError::invalid("`expires_at` has already passed"));
    }
    let notices = {
        let rules = limiter.rules();
        let found = rules.as_ref().and_then(|rules| rules.domains.get(&subject.domain[..])?.find(&subject.entries));
        let mut notices = notices(&exception.limits, found.as_ref().map_or(&[], |found| &found.rule.limits))?;
        let is_grouped = found.is_some_and(|found| found.aliases.iter().any(|alias| alias.kind != AliasKind::Address));
        notices.extend((is_grouped && !exception.limits.is_empty()).then(|| SHARED_COUNTER.to_owned()));
        notices
    };
    limiter.exceptions().change(subject.clone(), Some(exception.clone())).await?;
    warn!("set an exception: {}", serde_json::to_string(&exception).unwrap_or_default());
    changed(&admin, &subject, exception, notices)
}

fn notices(new_limits: &[NewLimit], usual: &[Limit]) -> Result<Vec<String>, ApiError> {
    let mut notices = Vec::new();
    if usual.is_empty() {
        notices.push("No rule limits this subject. Check that Envoy sends exactly this descriptor.".to_owned());
    }
    for new in new_limits {
        match usual.iter().find(|limit| new.is_for(limit)) {
            Some(limit) if limit.method == Method::SlidingLog && new.requests_per_unit > MAX_LOG_LIMIT => {
                return Err(ApiError::invalid(format!(
                    "this limit is a sliding_log, which allows at most {MAX_LOG_LIMIT}"
                )));
            }
            None if new.algorithm.is_some() => {
                return Err(ApiError::invalid("the subject's rule has no limit with that algorithm and window"));
            }
            None if !usual.is_empty() => {
                let windows: Vec<_> = usual.iter().map(|limit| format!("per {}", limit.window)).collect();
                notices.push(format!("This adds a limit. The rule's own, {}, still apply.", windows.join(" and ")));
            }
            _ => {}
        }
    }
    Ok(notices)
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Removal {
    pub domain: String,
    pub descriptor: String,
}

pub async fn remove(admin: Arc<Admin>, Removal { domain, descriptor }: Removal) -> Result<Changed, ApiError> {
    let (limiter, subject) = (&admin.service.limiter, Subject::parse(&domain, &descriptor).map_err(ApiError::invalid)?);
    // It may have been set through another replica a moment ago.
    limiter.exceptions().catch_up().await?;
    let row = limiter.exception_table().find(&subject.domain, &subject.entries, limiter.now());
    let exception = row.ok_or_else(|| ApiError::not_found("this subject has no exception"))?.exception.clone();
    limiter.exceptions().change(subject.clone(), None).await?;
    warn!("removed the exception of {}", describe(&subject));
    changed(&admin, &subject, exception, Vec::new())
}

fn changed(
    admin: &Admin,
    subject: &Subject,
    exception: Exception,
    mut notices: Vec<String>,
) -> Result<Changed, ApiError> {
    notices.extend((!admin.service.limiter.exceptions().is_shared()).then(|| NOT_SHARED.to_owned()));
    Ok(Changed { exception, summary: admin.service.limiter.explain(subject, None)?.summary, notices })
}
