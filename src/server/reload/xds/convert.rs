//! Turns an xDS resource into what a limits file parses to, so that both get the same checks.

use prost::Message;
use prost_types::Any;
use prost_types::value::Kind;
use serde_json::Value;

use super::TYPE_URL;
use crate::config::Fault;
use crate::config::Source;
use crate::config::located::{Located, Location};
use crate::config::mapping::Mapping;
use crate::config::schema::{Descriptor, Document, RateLimit, Replaces, Text};
use crate::model::rules::Metadata;
use crate::server::proto::xds::{RateLimitConfig, RateLimitDescriptor, RateLimitPolicy};

pub fn to_source(resource: Any) -> Result<Source, Fault> {
    let fault = |cause: String| Fault::new(&"xDS".into(), Location::UNKNOWN, cause);
    if resource.type_url != TYPE_URL {
        return Err(fault(format!("expected a RateLimitConfig, not {:?}", resource.type_url)));
    }
    let config = RateLimitConfig::decode(&resource.value[..]).map_err(|error| fault(error.to_string()))?;
    let name = format!("xDS resource {:?}", if config.name.is_empty() { &config.domain } else { &config.name });
    let document =
        Document { domain: text(config.domain), descriptors: descriptors(config.descriptors), ..Document::default() };
    Ok(Source { name: name.into(), documents: vec![document.into()], warnings: Vec::new() })
}

fn descriptors(descriptors: Vec<RateLimitDescriptor>) -> Option<Box<[Mapping<Descriptor>]>> {
    let convert = |descriptor: RateLimitDescriptor| Descriptor {
        key: Some(descriptor.key.into()),
        value: Some(descriptor.value.into()),
        rate_limit: descriptor.rate_limit.map(|policy| Box::new(rate_limit(policy).into())),
        descriptors: self::descriptors(descriptor.descriptors),
        shadow_mode: Some(descriptor.shadow_mode),
        quota_mode: Some(descriptor.quota_mode),
        detailed_metric: Some(descriptor.detailed_metric),
        metadata: descriptor.metadata.map(to_metadata).map(Box::new),
        ..Descriptor::default()
    };
    Some(descriptors.into_iter().map(convert).map(Mapping::from).collect())
}

fn rate_limit(policy: RateLimitPolicy) -> RateLimit {
    RateLimit {
        requests_per_unit: text(policy.requests_per_unit.to_string()),
        unit: text(policy.unit().as_str_name().into()),
        unlimited: Some(policy.unlimited),
        name: text(policy.name),
        replaces: Some(
            policy.replaces.into_iter().map(|replaced| Replaces { name: Some(replaced.name) }.into()).collect(),
        ),
        ..RateLimit::default()
    }
}

fn text(value: String) -> Option<Text> {
    Some(Box::new(Located { value: value.into(), defined: Location::UNKNOWN }))
}

fn to_metadata(fields: prost_types::Struct) -> Metadata {
    fields.fields.into_iter().map(|(name, value)| (name, to_value(value))).collect()
}

fn to_value(value: prost_types::Value) -> Value {
    match value.kind {
        None | Some(Kind::NullValue(_)) => Value::Null,
        Some(Kind::BoolValue(flag)) => flag.into(),
        Some(Kind::NumberValue(number)) => number.into(),
        Some(Kind::StringValue(text)) => text.into(),
        Some(Kind::ListValue(list)) => list.values.into_iter().map(to_value).collect(),
        Some(Kind::StructValue(fields)) => to_metadata(fields).into(),
    }
}
