//! Parses one limits file. The YAML library's settings live here.

use std::borrow::Cow;
use std::sync::Arc;
use std::thread;

use serde_saphyr::{DuplicateKeyPolicy, Error, Options, UserMessageFormatter};

use super::aliases::{MAX_ALIASED_NODES, find_excess};
use super::fault::{ConfigError, Fault};
use super::located::Location;
use super::mapping::Mapping;
use super::schema::Document;
use crate::model::request::MAX_ENTRIES;
use crate::model::rules::Position;

/// A level of descriptors is a list and a mapping. This allows as many levels as a call may have entries.
const MAX_DEPTH: usize = 2 * MAX_ENTRIES + 10;
const STACK_BYTES: usize = 64 << 20;

/// The parser's words for common mistakes, and ours.
const PLAINER_WORDS: [(&str, &str); 6] = [
    ("expected sequence start", "expected a list, whose items each start with `-`"),
    ("expected mapping start", "expected keys and values"),
    ("invalid boolean", "expected `true` or `false`"),
    ("tabs disallowed", "YAML is indented with spaces, not tabs"),
    ("reference to unknown value", "this alias has no anchor; a value that starts with `*` needs quotes"),
    ("while scanning an anchor or alias", "a value that starts with `*` or `&` needs quotes"),
];

/// One file, parsed but not yet checked.
#[derive(Debug)]
pub struct Source {
    pub name: Arc<str>,
    pub documents: Vec<Mapping<Document>>,
    pub warnings: Vec<Fault>,
}

/// The parser recurses with large frames, so it does not rely on the caller's stack.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Source, ConfigError> {
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || parse_here(name, bytes));
        let parser = parser.map_err(|error| Fault::new(&name.into(), Location::UNKNOWN, error.to_string()))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn parse_here(name: &str, bytes: &[u8]) -> Result<Source, ConfigError> {
    let name = Arc::from(name);
    let text = decode(&name, bytes)?;
    if let position @ Some(_) = find_excess(&text) {
        return Err(Fault { source: name, position, cause: "the file's aliases expand to too much".into() }.into());
    }
    let read = |duplicates| serde_saphyr::from_multiple_with_options(&text, options(text.len(), duplicates));
    let mut warnings = Vec::new();
    let documents: Result<Vec<_>, Error> = match read(DuplicateKeyPolicy::Error) {
        // envoyproxy/ratelimit keeps the last, so its files must load.
        Err(error) if matches!(error.original_error(), Error::DuplicateMappingKey { .. }) => {
            let location = error.location().map_or(Location::UNKNOWN, Location::from);
            warnings.push(Fault::new(
                &name,
                location,
                "this key is repeated, and only the last counts; is a `-` missing?",
            ));
            read(DuplicateKeyPolicy::LastWins)
        }
        first_try => first_try,
    };
    match documents {
        Ok(documents) if documents.is_empty() => Err(Fault::new(&name, Location::UNKNOWN, "the file is empty").into()),
        Ok(documents) => Ok(Source { name, documents, warnings }),
        Err(error) => {
            let pasted = find(&name, &text, '\u{a0}', "this is a no-break space, which YAML does not take for a space");
            Err(ConfigError { faults: [fault(&name, &error)].into_iter().chain(pasted).collect() })
        }
    }
}

/// UTF-8, or whatever a byte order mark says.
fn decode<'a>(name: &Arc<str>, bytes: &'a [u8]) -> Result<Cow<'a, str>, Fault> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let cause = "this is not UTF-8; save the file as UTF-8";
    malformed.then(|| find(name, &text, char::REPLACEMENT_CHARACTER, cause)).flatten().map_or(Ok(text), Err)
}

/// A fault at the first place where the text has this character.
fn find(name: &Arc<str>, text: &str, character: char, cause: &str) -> Option<Fault> {
    let (before, _) = text.split_once(character)?;
    let line = before.rsplit('\n').next().unwrap_or_default();
    let position =
        Some(Position { line: before.matches('\n').count() as u32 + 1, column: line.chars().count() as u32 + 1 });
    Some(Fault { source: name.clone(), position, cause: cause.into() })
}

fn options(file_bytes: usize, duplicate_keys: DuplicateKeyPolicy) -> Options {
    // The file's size and its aliases have been checked, so the parser's own limits on them should never apply.
    let events = 4 * (file_bytes + MAX_ALIASED_NODES);
    serde_saphyr::options! {
        duplicate_keys: duplicate_keys,
        coerce_quoted_scalars: true,
        legacy_octal_numbers: true,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: events },
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_events: events,
            max_nodes: events,
            max_aliases: events,
            max_anchors: events,
            max_merge_keys: events,
            max_documents: events,
            max_recorded_anchor_events: events,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn fault(name: &Arc<str>, error: &Error) -> Fault {
    let location = error.location().unwrap_or(serde_saphyr::Location::UNKNOWN);
    let text = error.render_with_formatter(&UserMessageFormatter);
    let cause = text.replace(&format!(" at line {}, column {}", location.line(), location.column()), "");
    if error.budget_breach().is_some() || cause.contains("limit exceeded") {
        return Fault::new(name, location.into(), "the file nests too deeply, or its aliases expand to too much");
    }
    let plainer = PLAINER_WORDS.iter().find(|(jargon, _)| cause.contains(jargon));
    Fault::new(name, location.into(), plainer.map_or(cause.as_str(), |(_, plain)| plain))
}
