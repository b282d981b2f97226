//! From a decision to Envoy's response message.

use std::collections::HashSet;

use bytes::Bytes;
use prost_types::value::Kind;
use prost_types::{ListValue, Struct};
use serde_json::{Value, json};

use crate::decide::BACKEND_KEYS;
use crate::model::Unit;
use crate::model::rules::Metadata;
use crate::model::{Decision, Descriptor, LimitStatus, Request, Status, TallyStatus};
use crate::server::proto::rate_limit_response::rate_limit::Unit as WireUnit;
use crate::server::proto::rate_limit_response::{Code, DescriptorStatus, RateLimit};
use crate::server::proto::{HeaderValue, RateLimitResponse};

#[derive(Clone, Debug)]
pub struct ReplyOptions {
    pub headers: Option<LimitHeaders>,
    pub dynamic_metadata: bool,
    /// Off, a window of several units goes out with no unit, since an older Envoy would print a false `w=`.
    pub unit_multiplier: bool,
    /// Off where replies must equal envoyproxy/ratelimit's.
    pub corrects_retry_after: bool,
}

/// The names of the three headers.
#[derive(Clone, Debug)]
pub struct LimitHeaders {
    pub limit: String,
    pub remaining: String,
    pub reset: String,
}

impl ReplyOptions {
    pub fn build(&self, request: &Request, decision: &Decision) -> RateLimitResponse {
        let retry_after = self.corrects_retry_after.then(|| retry_after(decision)).flatten();
        RateLimitResponse {
            overall_code: code(!decision.admitted).into(),
            statuses: decision.statuses.iter().map(|status| self.status(status)).collect(),
            response_headers_to_add: self.headers(decision).into_iter().flatten().chain(retry_after).collect(),
            raw_body: decision.message.as_ref().map(|text| Bytes::copy_from_slice(text.as_bytes())).unwrap_or_default(),
            dynamic_metadata: self.metadata(request, decision).map(to_struct),
        }
    }

    pub fn headers(&self, decision: &Decision) -> Option<[HeaderValue; 3]> {
        let names = self.headers.as_ref()?;
        let limit = decision.tightest()?;
        let figures = [
            (&names.limit, limit.requests_per_unit),
            (&names.remaining, limit.remaining),
            (&names.reset, limit.reset_seconds()),
        ];
        Some(figures.map(|(name, figure)| HeaderValue { key: name.clone(), value: figure.to_string() }))
    }

    pub fn metadata(&self, request: &Request, decision: &Decision) -> Option<Metadata> {
        let tallies: Vec<Value> =
            decision.statuses.iter().filter_map(|status| status.tally.as_deref()).map(describe_tally).collect();
        let tallies = ("tallies", (!tallies.is_empty()).then_some(tallies.into()));
        if !self.dynamic_metadata {
            return tallies.1.is_some().then(|| present([tallies]));
        }
        let mut of_rules = Metadata::new();
        decision
            .statuses
            .iter()
            .filter_map(|status| status.metadata.as_deref())
            .for_each(|more| merge(&mut of_rules, more));
        Some(present([
            ("domain", Some(json!(String::from_utf8_lossy(&request.domain)))),
            ("descriptors", Some(request.descriptors.iter().map(describe).collect())),
            ("hitsAddend", request.cost.map(Value::from)),
            ("passedBackends", passed_backends(request, decision)),
            ("metadata", (!of_rules.is_empty()).then_some(of_rules.into())),
            tallies,
        ]))
    }

    fn status(&self, status: &Status) -> DescriptorStatus {
        let reset = |limit: &LimitStatus| prost_types::Duration { seconds: limit.reset_seconds() as i64, nanos: 0 };
        DescriptorStatus {
            code: code(status.over_limit).into(),
            current_limit: status.limit.as_ref().map(|limit| self.limit(limit)),
            limit_remaining: remaining(status),
            duration_until_reset: status.limit.as_ref().map(reset),
        }
    }

    fn limit(&self, limit: &LimitStatus) -> RateLimit {
        let multiplier = Some(limit.unit_multiplier).filter(|&multiplier| multiplier > 1);
        RateLimit {
            requests_per_unit: saturate(limit.requests_per_unit),
            unit: if multiplier.is_none() || self.unit_multiplier { unit(limit.unit) } else { WireUnit::Unknown }
                .into(),
            // Envoy puts the name between quotes in a header, unescaped.
            name: limit.name.as_deref().map(|name| name.replace('\\', "\\\\").replace('"', "\\\"")).unwrap_or_default(),
            unit_multiplier: multiplier.filter(|_| self.unit_multiplier),
        }
    }
}

