//! Shows how a subject is matched, with the code that matches live calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::subject::{Subject, escape, write_entries};
use super::{CallError, Entry, Limiter, Override};
use crate::algorithm::Unit;
use crate::config::alternatives;
use crate::exceptions::{Action, Exception};
use crate::rules::{Algorithm, Domain, Level, Limit, Method, Rule, Rules, Via};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    pub outcome: Matching,
    /// The outcome in a sentence. If nothing is limited, it says where and why matching stopped.
    pub summary: String,
    /// The rule that each entry took, as far as matching went.
    pub steps: Vec<Step>,
    /// The limits that a call is held to.
    pub limits: Vec<CountedLimit>,
    pub shadow_mode: bool,
    pub quota_mode: bool,
    pub exception: Option<Exception>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Matching {
    Limited,
    Unlimited,
    Blocked,
    UnknownDomain,
    /// Some entry has no rule.
    NoRule,
    /// Every entry has a rule, but the last has no limit.
    NoLimit,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub entry: String,
    /// The rule's key, with its value, pattern or range if it has one.
    pub rule: String,
    /// `value`, `cidr`, `wildcard` or `key`.
    pub matched_by: String,
    pub source: String,
    pub line: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LimitView {
    pub requests_per_unit: u64,
    pub unit: Unit,
    pub unit_multiplier: u32,
    pub algorithm: Algorithm,
    pub name: Option<String>,
    /// All of it in words, such as `100 per second, token_bucket, burst 300`.
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CountedLimit {
    #[serde(flatten)]
    pub limit: LimitView,
    /// The counter's key now. A fixed window has a new one each time.
    pub key: String,
}

impl From<&Limit> for LimitView {
    fn from(limit: &Limit) -> Self {
        let details = match (limit.method, limit.window.calendar.as_ref().and_then(|zone| zone.iana_name())) {
            (Method::FixedWindow, None) => String::new(),
            (Method::FixedWindow, Some(zone)) => format!(" in {zone}"),
            (Method::TokenBucket { burst }, _) => format!(", token_bucket, burst {burst}"),
            (Method::LeakyBucket { max_delay }, _) => format!(", leaky_bucket, max_delay {max_delay}ms"),
            (method, _) => format!(", {}", method.name()),
        };
        Self {
            requests_per_unit: limit.requests,
            unit: limit.window.unit,
            unit_multiplier: limit.window.multiplier,
            algorithm: limit.method.algorithm(),
            name: limit.name.as_deref().map(str::to_owned),
            text: format!("{} per {}{details}", limit.requests, limit.window),
        }
    }
}

impl Plan<'_> {
    pub(super) fn counted_limits(&self) -> Vec<CountedLimit> {
        let keys = self.charges.iter().map(|keyed| String::from_utf8_lossy(keyed.key.as_bytes()).into_owned());
        self.limits
            .iter()
            .zip(keys)
            .map(|(limit, key)| CountedLimit { limit: LimitView::from(&**limit), key })
            .collect()
    }
}

impl Limiter {
    /// Touches no counter.
    pub(crate) fn explain(&self, subject: &Subject, imposed: Option<Override>) -> Result<Explanation, CallError> {
        let (rules, now) = (self.rules().ok_or(CallError::NoRules)?, self.shared.clock.now());
        let plan = self.shared.planner(&rules, now).plan(&subject.request(1, false, imposed));
        let trail: Vec<_> = plan.domain.iter().flat_map(|domain| domain.trail(&subject.entries)).collect();
        let (planned, limits) = (&plan.descriptors[0], plan.counted_limits());
        let (outcome, summary) = match plan.domain {
            None => (Matching::UnknownDomain, unknown_domain(&rules, &subject.domain)),
            Some(_) if planned.excepted == Some(Action::Block) => {
                (Matching::Blocked, "An exception blocks this subject.".into())
            }
            Some(_) if planned.excepted == Some(Action::Exempt) => {
                (Matching::Unlimited, "An exception exempts this subject.".into())
            }
            Some(_) if planned.is_unlimited() => (Matching::Unlimited, "Its rule is unlimited.".into()),
            Some(domain) if limits.is_empty() => diagnose(domain, &subject.entries, &trail),
            Some(_) => {
                let texts: Vec<_> = limits.iter().map(|counted| counted.limit.text.as_str()).collect();
                let verb = if planned.is_shadow() { "Counted, in shadow mode, against" } else { "Limited to" };
                (Matching::Limited, format!("{verb} {}.", texts.join(" and ")))
            }
        };
        Ok(Explanation {
            outcome,
            summary,
            steps: subject.entries.iter().zip(&trail).map(|(entry, &(rule, via))| step(entry, rule, via)).collect(),
            limits,
            shadow_mode: planned.is_shadow(),
            quota_mode: planned.quota,
            exception: self
                .shared
                .exceptions
                .find(&subject.domain, &subject.entries, now)
                .map(|row| row.exception.clone()),
        })
    }
}

impl Rule {
    /// Its label without the key.
    pub(crate) fn values(&self) -> String {
        self.label('=').get(self.key.len() + 1..).unwrap_or("*").to_owned()
    }
}

fn step(entry: &Entry, rule: &Rule, via: Via<'_>) -> Step {
    let (label, matched_by) = match via {
        Via::Value => (rule.label('='), "value"),
        Via::Range(range, _) => (format!("{}={range}", rule.key), "cidr"),
        Via::Pattern(_) => (rule.label('='), "wildcard"),
        Via::Key => (rule.label('='), "key"),
    };
    let entry = write_entries(std::slice::from_ref(entry));
    Step { entry, rule: label, matched_by: matched_by.into(), source: rule.source.to_string(), line: rule.line }
}

fn unknown_domain(rules: &Rules, name: &[u8]) -> String {
    let name = escape(name, "");
    format!(
        "There is no domain `{name}`. {}",
        alternatives(&name, "domains", rules.domains.values().map(|domain| domain.name.to_string()))
    )
}

fn diagnose(domain: &Domain, entries: &[Entry], trail: &[(&Rule, Via<'_>)]) -> (Matching, String) {
    let parent = trail.last().map(|(rule, _)| *rule);
    let level: &Level = parent.map_or(&domain.rules, |rule| &rule.children);
    let place = parent.map_or("at the top level".into(), |rule| format!("under `{}`", rule.label('=')));
    let keys = level.rules().iter().map(|rule| rule.key.to_string());
    let Some(entry) = entries.get(trail.len()) else {
        let hint = if level.rules().is_empty() {
            String::new()
        } else {
            format!(" It needs a further entry. {}", alternatives("", "keys", keys))
        };
        return (
            Matching::NoLimit,
            format!(
                "The rule `{}` has no limit of its own.{hint}",
                parent.map(|rule| rule.label('=')).unwrap_or_default()
            ),
        );
    };
    let (key, value) = (escape(&entry.key, ""), escape(&entry.value, ""));
    let same_key = level.rules().iter().filter(|rule| rule.key.as_bytes() == entry.key);
    let values: Vec<_> = same_key.map(Rule::values).collect();
    let cause = if level.rules().is_empty() {
        format!(
            "There are no rules {place}, but the descriptor goes on with `{key}`. Only a rule at its full depth applies."
        )
    } else if values.is_empty() {
        format!("No rule {place} has the key `{key}`. {}", alternatives(&key, "keys", keys))
    } else {
        format!(
            "No rule for `{key}` {place} takes the value `{value}`. {}",
            alternatives(&value, "values", values.into_iter())
        )
    };
    (Matching::NoRule, cause)
}
