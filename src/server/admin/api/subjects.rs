//! Finding subjects, and asking about one.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{ApiError, MAX_PAGE};
use crate::limiter::Caller;
use crate::model::subject::{Subject, escape, parse_rate, write_entries};
use crate::model::{Override, Request};
use crate::operate::counters::{self, CounterView};
use crate::operate::explain::{Explanation, Matching};
use crate::operate::sightings::Sighting;
use crate::server::admin::Admin;
use crate::server::pages::in_background;
use crate::telemetry::Interface;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubjectQuery {
    pub domain: String,
    /// Such as `user=42,path=/x`. A backslash takes the next character as it is, and `\xff` is a byte.
    pub descriptor: String,
    /// The override that Envoy sends with it, if any, such as `100/minute`.
    #[serde(rename = "override", default, skip_serializing_if = "Option::is_none")]
    pub imposed: Option<String>,
}

impl SubjectQuery {
    pub fn parse(&self) -> Result<(Subject, Option<Override>), String> {
        Ok((Subject::parse(&self.domain, &self.descriptor)?, self.imposed.as_deref().map(parse_rate).transpose()?))
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TopQuery {
    /// The length of each list. The default is 20.
    pub limit: Option<usize>,
}

/// Over the last five to ten minutes.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TopSubjects {
    pub refused: Vec<Sighting>,
    pub busiest: Vec<Sighting>,
    /// The latest first.
    pub unmatched: Vec<Unmatched>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Unmatched {
    #[serde(flatten)]
    pub sighting: Sighting,
    /// Where and why matching stops, under the rules now in force.
    pub reason: String,
}

pub async fn top(admin: Arc<Admin>, TopQuery { limit }: TopQuery) -> Result<TopSubjects, ApiError> {
    let list = move || {
        let count = limit.unwrap_or(20).min(MAX_PAGE);
        let diagnose = |sighting: Sighting| {
            let explanation = Subject::parse(&sighting.domain, &sighting.descriptor)
                .ok()
                .and_then(|subject| admin.explain(&subject, None).ok());
            let reason = match explanation {
                Some(explanation) => explanation.summary,
                None if sighting.truncated => "It is too long to keep, and so to explain.".into(),
                None => "It has no entries, or an empty key.".into(),
            };
            Unmatched { sighting, reason }
        };
        let sightings = &admin.app().sightings;
        TopSubjects {
            refused: sightings.refused.top(count, |sighting| sighting.count),
            busiest: sightings.busiest.top(count, |sighting| sighting.count),
            unmatched: sightings
                .unmatched
                .top(count.min(100), |sighting| sighting.last_seen_unix_ms)
                .into_iter()
                .map(diagnose)
                .collect(),
        }
    };
    Ok(in_background(list).await?)
}

pub async fn explain(admin: Arc<Admin>, query: SubjectQuery) -> Result<Explanation, ApiError> {
    let (subject, imposed) = query.parse().map_err(ApiError::invalid)?;
    admin.explain(&subject, imposed)
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Counters {
    /// What applies to the subject, in a sentence.
    pub summary: String,
    pub counters: Vec<CounterView>,
}

pub async fn counters(admin: Arc<Admin>, query: SubjectQuery) -> Result<Counters, ApiError> {
    let (subject, imposed) = query.parse().map_err(ApiError::invalid)?;
    let summary = explain_in_known_domain(&admin, &subject, imposed)?.summary;
    let counters = counters::read(&admin.service.engine, &admin.in_force()?.rules, &subject, imposed).await?;
    Ok(Counters { summary, counters })
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    /// What applies to the subject, in a sentence.
    pub summary: String,
    /// How many of its counters were in use.
    pub reset: usize,
}

pub async fn reset(admin: Arc<Admin>, query: SubjectQuery) -> Result<Reset, ApiError> {
    let (subject, imposed) = query.parse().map_err(ApiError::invalid)?;
    let summary = explain_in_known_domain(&admin, &subject, imposed)?.summary;
    let reset = counters::reset(&admin.service.engine, &admin.in_force()?.rules, &subject, imposed).await?;
    warn!("reset {reset} counters of {}", describe(&subject));
    Ok(Reset { summary, reset })
}

pub(super) fn explain_in_known_domain(
    admin: &Admin,
    subject: &Subject,
    imposed: Option<Override>,
) -> Result<Explanation, ApiError> {
    let explanation = admin.explain(subject, imposed)?;
    if explanation.outcome == Matching::UnknownDomain {
        Err(ApiError::not_found(explanation.summary))
    } else {
        Ok(explanation)
    }
}

pub(super) fn describe(subject: &Subject) -> String {
    format!("{} [{}]", escape(&subject.domain, ""), write_entries(&subject.entries))
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub domain: String,
    /// Each such as `user=42,path=/x`.
    pub descriptors: Vec<String>,
    /// The default is 1.
    #[serde(default)]
    pub cost: Option<u64>,
    #[serde(default)]
    pub refund: bool,
    /// An override for every descriptor, such as `100/minute`.
    #[serde(rename = "override", default)]
    pub imposed: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallAnswer {
    pub admitted: bool,
    /// One for each descriptor.
    pub statuses: Vec<StatusView>,
    pub message: Option<String>,
    pub retry_after_seconds: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusView {
    pub descriptor: String,
    pub over_limit: bool,
    /// What applies to it, in a sentence.
    pub summary: String,
    pub remaining: Option<u64>,
    pub reset_seconds: Option<u64>,
}

pub async fn call(admin: Arc<Admin>, call: Call) -> Result<CallAnswer, ApiError> {
    let imposed = call.imposed.as_deref().map(parse_rate).transpose().map_err(ApiError::invalid)?;
    let subjects = call.descriptors.iter().map(|descriptor| Subject::parse(&call.domain, descriptor));
    let subjects = subjects.collect::<Result<Vec<_>, _>>().map_err(ApiError::invalid)?;
    let domain = subjects.first().map_or(call.domain.as_bytes(), |subject| &subject.domain);
    let mut request = Request::new(domain, subjects.iter().flat_map(|subject| subject.request(imposed).descriptors));
    // Not each descriptor's own, which would be recorded even for a refused call.
    request.cost = call.cost;
    request.descriptors.iter_mut().for_each(|descriptor| descriptor.refund = call.refund);
    let decision = admin.service.decide(&request, Caller::now(None), Interface::Json, None).await?;
    let mut statuses = Vec::new();
    for (subject, status) in subjects.iter().zip(&decision.statuses) {
        statuses.push(StatusView {
            descriptor: write_entries(&subject.entries),
            over_limit: status.over_limit,
            summary: admin.explain(subject, imposed)?.summary,
            remaining: status.limit.as_ref().map(|limit| limit.remaining),
            reset_seconds: status.limit.as_ref().map(|limit| limit.reset_seconds()),
        });
    }
    let retry_after_seconds = decision.retry_after().map(|wait| wait.as_secs());
    Ok(CallAnswer {
        admitted: decision.admitted,
        statuses,
        message: decision.message.as_deref().map(str::to_owned),
        retry_after_seconds,
    })
}