/// Envoy makes its own from the longest reset among the statuses that are over. Where that is wrong, as when a spent
/// quota is not what refused the call, this one takes its place.
fn retry_after(decision: &Decision) -> Option<HeaderValue> {
    let seconds = decision.retry_after()?.as_secs();
    let over = decision.statuses.iter().filter(|status| status.over_limit);
    let envoys = over.filter_map(|status| status.limit.as_ref()).map(LimitStatus::reset_seconds).max()?;
    (envoys != seconds).then(|| HeaderValue { key: "Retry-After".into(), value: seconds.to_string() })
}

pub fn code(over_limit: bool) -> Code {
    if over_limit { Code::OverLimit } else { Code::Ok }
}

pub fn remaining(status: &Status) -> u32 {
    if status.unlimited { u32::MAX } else { status.limit.as_ref().map_or(0, |limit| saturate(limit.remaining)) }
}

pub fn saturate(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

pub fn unit(unit: Unit) -> WireUnit {
    match unit {
        Unit::Second => WireUnit::Second,
        Unit::Minute => WireUnit::Minute,
        Unit::Hour => WireUnit::Hour,
        Unit::Day => WireUnit::Day,
        Unit::Week => WireUnit::Week,
        Unit::Month => WireUnit::Month,
        Unit::Year => WireUnit::Year,
    }
}

/// Envoy cannot parse a reply with invalid UTF-8 in it, and would let the request through.
fn describe(descriptor: &Descriptor) -> Value {
    let text = String::from_utf8_lossy;
    let entries = descriptor.entries.iter().map(|entry| format!("{}={}", text(&entry.key), text(&entry.value)));
    // Protobuf's text format, which leaves out a zero.
    let limit = descriptor.limit.map(|limit| match (limit.requests_per_unit, unit(limit.unit).as_str_name()) {
        (0, unit) => format!("unit:{unit}"),
        (requests, unit) => format!("requests_per_unit:{requests} unit:{unit}"),
    });
    let cost = descriptor.cost.map(Value::from);
    present([("entries", Some(entries.collect())), ("limit", limit.map(Value::from)), ("hitsAddend", cost)]).into()
}

/// The backend and model of each quota group that is not spent, which Envoy AI Gateway routes by.
fn passed_backends(request: &Request, decision: &Decision) -> Option<Value> {
    let descriptors = request.descriptors.iter().map(backend_of).zip(&decision.statuses);
    // A blocked member is in no group, and must still keep its backend off the list.
    let mut seen: HashSet<_> =
        descriptors.clone().filter(|(_, status)| status.over_limit).map(|(backend, _)| backend).collect();
    let mut backends = Vec::new();
    for (backend, status) in descriptors {
        if status.quota_group_passes && backend.iter().any(|(_, value)| value.is_some()) && seen.insert(backend) {
            let fields = backend.map(|(key, value)| (key, value.map(|value| json!(String::from_utf8_lossy(value)))));
            backends.push(Value::from(present(fields)));
        }
    }
    (!backends.is_empty()).then_some(backends.into())
}

fn backend_of(descriptor: &Descriptor) -> [(&'static str, Option<&Bytes>); 2] {
    BACKEND_KEYS.map(|key| (key, descriptor.entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value)))
}

fn describe_tally(TallyStatus { name, value, counted, total }: &TallyStatus) -> Value {
    present([
        ("name", Some(json!(**name))),
        ("value", Some(json!(value))),
        ("counted", Some(json!(counted))),
        ("total", total.map(Value::from)),
    ])
    .into()
}

fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Metadata {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// A deep merge in which the first value wins.
fn merge(into: &mut Metadata, more: &Metadata) {
    for (name, value) in more {
        match (into.get_mut(name), value) {
            (Some(Value::Object(into)), Value::Object(more)) => merge(into, more),
            (Some(_), _) => {}
            (None, _) => drop(into.insert(name.clone(), value.clone())),
        }
    }
}

fn to_struct(fields: Metadata) -> Struct {
    Struct { fields: fields.into_iter().map(|(name, value)| (name, to_value(value))).collect() }
}

fn to_value(value: Value) -> prost_types::Value {
    prost_types::Value::from(match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(ListValue { values: items.into_iter().map(to_value).collect() }),
        Value::Object(fields) => Kind::StructValue(to_struct(fields)),
    })
}
