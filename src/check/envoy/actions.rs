//! The entry that each of Envoy's rate limit actions adds to a descriptor.

use std::fmt;

use super::tree::{Node, is_field};
use crate::config::Fault;
use crate::config::fault::unknown;

const ACTIONS: [&str; 13] = [
    "generic_key",
    "request_headers",
    "query_parameters",
    "remote_address",
    "masked_remote_address",
    "remote_address_match",
    "header_value_match",
    "query_parameter_value_match",
    "source_cluster",
    "destination_cluster",
    "metadata",
    "dynamic_metadata",
    "extension",
];

/// An entry, as far as it is known before there is a request.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub key: &'a str,
    pub value: Value<'a>,
    /// Whether the descriptor is also sent without it.
    pub optional: bool,
    pub written: Node<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    Fixed(&'a str),
    Any,
    Address,
    /// Such as `10.1.2.0/24`, with these prefix lengths.
    Subnet {
        v4: u8,
        v6: u8,
    },
}

impl fmt::Display for Slot<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = match self.value {
            Value::Fixed(text) => text,
            Value::Any => "<any>",
            Value::Address => "<address>",
            Value::Subnet { .. } => "<subnet>",
        };
        write!(formatter, "{}={value}", self.key)
    }
}

/// The entries of one item of `rate_limits`, on a route to this cluster, or of a network filter's `descriptors`.
pub fn slots<'a>(policy: Node<'a>, cluster: Option<&'a str>) -> Result<Vec<Slot<'a>>, Fault> {
    let entries = policy.list_of("entries").into_iter().map(|entry| {
        let key = entry.text_of("key").ok_or_else(|| entry.fault("this entry needs a `key`"))?;
        Ok(Slot { key, value: formatted(entry.text_of("value")), optional: false, written: entry })
    });
    policy.list_of("actions").into_iter().map(|action| slot(action, cluster)).chain(entries).collect()
}

fn slot<'a>(action: Node<'a>, cluster: Option<&'a str>) -> Result<Slot<'a>, Fault> {
    let (written, settings) = action.fields().first().copied().unwrap_or(("", action));
    let name = ACTIONS.into_iter().find(|name| is_field(written, name));
    let name = name.ok_or_else(|| action.fault(unknown("action", written, &ACTIONS)))?;
    let given = formatted(settings.text_of("descriptor_value"));
    let skips = settings.is_on("skip_if_absent");
    let (default_key, value, optional) = match name {
        "generic_key" | "remote_address_match" => (Some(name), given, false),
        "header_value_match" => (Some("header_match"), given, false),
        "query_parameter_value_match" => (Some("query_match"), given, false),
        "remote_address" => (Some(name), Value::Address, false),
        "masked_remote_address" => {
            let length = |field, longest| settings.number_of(field).unwrap_or(longest);
            let (v4, v6) = (length("v4_prefix_mask_len", 32), length("v6_prefix_mask_len", 128));
            (Some(name), Value::Subnet { v4, v6 }, false)
        }
        "source_cluster" => (Some(name), Value::Any, false),
        "destination_cluster" => (Some(name), cluster.map_or(Value::Any, Value::Fixed), false),
        "extension" => return extension(settings),
        _ => (None, Value::Any, skips && settings.text_of("default_value").is_none()),
    };
    let key = settings.text_of("descriptor_key").or(default_key);
    let key = key.ok_or_else(|| action.fault(format!("`{name}` needs a `descriptor_key`")))?;
    Ok(Slot { key, value, optional, written: settings.get("descriptor_key").unwrap_or(action) })
}

/// An expression has a key of its own. A matching input goes by the extension's name, and is left out when empty.
fn extension(settings: Node<'_>) -> Result<Slot<'_>, Fault> {
    let config = settings.get("typed_config").map(|config| config.get("value").unwrap_or(config));
    let (written, optional) = match config.and_then(|config| Some((config.get("descriptor_key")?, config))) {
        Some((key, config)) => (key, config.is_on("skip_if_error")),
        None => (settings.get("name").unwrap_or(settings), true),
    };
    let key = written.text().ok_or_else(|| settings.fault("this extension needs a `name`"))?;
    Ok(Slot { key, value: Value::Any, optional, written })
}

/// A value with a format specifier, such as `%REQ(:method)%`, depends on the request.
fn formatted(text: Option<&str>) -> Value<'_> {
    let text = text.unwrap_or_default();
    let is_specifier = |piece: &str| {
        let name = piece.split(['(', ':']).next().unwrap_or_default();
        name.len() > 2 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_')
    };
    let closed = text.rsplit_once('%').map_or("", |(before, _)| before);
    if closed.split('%').skip(1).any(is_specifier) { Value::Any } else { Value::Fixed(text) }
}
