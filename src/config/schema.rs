//! A limits file as written. Scalars stay text with their position, and `compile` gives them meaning.

use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::mapping::{Mapping, TextOr};
use crate::rules::Metadata;

pub type Text = Spanned<String>;

#[derive(Debug, Default, Deserialize)]
pub struct Document {
    pub domain: Option<Text>,
    /// Envoy Gateway writes one. It means nothing.
    #[serde(rename = "name")]
    pub _name: Option<String>,
    pub shard_by: Option<Spanned<TextOr<ShardByKey>>>,
    pub descriptors: Option<Vec<Mapping<Descriptor>>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShardByKey {
    pub key: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
pub struct Descriptor {
    pub key: Option<String>,
    pub value: Option<String>,
    #[serde(default, deserialize_with = "even_if_null")]
    pub cidr: Option<Box<Spanned<TextOr<Vec<Text>>>>>,
    pub group_by_prefix: Option<Box<Mapping<GroupByPrefix>>>,
    pub rate_limit: Option<Box<Mapping<RateLimit>>>,
    pub rate_limits: Option<Vec<Mapping<RateLimit>>>,
    pub descriptors: Option<Vec<Mapping<Descriptor>>>,
    pub shadow_mode: Option<bool>,
    pub quota_mode: Option<bool>,
    pub detailed_metric: Option<bool>,
    pub value_to_metric: Option<bool>,
    pub share_threshold: Option<Spanned<bool>>,
    pub on_store_failure: Option<Text>,
    pub message: Option<String>,
    pub metadata: Option<Metadata>,
    #[allow(dead_code)]
    pub tally: Option<Box<Mapping<Tally>>>,
}

#[derive(Debug, Deserialize)]
#[allow(dead_code)]
pub struct Tally {
    pub name: Option<Text>,
    pub by: Option<Vec<Text>>,
    pub max_values: Option<Text>,
}

#[derive(Debug, Deserialize)]
pub struct GroupByPrefix {
    pub v4: Option<Text>,
    pub v6: Option<Text>,
}

#[derive(Debug, Default, Deserialize)]
pub struct RateLimit {
    pub requests_per_unit: Option<Text>,
    pub unit: Option<Text>,
    pub unit_multiplier: Option<Text>,
    pub unlimited: Option<bool>,
    pub name: Option<Text>,
    pub replaces: Option<Vec<Mapping<Replaces>>>,
    pub charge: Option<Text>,
    pub algorithm: Option<Text>,
    pub burst: Option<Text>,
    pub max_delay: Option<Text>,
    pub timezone: Option<Text>,
}

#[derive(Debug, Deserialize)]
pub struct Replaces {
    pub name: Option<String>,
}

/// A `cidr` whose list is commented out must match nothing. Read as absent, it would match everything.
fn even_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
