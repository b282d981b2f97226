//! Shows how a subject is matched, with the code that matches live calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::mismatch::{Place, other_domains};
use crate::decide::{Bill, Plan, Planned, Treatment};
use crate::limiter::Engine;
use crate::model::rules::{self, Asker, Domain, Via};
use crate::model::subject::{escape, write_entries};
use crate::model::{Algorithm, Entry, Exception, Limit, Override, Rules, Subject, Unit};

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
        Self {
            requests_per_unit: limit.requests,
            unit: limit.window.unit,
            unit_multiplier: limit.window.multiplier,
            algorithm: limit.algorithm,
            name: limit.name.as_deref().map(str::to_owned),
            text: limit.to_string(),
        }
    }
}

pub fn counted_limits<'a>(plan: &'a Plan<'_>, bill: &'a Bill) -> impl Iterator<Item = CountedLimit> + 'a {
    plan.limits.iter().zip(&bill.charges).map(|(limit, charge)| CountedLimit {
        limit: LimitView::from(&**limit),
        key: String::from_utf8_lossy(charge.key.as_bytes()).into_owned(),
    })
}

/// Touches no counter.
pub fn explain(engine: &Engine, rules: &Rules, subject: &Subject, imposed: Option<Override>) -> Explanation {
    let (plan, bill) = engine.planner(rules, Asker::Operator).plan(&subject.request(imposed));
    let planned = &plan.descriptors[0];
    let trail: Vec<_> = plan.domain.iter().flat_map(|domain| domain.trail(&subject.entries, Asker::Operator)).collect();
    let (outcome, summary) = match (plan.domain, planned.treatment) {
        (None, _) => {
            let name = escape(&subject.domain, "");
            (Matching::UnknownDomain, format!("There is no domain `{name}`. {}", other_domains(rules, &name)))
        }
        (Some(domain), Treatment::Unmatched) => why_unmatched(domain, &subject.entries, &trail),
        (_, Treatment::Blocked { .. }) => (Matching::Blocked, "An exception blocks this subject.".into()),
        (_, Treatment::Exempt) => (Matching::Unlimited, "An exception exempts this subject.".into()),
        (_, Treatment::Unlimited) => (Matching::Unlimited, "Its rule is unlimited.".into()),
        (_, Treatment::Limited) => (Matching::Limited, limits_in_words(&plan, planned)),
    };
    Explanation {
        outcome,
        summary,
        steps: subject.entries.iter().zip(&trail).map(|(entry, taken)| step(entry, taken)).collect(),
        limits: counted_limits(&plan, &bill).collect(),
        shadow_mode: planned.treatment == Treatment::Limited && plan.binding(planned).is_empty(),
        quota_mode: planned.quota_group.is_some(),
        exception: planned.exception.as_ref().map(|row| row.exception.clone()),
    }
}

fn limits_in_words(plan: &Plan<'_>, planned: &Planned<'_>) -> String {
    let texts: Vec<_> = plan.limits.iter().map(|limit| limit.to_string()).collect();
    let verb = match plan.binding(planned).len() {
        _ if planned.shadow => "Counted, in shadow mode, against",
        0 => "Counted against",
        _ => "Limited to",
    };
    format!("{verb} {}.", texts.join(" and "))
}

fn step(entry: &Entry, rules::Step { rule, via, .. }: &rules::Step<'_>) -> Step {
    let (label, matched_by) = match via {
        Via::Value => (rule.label('='), "value"),
        Via::Range(range, _) => (format!("{}={range}", rule.key), "cidr"),
        Via::Pattern(_) => (rule.label('='), "wildcard"),
        Via::Key => (rule.label('='), "key"),
    };
    let entry = write_entries(std::slice::from_ref(entry));
    Step { entry, rule: label, matched_by: matched_by.into(), source: rule.source.to_string(), line: rule.line() }
}

fn why_unmatched(domain: &Domain, entries: &[Entry], trail: &[rules::Step<'_>]) -> (Matching, String) {
    let parent = trail.last().map(|taken| taken.rule);
    let level = parent.map_or(&domain.rules, |rule| &rule.children);
    let place = Place { parents: parent.as_slice(), levels: &[level] };
    if let Some(entry) = entries.get(trail.len()) {
        return (Matching::NoRule, place.why_no_rule(&escape(&entry.key, ""), Some(&escape(&entry.value, ""))));
    }
    let label = parent.map(|rule| rule.label('=')).unwrap_or_default();
    let hint = place.further_entries().map(|hint| format!(" {hint}")).unwrap_or_default();
    (Matching::NoLimit, format!("The rule `{label}` has no limit of its own.{hint}"))
}
