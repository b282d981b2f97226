//! Deserializes YAML mappings so that unknown keys are collected, with their positions, instead of ending the parse.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer, StringDeserializer};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::fault::{Report, unknown};
use super::located::{Located, Location};

/// envoyproxy/ratelimit accepts each of its keys at any depth, and ignores those that are out of place.
const TOLERATED_ANYWHERE: [&str; 16] = [
    "domain",
    "key",
    "value",
    "descriptors",
    "rate_limit",
    "unit",
    "requests_per_unit",
    "unlimited",
    "shadow_mode",
    "quota_mode",
    "name",
    "replaces",
    "detailed_metric",
    "value_to_metric",
    "share_threshold",
    "metadata",
];

#[derive(Debug)]
pub struct Mapping<T> {
    fields: T,
    pub location: Location,
    strays: Option<Box<Strays>>,
}

#[derive(Debug, Default)]
struct Strays {
    keys: Vec<Located<String>>,
    valid_keys: &'static [&'static str],
}

impl<T> Mapping<T> {
    /// Reports the keys that do not belong, and gives the rest. For the places that envoyproxy/ratelimit has too.
    pub fn open(&self, report: &mut Report) -> &T {
        self.report_strays(report, |report, at, cause| report.warn(at, cause))
    }

    /// For the places under Weir's own keys, where no file needs a misplaced key to be ignored.
    pub fn open_strictly(&self, report: &mut Report) -> &T {
        self.report_strays(report, |report, at, cause| report.error(at, cause))
    }

    fn report_strays(&self, report: &mut Report, misplaced: fn(&mut Report, Location, String)) -> &T {
        let Some(strays) = &self.strays else { return &self.fields };
        for Located { value: key, defined } in &strays.keys {
            if TOLERATED_ANYWHERE.contains(&key.as_str()) {
                misplaced(report, *defined, no_effect(key));
            } else {
                report.error(*defined, unknown("key", key, strays.valid_keys));
            }
        }
        &self.fields
    }
}

pub fn no_effect(key: &str) -> String {
    format!("`{key}` has no effect here; check its indentation")
}

impl<T> From<T> for Mapping<T> {
    fn from(fields: T) -> Self {
        Self { fields, location: Location::UNKNOWN, strays: None }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Mapping<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Located { value: Sieved { fields, strays }, defined } = Located::deserialize(deserializer)?;
        Ok(Self { fields, location: defined, strays: (!strays.keys.is_empty()).then(|| Box::new(strays)) })
    }
}

impl<T: JsonSchema> JsonSchema for Mapping<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

struct Sieved<T> {
    fields: T,
    strays: Strays,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Sieved<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct SievingVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for SievingVisitor<T> {
            type Value = Sieved<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("keys and values")
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
                let mut sieve = Sieve { entries, strays: Strays::default() };
                let fields = T::deserialize(&mut sieve)?;
                Ok(Sieved { fields, strays: sieve.strays })
            }
        }

        deserializer.deserialize_struct("mapping", &[], SievingVisitor(PhantomData))
    }
}

/// Passes a struct the keys that it declares, and keeps the others.
struct Sieve<A> {
    entries: A,
    strays: Strays,
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for &mut Sieve<A> {
    type Error = A::Error;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        self.strays.valid_keys = keys;
        visitor.visit_map(self)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_map(self)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Sieve<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.entries.next_key::<Located<String>>()? {
            if self.strays.valid_keys.contains(&key.value.as_str()) {
                return seed.deserialize(StringDeserializer::new(key.value)).map(Some);
            }
            self.entries.next_value::<IgnoredAny>()?;
            self.strays.keys.push(key);
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}

/// A scalar, or a list or mapping. Serde's `untagged` would lose the positions within.
#[derive(Debug)]
pub enum TextOr<T> {
    Text(String),
    Nested(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for TextOrVisitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.write_str("text, a list or a mapping")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_f64<E: de::Error>(self, number: f64) -> Result<Self::Value, E> {
                self.visit_str(&number.to_string())
            }

            fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
                self.visit_str("")
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                T::deserialize(SeqAccessDeserializer::new(items)).map(TextOr::Nested)
            }

            fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(entries)).map(TextOr::Nested)
            }
        }

        deserializer.deserialize_any(TextOrVisitor(PhantomData))
    }
}
