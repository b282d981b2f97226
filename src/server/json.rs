//! The request and response in proto3's JSON mapping.
//!
//! Written out, because generated code would show the entries, which Weir holds as bytes, in base64.

use std::fmt;
use std::marker::PhantomData;

use data_encoding::BASE64;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::reply::{ReplyOptions, code, remaining, saturate, unit};
use crate::model::request::{MAX_DESCRIPTORS, MAX_ENTRIES};
use crate::model::rules::Metadata;
use crate::model::{Decision, Request, Status};
use crate::server::proto::rate_limit_descriptor::{Entry, RateLimitOverride};
use crate::server::proto::{OverrideUnit, RateLimitDescriptor, RateLimitRequest};

pub fn parse_request(body: &[u8]) -> serde_json::Result<Request> {
    let JsonRequest { domain, descriptors, hits_addend } = serde_json::from_slice(body)?;
    let descriptors = descriptors.unwrap_or_default().0.into_iter().map(RateLimitDescriptor::from).collect();
    Ok(RateLimitRequest {
        domain: domain.unwrap_or_default().into(),
        descriptors,
        hits_addend: hits_addend.unwrap_or_default().0,
    }
    .into())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a request")]
struct JsonRequest {
    domain: Option<String>,
    descriptors: Option<AtMost<JsonDescriptor, MAX_DESCRIPTORS>>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a descriptor")]
struct JsonDescriptor {
    entries: Option<AtMost<JsonEntry, MAX_ENTRIES>>,
    limit: Option<JsonOverride>,
    #[serde(alias = "hitsAddend")]
    hits_addend: Option<Whole<u64>>,
    #[serde(alias = "isNegativeHits")]
    is_negative_hits: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entry")]
struct JsonEntry {
    key: Option<String>,
    value: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a limit")]
struct JsonOverride {
    #[serde(alias = "requestsPerUnit")]
    requests_per_unit: Option<Whole<u32>>,
    unit: Option<JsonUnit>,
    #[serde(alias = "unitMultiplier")]
    unit_multiplier: Option<Whole<u32>>,
}

impl From<JsonDescriptor> for RateLimitDescriptor {
    fn from(JsonDescriptor { entries, limit, hits_addend, is_negative_hits }: JsonDescriptor) -> Self {
        let entry = |JsonEntry { key, value }| Entry {
            key: key.unwrap_or_default().into(),
            value: value.unwrap_or_default().into(),
        };
        Self {
            entries: entries.unwrap_or_default().0.into_iter().map(entry).collect(),
            limit: limit.map(|limit| RateLimitOverride {
                requests_per_unit: limit.requests_per_unit.unwrap_or_default().0,
                unit: limit.unit.map_or(0, |unit| unit.0),
                unit_multiplier: limit.unit_multiplier.map(|multiplier| multiplier.0),
            }),
            hits_addend: hits_addend.map(|cost| cost.0),
            is_negative_hits: is_negative_hits.unwrap_or_default(),
        }
    }
}

/// proto3 allows a number in quotes, and `1e3` or `5.0`.
#[derive(Default)]
struct Whole<T>(T);

impl<'de, T: TryFrom<u64>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserializer.deserialize_any(ScalarText)?;
        let float = || text.parse().ok().filter(|number: &f64| *number >= 0.0 && number.fract() == 0.0);
        let whole = text.parse().ok().or_else(|| float().map(|number| number as u64));
        whole
            .and_then(|whole: u64| whole.try_into().ok())
            .map(Self)
            .ok_or_else(|| de::Error::custom("expected a whole number of 0 or more that fits the field"))
    }
}

/// A name or a number.
struct JsonUnit(i32);

impl<'de> Deserialize<'de> for JsonUnit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = deserializer.deserialize_any(ScalarText)?;
        let number = OverrideUnit::from_str_name(&text).map(i32::from).or_else(|| text.parse().ok());
        number.map(Self).ok_or_else(|| de::Error::custom("expected SECOND, MINUTE, HOUR, DAY, MONTH or YEAR"))
    }
}

struct ScalarText;

impl Visitor<'_> for ScalarText {
    type Value = String;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, or a number of 0 or more")
    }

    fn visit_str<E>(self, text: &str) -> Result<String, E> {
        Ok(text.to_owned())
    }

    fn visit_u64<E>(self, number: u64) -> Result<String, E> {
        Ok(number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<String, E> {
        Ok(number.to_string())
    }
}

/// A list that is refused as soon as it grows too long.
struct AtMost<T, const N: usize>(Vec<T>);

impl<T, const N: usize> Default for AtMost<T, N> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Items<T, const N: usize>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Items<T, N> {
            type Value = AtMost<T, N>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("a list")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Self::Value, A::Error> {
                let items = std::iter::from_fn(|| source.next_element().transpose())
                    .take(N + 1)
                    .collect::<Result<Vec<T>, _>>()?;
                if items.len() > N {
                    Err(de::Error::custom(format!("this list may have at most {N} items")))
                } else {
                    Ok(AtMost(items))
                }
            }
        }

        deserializer.deserialize_seq(Items(PhantomData))
    }
}

/// Fields at their default are left out, as proto3 has it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JsonResponse<'a> {
    overall_code: &'static str,
    statuses: Vec<JsonStatus<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_headers_to_add: Option<[Value; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    raw_body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dynamic_metadata: Option<Metadata>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonStatus<'a> {
    code: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_limit: Option<JsonLimit<'a>>,
    #[serde(skip_serializing_if = "is_zero")]
    limit_remaining: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_until_reset: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonLimit<'a> {
    #[serde(skip_serializing_if = "is_zero")]
    requests_per_unit: u32,
    unit: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unit_multiplier: Option<u32>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

impl<'a> JsonResponse<'a> {
    pub fn new(options: &ReplyOptions, request: &Request, decision: &'a Decision) -> Self {
        Self {
            overall_code: code(!decision.admitted).as_str_name(),
            statuses: decision.statuses.iter().map(JsonStatus::from).collect(),
            response_headers_to_add: options
                .headers(decision)
                .map(|headers| headers.map(|header| serde_json::json!({"key": header.key, "value": header.value}))),
            raw_body: decision.message.as_ref().map(|text| BASE64.encode(text.as_bytes())),
            dynamic_metadata: options.metadata(request, decision),
        }
    }
}

impl<'a> From<&'a Status> for JsonStatus<'a> {
    fn from(status: &'a Status) -> Self {
        Self {
            code: code(status.over_limit).as_str_name(),
            current_limit: status.limit.as_ref().map(|limit| JsonLimit {
                requests_per_unit: saturate(limit.requests_per_unit),
                unit: unit(limit.unit).as_str_name(),
                name: limit.name.as_deref(),
                unit_multiplier: Some(limit.unit_multiplier).filter(|&multiplier| multiplier > 1),
            }),
            limit_remaining: remaining(status),
            duration_until_reset: status.limit.as_ref().map(|limit| format!("{}s", limit.reset_seconds())),
        }
    }
}
