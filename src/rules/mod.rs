//! The validated limits, as a tree for each domain, and the matching of descriptors against it.

mod level;
mod limit;
mod patterns;
mod ranges;
mod wildcard;

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use clap::ValueEnum;
use hashbrown::HashMap;
use smallvec::SmallVec;

pub use self::level::{Level, Selector, Via};
pub use self::limit::{Algorithm, Charging, Limit, Method};
pub use self::ranges::{Subnets, parse_range};
pub use self::wildcard::Wildcard;
use crate::config::{Defaults, Fault};
use crate::limiter::Entry;
use crate::store::StoreKind;
use crate::telemetry::{DomainSeries, Series};

/// A whole set of limits, ready for a [`Limiter`](crate::Limiter).
#[derive(Debug)]
pub struct Rules {
    pub(crate) domains: HashMap<Box<[u8]>, Domain>,
    /// What applies where no file speaks, as for Envoy's overrides.
    pub(crate) defaults: Defaults,
    /// Why some kinds of store cannot keep these rules.
    pub(crate) unfit: Vec<(StoreKind, Fault)>,
}

#[derive(Debug, Default)]
pub struct Domain {
    pub name: Arc<str>,
    pub shard_by: Option<ShardBy>,
    pub rules: Level,
    pub tallies: HashMap<Arc<str>, Arc<Tally>>,
    pub series: OnceLock<Arc<DomainSeries>>,
}

/// One descriptor of a limits file.
#[derive(Debug)]
pub struct Rule {
    pub key: Box<str>,
    pub selector: Selector,
    /// Its file or xDS resource.
    pub source: Arc<str>,
    pub line: Option<u64>,
    pub limits: Vec<Limit>,
    pub unlimited: bool,
    /// The names of limits that are dropped from a call that matches this rule.
    pub replaces: Vec<Arc<str>>,
    pub shadow: bool,
    pub quota: bool,
    pub share_threshold: bool,
    pub detailed_metric: bool,
    pub value_to_metric: bool,
    pub subnets: Option<Subnets>,
    pub on_store_failure: OnStoreFailure,
    pub message: Option<Arc<str>>,
    pub metadata: Option<Arc<Metadata>>,
    pub tally: Option<Arc<Tally>>,
    pub children: Level,
    /// Set when the rules come into force, if it has limits or is unlimited.
    pub series: OnceLock<Arc<Series>>,
}

/// Permanent totals that move with a rule's charges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub name: Arc<str>,
    /// The keys whose values name a total.
    pub by: Vec<Box<str>>,
    pub max_values: u64,
}

pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// What a rule's calls get while the store does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum OnStoreFailure {
    /// A prompt error, so that the caller's own policy decides.
    #[default]
    Error,
    /// Admitted, and not counted.
    Allow,
    /// Refused.
    Deny,
    /// Counted by this replica alone.
    Local,
}

/// What a counter's hash tag is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShardBy {
    /// The domain: every call is one EVAL.
    Domain,
    /// The descriptor's entries: load spreads over a cluster.
    Descriptor,
    /// The value of the entry with this key, or the domain where there is none.
    Key(Box<str>),
}

impl FromStr for ShardBy {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let key = text.trim_matches(['{', '}']).strip_prefix("key").and_then(|rest| rest.strip_prefix([':', '=']));
        match key.map(str::trim) {
            Some(key) if !key.is_empty() => Ok(Self::Key(key.into())),
            _ if text.eq_ignore_ascii_case("domain") => Ok(Self::Domain),
            _ if text.eq_ignore_ascii_case("descriptor") => Ok(Self::Descriptor),
            _ => Err("expected `domain`, `descriptor` or `{key: NAME}`"),
        }
    }
}

/// The rule at exactly a descriptor's depth.
pub struct Match<'r> {
    pub rule: &'r Rule,
    pub aliases: SmallVec<[Alias<'r>; 1]>,
}

/// What stands for one entry's value in a counter's identity.
pub struct Alias<'r> {
    pub entry: usize,
    pub value: Cow<'r, str>,
    pub kind: AliasKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AliasKind {
    /// The usual spelling of an address.
    Address,
    Subnet,
    Pattern,
}

impl Rules {
    /// Visits every rule with the path that leads to it: domains by name, and rules in their file's order.
    pub(crate) fn walk<'r>(&'r self, mut visit: impl FnMut(&'r Arc<str>, &[&'r Rule])) {
        fn descend<'r>(level: &'r Level, path: &mut Vec<&'r Rule>, visit: &mut impl FnMut(&[&'r Rule])) {
            for rule in level.rules() {
                path.push(rule);
                visit(path);
                descend(&rule.children, path, visit);
                path.pop();
            }
        }
        let mut domains: Vec<&Domain> = self.domains.values().collect();
        domains.sort_by_key(|domain| &domain.name);
        for domain in domains {
            descend(&domain.rules, &mut Vec::new(), &mut |path| visit(&domain.name, path));
        }
    }
}

/// A rule's name in envoyproxy/ratelimit's statistics and pages: `domain.key_value.key`.
pub fn dotted_name(domain: &str, path: &[&Rule]) -> String {
    path.iter().fold(domain.to_owned(), |name, rule| format!("{name}.{}", rule.label('_')))
}

impl Domain {
    /// The rule that each entry takes, for as long as there is one. It goes down one level each time, and never back.
    pub fn trail<'r>(&'r self, entries: &[Entry]) -> impl Iterator<Item = (&'r Rule, Via<'r>)> {
        entries.iter().scan(&self.rules, |level, entry| {
            let (rule, via) = level.find(&entry.key, &entry.value)?;
            *level = &rule.children;
            Some((rule, via))
        })
    }

    pub fn find(&self, entries: &[Entry]) -> Option<Match<'_>> {
        let (mut found, mut aliases) = (None, SmallVec::new());
        for (entry, (rule, via)) in self.trail(entries).enumerate() {
            aliases.extend(rule.alias(via, &entries[entry].value).map(|(value, kind)| Alias { entry, value, kind }));
            found = (entry + 1 == entries.len()).then_some(rule);
        }
        Some(Match { rule: found?, aliases })
    }
}

impl Rule {
    /// The key, and after the separator the value or first range, if it has one.
    pub fn label(&self, separator: char) -> String {
        match &self.selector {
            Selector::Any => self.key.to_string(),
            Selector::Value(value) => format!("{}{separator}{value}", self.key),
            Selector::Ranges(ranges) => {
                format!("{}{separator}{}", self.key, ranges.first().copied().unwrap_or_default())
            }
        }
    }

    fn alias<'r>(&self, via: Via<'r>, value: &[u8]) -> Option<(Cow<'r, str>, AliasKind)> {
        let address = match via {
            Via::Pattern(pattern) if self.share_threshold => return Some((pattern.into(), AliasKind::Pattern)),
            Via::Range(range, _) if self.share_threshold => return Some((range.to_string().into(), AliasKind::Subnet)),
            Via::Range(_, address) => address,
            _ => self.subnets.and_then(|_| ranges::parse_address(value))?,
        };
        Some(match self.subnets.and_then(|subnets| subnets.of(address)) {
            Some(subnet) => (subnet.to_string().into(), AliasKind::Subnet),
            None => (address.to_string().into(), AliasKind::Address),
        })
    }
}
