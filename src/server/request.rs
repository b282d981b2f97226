//! From Envoy's request message to the limiter's.

use crate::model::Unit;
use crate::model::{Descriptor, Entry, Override, Request};
use crate::server::proto::rate_limit_descriptor::RateLimitOverride;
use crate::server::proto::{OverrideUnit, RateLimitDescriptor, RateLimitRequest};

impl From<RateLimitRequest> for Request {
    fn from(RateLimitRequest { domain, descriptors, hits_addend }: RateLimitRequest) -> Self {
        let descriptors = descriptors.into_iter().map(Descriptor::from).collect();
        Self { domain, descriptors, cost: (hits_addend > 0).then_some(hits_addend.into()), timeout: None }
    }
}

impl From<RateLimitDescriptor> for Descriptor {
    fn from(RateLimitDescriptor { entries, limit, hits_addend, is_negative_hits }: RateLimitDescriptor) -> Self {
        Self {
            entries: entries.into_iter().map(|entry| Entry { key: entry.key, value: entry.value }).collect(),
            limit: limit.and_then(valid_override),
            cost: hits_addend,
            refund: is_negative_hits,
        }
    }
}

fn valid_override(limit: RateLimitOverride) -> Option<Override> {
    let unit = match limit.unit() {
        OverrideUnit::Unknown => return None,
        OverrideUnit::Second => Unit::Second,
        OverrideUnit::Minute => Unit::Minute,
        OverrideUnit::Hour => Unit::Hour,
        OverrideUnit::Day => Unit::Day,
        OverrideUnit::Month => Unit::Month,
        OverrideUnit::Year => Unit::Year,
    };
    Some(Override {
        requests_per_unit: limit.requests_per_unit.into(),
        unit,
        unit_multiplier: limit.unit_multiplier.unwrap_or(1),
    })
}
