//! Reading and draining tallies.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{ApiError, default_page};
use crate::decide::TallyKeys;
use crate::model::MAX_UNITS;
use crate::server::admin::Admin;
use crate::store::redis::Totals;

/// Keeps one command within what cloud proxies allow, and Redis's pause short.
pub const MAX_TOTALS: usize = 1_000;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Total {
    /// The values of the tally's `by` keys, joined by commas and escaped as in a descriptor.
    pub value: String,
    pub total: u64,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TotalQuery {
    pub domain: String,
    pub name: String,
    pub value: String,
}

pub async fn get(admin: Arc<Admin>, TotalQuery { domain, name, value }: TotalQuery) -> Result<Total, ApiError> {
    let totals = open(&admin, &domain, &name).await?.get(std::slice::from_ref(&value)).await?;
    Ok(Total { value, total: totals.first().copied().unwrap_or(0) })
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTotal {
    pub domain: String,
    pub name: String,
    pub value: String,
    pub total: u64,
}

pub async fn set(admin: Arc<Admin>, NewTotal { domain, name, value, total }: NewTotal) -> Result<Total, ApiError> {
    if total > MAX_UNITS {
        return Err(ApiError::invalid("a total may be at most 2^53"));
    }
    open(&admin, &domain, &name).await?.set(&value, Some(total)).await?;
    warn!("set the total of {value:?} in the tally {name:?} of {domain:?} to {total}");
    Ok(Total { value, total })
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    /// Whether there was such a total.
    pub deleted: bool,
}

pub async fn delete(admin: Arc<Admin>, TotalQuery { domain, name, value }: TotalQuery) -> Result<Deleted, ApiError> {
    let deleted = open(&admin, &domain, &name).await?.set(&value, None).await?;
    warn!("deleted the total of {value:?} in the tally {name:?} of {domain:?}");
    Ok(Deleted { deleted })
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangedQuery {
    pub domain: String,
    pub name: String,
    /// The `next` of the page before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// At most 1,000.
    #[serde(default = "default_page")]
    pub limit: usize,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedPage {
    pub totals: Vec<Total>,
    /// Null on the last page.
    pub next: Option<String>,
}

pub async fn changed(admin: Arc<Admin>, query: ChangedQuery) -> Result<ChangedPage, ApiError> {
    let tally = open(&admin, &query.domain, &query.name).await?;
    let limit = query.limit.clamp(1, MAX_TOTALS);
    let values = tally.changed(query.after.as_deref(), limit).await?;
    let totals = tally.get(&values).await?;
    let next = values.get(limit - 1).cloned();
    Ok(ChangedPage {
        totals: values.into_iter().zip(totals).map(|(value, total)| Total { value, total }).collect(),
        next,
    })
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Saved {
    pub domain: String,
    pub name: String,
    /// At most 1,000.
    pub totals: Vec<Total>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Acknowledged {
    /// How many marks were cleared. The other totals have moved since, or had none.
    pub cleared: usize,
}

pub async fn acknowledge(admin: Arc<Admin>, Saved { domain, name, totals }: Saved) -> Result<Acknowledged, ApiError> {
    if totals.len() > MAX_TOTALS {
        return Err(ApiError::invalid(format!("at most {MAX_TOTALS} totals can be acknowledged at once")));
    }
    let saved: Vec<_> = totals.iter().map(|saved| (saved.value.as_str(), saved.total)).collect();
    Ok(Acknowledged { cleared: open(&admin, &domain, &name).await?.acknowledge(&saved).await? })
}

/// A tally whose rule is gone can still be drained. One that never was is a typing mistake.
async fn open<'a>(admin: &'a Admin, domain: &str, name: &str) -> Result<Totals<'a>, ApiError> {
    let app = admin.app();
    let commands = app.commands.as_ref().ok_or_else(|| ApiError::not_found("tallies need Redis"))?;
    let totals = Totals { commands, keys: TallyKeys::new(app.engine.prefix(), domain.as_bytes(), name) };
    let is_configured = app.config.in_force().is_some_and(|in_force| {
        in_force.rules.domains.get(domain.as_bytes()).is_some_and(|found| found.tallies.contains_key(name))
    });
    if is_configured || totals.exists().await? {
        return Ok(totals);
    }
    Err(ApiError::not_found(format!("the domain {domain:?} has no tally {name:?}")))
}
