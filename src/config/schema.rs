//! A limits file as written. Scalars stay text with their position, and `compile` gives them meaning.
//!
//! `weir schema` is derived from these types, so editors show their doc comments.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::located::Located;
use super::mapping::{Mapping, TextOr};
use super::scalar::names;
use crate::model::rules::Metadata;
use crate::model::{Algorithm, Charging, OnStoreFailure, Unit};

/// Boxed, like the other rare fields, so that those a rule does not have take little memory.
pub type Text = Box<Located<Box<str>>>;

/// A domain, and the rules that Envoy's descriptors are matched against.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, title = "Weir limits file")]
pub struct Document {
    /// The `domain` of Envoy's rate limit filter.
    #[schemars(with = "Name")]
    pub domain: Option<Text>,
    /// Envoy Gateway writes one. It means nothing.
    #[serde(rename = "name")]
    #[schemars(with = "Option<Literal>")]
    pub _name: Option<String>,
    /// The hash tag of the counters: `domain`, `descriptor` or `{key: NAME}`.
    #[schemars(with = "Option<Tag>")]
    pub shard_by: Option<Located<TextOr<ShardByKey>>>,
    /// The rules for a descriptor's first entry.
    pub descriptors: Option<Box<[Mapping<Descriptor>]>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShardByKey {
    /// The entry whose value is the tag.
    #[schemars(with = "Name")]
    pub key: Option<String>,
}

/// A rule for one entry of a descriptor.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Descriptor {
    /// The entry's key.
    #[schemars(with = "Name")]
    pub key: Option<Box<str>>,
    /// The entry's value. `*` matches any run of bytes. Absent or empty, any value matches.
    #[schemars(with = "Option<Literal>")]
    pub value: Option<Box<str>>,
    /// In place of `value`: an address range such as `10.0.0.0/8`, or a list of them.
    #[serde(default, deserialize_with = "even_if_null")]
    #[schemars(with = "Option<Ranges>")]
    pub cidr: Option<Box<Located<TextOr<Vec<Text>>>>>,
    /// One counter for each subnet, and not for each address.
    pub group_by_prefix: Option<Box<Mapping<GroupByPrefix>>>,
    /// The rule's limit.
    #[schemars(extend("properties" = {"shadow_mode": false, "message": false}))]
    pub rate_limit: Option<Box<Mapping<RateLimit>>>,
    /// In place of `rate_limit`: several limits. A call must fit all of them.
    #[schemars(length(max = 16))]
    pub rate_limits: Option<Box<[Mapping<RateLimit>]>>,
    /// The rules for the next entry.
    pub descriptors: Option<Box<[Mapping<Descriptor>]>>,
    /// Counts, but never refuses or holds a call.
    #[schemars(with = "Option<Flag>")]
    pub shadow_mode: Option<bool>,
    /// Refuses only when all the call's quota descriptors are over.
    #[schemars(with = "Option<Flag>")]
    pub quota_mode: Option<bool>,
    /// Puts all the request's values in the names of statistics.
    #[schemars(with = "Option<Flag>")]
    pub detailed_metric: Option<bool>,
    /// Puts this entry's value in the names of statistics.
    #[schemars(with = "Option<Flag>")]
    pub value_to_metric: Option<bool>,
    /// All values that match the pattern share one counter. With `cidr`, each range has one.
    #[schemars(with = "Option<Flag>")]
    pub share_threshold: Option<Box<Located<bool>>>,
    /// What calls get while the store does not answer.
    #[schemars(with = "Option<FailureName>")]
    pub on_store_failure: Option<Text>,
    /// The body of the 429.
    #[schemars(with = "Option<Literal>")]
    pub message: Option<Box<str>>,
    /// Returned as dynamic metadata when the rule passes.
    pub metadata: Option<Box<Metadata>>,
    /// Keeps a running total of the calls that fit this rule's limits.
    pub tally: Option<Box<Mapping<Tally>>>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Tally {
    /// The name that the totals are read under.
    #[schemars(with = "Name")]
    pub name: Option<Text>,
    /// The keys of the entries whose values each have a total.
    #[schemars(with = "Option<Vec<Name>>")]
    pub by: Option<Vec<Text>>,
    /// The most totals that it keeps.
    #[schemars(with = "Option<Count>")]
    pub max_values: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("minProperties" = 1))]
pub struct GroupByPrefix {
    /// The prefix length of an IPv4 subnet, such as 24.
    #[schemars(with = "Option<PrefixLength>", extend("maximum" = 32))]
    pub v4: Option<Text>,
    /// The prefix length of an IPv6 subnet, such as 64.
    #[schemars(with = "Option<PrefixLength>", extend("maximum" = 128))]
    pub v6: Option<Text>,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields, extend("anyOf" = [{"required": ["unit"]}, {"required": ["unlimited"]}]))]
