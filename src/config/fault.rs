//! What is wrong with a limits file, and where.

use std::fmt;
use std::sync::Arc;

use super::located::Location;
use crate::model::rules::{Position, Rule};

/// A generated file can repeat one mistake a hundred thousand times.
const MAX_SHOWN: usize = 20;
/// How many alternatives a sentence lists.
const LISTED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    pub source: Arc<str>,
    pub position: Option<Position>,
    pub cause: String,
}

impl Fault {
    pub fn new(source: &Arc<str>, location: Location, cause: impl Into<String>) -> Self {
        Self { source: source.clone(), position: location.position(), cause: cause.into() }
    }

    /// It marks the rule's whole line.
    pub fn at_rule(rule: &Rule, cause: String) -> Self {
        Self {
            source: rule.source.clone(),
            position: rule.position.map(|position| Position { column: 1, ..position }),
            cause,
        }
    }

    /// The first few faults, and a count of the rest.
    pub fn summarize(faults: &[Self]) -> impl Iterator<Item = String> {
        let rest = faults.len().checked_sub(MAX_SHOWN).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more"));
        faults.iter().take(MAX_SHOWN).map(Self::to_string).chain(rest)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position {
            Some(Position { line, column }) => write!(formatter, "{}:{line}:{column}: {}", self.source, self.cause),
            None => write!(formatter, "{}: {}", self.source, self.cause),
        }
    }
}

/// The faults that keep limits from loading. Each prints as `file:line:column: cause`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Fault::summarize(faults).collect::<Vec<_>>().join("\n"))]
pub struct ConfigError {
    pub(crate) faults: Vec<Fault>,
}

impl From<Fault> for ConfigError {
    fn from(fault: Fault) -> Self {
        Self { faults: vec![fault] }
    }
}

/// Collects faults, so that one load reports them all.
#[derive(Default)]
pub struct Report {
    /// The file being checked.
    pub source: Arc<str>,
    pub errors: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

impl Report {
    pub fn error(&mut self, at: Location, cause: impl Into<String>) {
        self.errors.push(Fault::new(&self.source, at, cause));
    }

    pub fn warn(&mut self, at: Location, cause: impl Into<String>) {
        self.warnings.push(Fault::new(&self.source, at, cause));
    }
}

/// Names an unknown word, and the nearest valid one or else all of them.
pub fn unknown(what: &str, word: &str, valid: &[&str]) -> String {
    match nearest(word, valid.iter().copied()) {
        Some(nearest) => format!("unknown {what} {word:?}; did you mean `{nearest}`?"),
        None => format!("unknown {what} {word:?}; expected one of {}", valid.join(", ")),
    }
}

/// The candidate that the word is most likely a slip for, if any is near.
pub fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.chars().take(64).flat_map(char::to_lowercase).collect::<String>();
    let word = plain(word);
    let scored = candidates.map(|candidate| (strsim::jaro_winkler(&word, &plain(candidate)), candidate));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|(likeness, _)| *likeness > 0.75).map(|(_, candidate)| candidate)
}

/// A sentence with the name that the word is a slip for, or else the first few names.
pub fn alternatives(word: &str, kind: &str, names: impl Iterator<Item = String>) -> String {
    let mut names: Vec<String> = names.collect();
    names.sort_unstable();
    names.dedup();
    if let Some(near) = nearest(word, names.iter().map(String::as_str)) {
        return format!("Did you mean `{near}`?");
    }
    let listed: Vec<_> = names.iter().take(LISTED).map(|name| format!("`{name}`")).collect();
    match names.len() {
        0 => format!("There are no {kind}."),
        count => format!("The {kind} are {}{}.", listed.join(", "), if count > LISTED { " and others" } else { "" }),
    }
}
