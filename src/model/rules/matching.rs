//! Finds a descriptor's rule, and the groups that its values belong to.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::ranges::{parse_address, parse_range};
use super::{Domain, Level, Rule, Via};
use crate::model::Entry;

/// Who wrote a descriptor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Asker {
    /// No caller's value can stand for a subnet.
    Caller,
    /// An operator can name a whole subnet, as in `198.51.100.0/24`.
    Operator,
}

/// The rule that one entry takes.
pub struct Step<'r> {
    pub rule: &'r Rule,
    pub via: Via<'r>,
    pub alias: Option<Alias<'r>>,
}

/// The rule at exactly a descriptor's depth.
pub struct Match<'r> {
    pub rule: &'r Rule,
    /// Each with the index of its entry.
    aliases: SmallVec<[(usize, Alias<'r>); 1]>,
}

/// What stands for one entry's value in a counter's identity.
pub struct Alias<'r> {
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

impl Domain {
    /// The rule that each entry takes, for as long as there is one. It goes down one level each time, and never back.
    pub fn trail<'r>(&'r self, entries: &[Entry], asker: Asker) -> impl Iterator<Item = Step<'r>> {
        entries.iter().scan(&self.rules, move |level, entry| {
            let step = match asker {
                Asker::Caller => step(level, entry),
                Asker::Operator => step_for_subnet(level, entry).or_else(|| step(level, entry)),
            }?;
            *level = &step.rule.children;
            Some(step)
        })
    }

    pub fn find(&self, entries: &[Entry], asker: Asker) -> Option<Match<'_>> {
        let mut aliases = SmallVec::new();
        for (index, step) in self.trail(entries, asker).enumerate() {
            if let Some(alias) = step.alias {
                aliases.push((index, alias));
            }
            if index + 1 == entries.len() {
                return Some(Match { rule: step.rule, aliases });
            }
        }
        None
    }
}

impl<'r> Match<'r> {
    pub fn alias(&self, entry: usize) -> Option<&Alias<'r>> {
        self.aliases.iter().find(|(index, _)| *index == entry).map(|(_, alias)| alias)
    }

    /// The entries with each address in its usual spelling, if that differs and the rules read it as an address.
    pub fn respelled(&self, entries: &[Entry]) -> Option<Vec<Entry>> {
        let mut respelled = None;
        for (index, _) in self.aliases.iter().filter(|(_, alias)| alias.kind != AliasKind::Pattern) {
            let value = &entries[*index].value;
            if let Some(usual) = parse_address(value).map(|address| address.to_string()).filter(|usual| usual != value)
            {
                respelled.get_or_insert_with(|| entries.to_vec())[*index].value = usual.into();
            }
        }
        respelled
    }

    /// If the descriptor shares its counters with others, the entries that name them all.
    pub fn group(&self, entries: &[Entry]) -> Option<Vec<Entry>> {
        let mut shared = self.aliases.iter().filter(|(_, alias)| alias.kind != AliasKind::Address).peekable();
        shared.peek()?;
        let mut group = entries.to_vec();
        for (index, alias) in shared {
            group[*index].value = alias.value.to_string().into();
        }
        Some(group)
    }
}

fn step<'r>(level: &'r Level, entry: &Entry) -> Option<Step<'r>> {
    let (rule, via) = level.find(&entry.key, &entry.value)?;
    Some(Step { rule, via, alias: alias(rule, via, &entry.value) })
}

/// Nothing, unless the value is a range whose addresses share one counter.
fn step_for_subnet<'r>(level: &'r Level, entry: &Entry) -> Option<Step<'r>> {
    let text = str::from_utf8(&entry.value).ok().filter(|text| text.contains('/'))?;
    let range = parse_range(text)?;
    let (rule, via) = level.find_for_range(&entry.key, range)?;
    let alias = alias(rule, via, range.addr().to_string().as_bytes())?;
    let names_the_group = alias.kind == AliasKind::Subnet && alias.value == range.to_string();
    names_the_group.then_some(Step { rule, via, alias: Some(alias) })
}

fn alias<'r>(rule: &Rule, via: Via<'r>, value: &[u8]) -> Option<Alias<'r>> {
    let subnet = |range: ipnet::IpNet| Alias { value: range.to_string().into(), kind: AliasKind::Subnet };
    let address = match via {
        Via::Pattern(pattern) if rule.share_threshold => {
            return Some(Alias { value: pattern.into(), kind: AliasKind::Pattern });
        }
        Via::Range(range, _) if rule.share_threshold => return Some(subnet(range)),
        Via::Range(_, address) => address,
        _ if rule.subnets.is_some() => parse_address(value)?,
        _ => return None,
    };
    match rule.subnets.and_then(|subnets| subnets.of(address)) {
        Some(range) => Some(subnet(range)),
        None => Some(Alias { value: address.to_string().into(), kind: AliasKind::Address }),
    }
}