pub struct RateLimit {
    /// The units allowed in each window. 0, or absent, refuses every call.
    #[schemars(with = "Option<Count>")]
    pub requests_per_unit: Option<Text>,
    /// The window's unit.
    #[schemars(with = "Option<UnitName>")]
    pub unit: Option<Text>,
    /// The window lasts this many units, up to 10 years.
    #[schemars(with = "Option<Count>", extend("minimum" = 1))]
    pub unit_multiplier: Option<Text>,
    /// In place of `unit`: always admitted, and never counted.
    #[schemars(with = "Option<Flag>")]
    pub unlimited: Option<bool>,
    /// Shown in `X-RateLimit-Limit`, and used by `replaces`.
    #[schemars(with = "Option<Literal>")]
    pub name: Option<Text>,
    /// Limits with these names drop out of any call that matches this one.
    pub replaces: Option<Box<[Mapping<Replaces>]>>,
    /// Which calls pay. By default admitted ones do, and all with a cost above 1 or a descriptor's own.
    #[schemars(with = "Option<ChargingName>")]
    pub charge: Option<Text>,
    /// How the limit counts. The default is `fixed_window`.
    #[schemars(with = "Option<AlgorithmName>")]
    pub algorithm: Option<Text>,
    /// For `token_bucket`: how many units it holds. The default is `requests_per_unit`.
    #[schemars(with = "Option<Count>", extend("minimum" = 1))]
    pub burst: Option<Text>,
    /// For `leaky_bucket`: the longest that it holds a call, such as `10ms`.
    #[schemars(with = "Option<Literal>")]
    pub max_delay: Option<Text>,
    /// For a `fixed_window` of days or longer: an IANA name, such as `Asia/Shanghai`.
    #[schemars(with = "Option<String>")]
    pub timezone: Option<Text>,
    /// On an item of `rate_limits`: this one limit counts, but never refuses a call or shows in a header.
    #[schemars(with = "Option<Flag>")]
    pub shadow_mode: Option<Box<Located<bool>>>,
    /// On an item of `rate_limits`: the body of the 429 when this limit refuses.
    #[schemars(with = "Option<Literal>")]
    pub message: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Replaces {
    /// The `name` of another limit in this domain.
    #[schemars(with = "Name")]
    pub name: Option<String>,
}

/// A `cidr` whose list is commented out must match nothing. Read as absent, it would match everything.
fn even_if_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// In draft 7, which editors support best.
pub fn json_schema() -> Schema {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<Document>()
}

/// Declares types that only say what a field's text may be.
macro_rules! written_as {
    ($($name:ident($generator:pat) => $schema:tt)*) => {$(
        enum $name {}

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

written_as! {
    Literal(_) => {"type": ["string", "number", "boolean"]}
    Name(_) => {"type": ["string", "number", "boolean"], "minLength": 1}
    Flag(_) => {"type": ["boolean", "string"], "pattern": any_case(&["true", "false", "yes", "no", "y", "n", "on", "off"])}
    Count(_) => {"type": ["integer", "string"], "minimum": 0, "pattern": r"^\+?[0-9][0-9a-fA-Fxo_.+]*$"}
    PrefixLength(_) => {"type": ["integer", "string"], "minimum": 0, "pattern": "^/?[0-9]+$"}
    Ranges(_) => {"type": ["string", "array"], "items": {"type": "string"}}
    UnitName(_) => {"anyOf": one_of(&Unit::ALL.map(Unit::name))}
    AlgorithmName(_) => {"anyOf": one_of(&names::<Algorithm>())}
    ChargingName(_) => {"anyOf": one_of(&names::<Charging>())}
    FailureName(_) => {"anyOf": one_of(&names::<OnStoreFailure>())}
    Tag(generator) => {"anyOf": [
        {"anyOf": one_of(&["domain", "descriptor"])},
        {"type": "string", "pattern": "^key[:=]."},
        generator.subschema_for::<ShardByKey>(),
    ]}
}

/// Editors offer the names, and accept them in any letter case.
fn one_of(names: &[&str]) -> Value {
    json!([{"enum": names}, {"type": "string", "pattern": any_case(names)}])
}

/// JSON Schema's patterns have no flags.
fn any_case(names: &[&str]) -> String {
    let spell = |name: &&str| name.chars().map(|letter| format!("[{letter}{}]", letter.to_ascii_uppercase())).collect();
    format!("^({})$", names.iter().map(spell).collect::<Vec<String>>().join("|"))
}
