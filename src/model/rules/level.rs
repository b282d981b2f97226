//! The rules at one level of the tree, and which of them an entry takes.

use std::hash::BuildHasher;
use std::net::IpAddr;

use hashbrown::{DefaultHashBuilder, HashMap, HashTable};
use ipnet::IpNet;

use super::Rule;
use super::patterns::Patterns;
use super::ranges::{Ranges, parse_address};

/// Which values of its key a rule is for.
#[derive(Debug)]
pub enum Selector {
    Any,
    /// A value, or a pattern if it holds `*`.
    Value(String),
    Ranges(Vec<IpNet>),
}

/// How an entry came to its rule.
#[derive(Clone, Copy)]
pub enum Via<'r> {
    Value,
    Range(IpNet, IpAddr),
    Pattern(&'r str),
    Key,
}

#[derive(Debug, Default)]
pub struct Level(Option<Box<Index>>);

#[derive(Debug, Default)]
struct Index {
    rules: Vec<Rule>,
    by_key: HashMap<Box<[u8]>, Branches>,
    /// Rules with `*` in their key, matched against `key_value` as envoyproxy/ratelimit does.
    key_patterns: Patterns,
}

/// Positions in `Index::rules`.
#[derive(Debug, Default)]
struct Branches {
    /// By the hash of the rule's value, which is not stored a second time.
    values: HashTable<ValueEntry>,
    hasher: DefaultHashBuilder,
    ranges: Ranges,
    patterns: Patterns,
    any: Option<usize>,
}

/// It keeps its hash, so that growing the table reads no rule.
#[derive(Debug)]
struct ValueEntry {
    hash: u64,
    position: usize,
}

impl Level {
    pub fn reserve(&mut self, more_rules: usize) {
        if more_rules > 0 {
            self.0.get_or_insert_default().rules.reserve(more_rules);
        }
    }

    /// On a clash with an earlier rule, returns what both claim.
    pub fn insert(&mut self, rule: Rule) -> Result<(), String> {
        let index = self.0.get_or_insert_default();
        let position = index.rules.len();
        index.rules.push(rule);
        let Rule { key, selector, .. } = &index.rules[position];
        let branches = index.by_key.entry(key.as_bytes().into()).or_default();
        match selector {
            Selector::Any if branches.any.replace(position).is_some() => {
                return Err(format!("key {key:?} with no value"));
            }
            Selector::Any => {}
            Selector::Value(value) => {
                if branches.find_value(&index.rules, value.as_bytes()).is_some() {
                    return Err(format!("key {key:?} with value {value:?}"));
                }
                let hash = branches.hasher.hash_one(value.as_bytes());
                branches.values.insert_unique(hash, ValueEntry { hash, position }, |entry| entry.hash);
                if value.contains('*') {
                    branches.patterns.push(value, position);
                }
            }
            Selector::Ranges(ranges) => {
                if let Some(taken) = ranges.iter().find(|&&range| !branches.ranges.insert(range, position)) {
                    return Err(format!("key {key:?} with cidr {taken}"));
                }
            }
        }
        if key.contains('*') && !matches!(selector, Selector::Ranges(_)) {
            index.key_patterns.push(&index.rules[position].label('_'), position);
        }
        Ok(())
    }

    pub fn rules(&self) -> &[Rule] {
        self.0.as_ref().map_or(&[], |index| &index.rules)
    }

    /// Call once, after the last insertion.
    pub fn finish(&mut self) {
        if let Some(index) = &mut self.0 {
            index.rules.shrink_to_fit();
            index.key_patterns.finish();
            for branches in index.by_key.values_mut() {
                branches.ranges.finish();
                branches.patterns.finish();
            }
        }
    }

    pub(super) fn rules_mut(&mut self) -> &mut [Rule] {
        self.0.as_mut().map_or(&mut [], |index| &mut index.rules)
    }

    /// The patterns among the values of a key, with positions in `rules`.
    pub fn value_patterns(&self, key: &str) -> Option<&Patterns> {
        Some(&self.0.as_ref()?.by_key.get(key.as_bytes())?.patterns)
    }

    /// The patterns of rules that have `*` in their key, with positions in `rules`.
    pub fn key_patterns(&self) -> Option<&Patterns> {
        Some(&self.0.as_ref()?.key_patterns)
    }

    /// The rule that the addresses of a range take, unless a longer range takes some of them.
    pub fn find_for_range(&self, key: &[u8], range: IpNet) -> Option<(&Rule, Via<'_>)> {
        let index = self.0.as_ref()?;
        let branches = index.by_key.get(key)?;
        let address = range.addr();
        let (position, via) = (branches.ranges.find_around(range))
            .map(|(around, position)| (position, Via::Range(around, address)))
            .or_else(|| first_match(&branches.patterns, address.to_string().as_bytes()))
            .or_else(|| Some((branches.any?, Via::Key)))?;
        Some((&index.rules[position], via))
    }

    /// The exact value, else the longest range, else the first pattern, else the key alone.
    pub fn find(&self, key: &[u8], value: &[u8]) -> Option<(&Rule, Via<'_>)> {
        let index = self.0.as_ref()?;
        let branches = index.by_key.get(key);
        let by_key_pattern = || {
            let patterns = Some(&index.key_patterns).filter(|patterns| !patterns.is_empty())?;
            first_match(patterns, &[key, value].join(&b'_'))
        };
        let (position, via) = (branches.and_then(|branches| branches.find(&index.rules, value)))
            .or_else(by_key_pattern)
            .or_else(|| Some((branches?.any?, Via::Key)))?;
        Some((&index.rules[position], via))
    }
}

impl Branches {
    fn find_value<'r>(&self, rules: &'r [Rule], value: &[u8]) -> Option<(usize, &'r str)> {
        if self.values.is_empty() {
            return None;
        }
        let written = |entry: &ValueEntry| match &rules[entry.position].selector {
            Selector::Value(written) => written.as_str(),
            _ => "",
        };
        let hash = self.hasher.hash_one(value);
        let entry = self.values.find(hash, |entry| entry.hash == hash && written(entry).as_bytes() == value)?;
        Some((entry.position, written(entry)))
    }

    fn find<'r>(&'r self, rules: &'r [Rule], value: &[u8]) -> Option<(usize, Via<'r>)> {
        // A value that spells a pattern out takes that pattern, not an earlier one.
        if let Some((position, written)) = self.find_value(rules, value) {
            return Some((position, if written.contains('*') { Via::Pattern(written) } else { Via::Value }));
        }
        if !self.ranges.is_empty()
            && let Some(address) = parse_address(value)
            && let Some((range, position)) = self.ranges.find(address)
        {
            return Some((position, Via::Range(range, address)));
        }
        first_match(&self.patterns, value)
    }
}

fn first_match<'r>(patterns: &'r Patterns, text: &[u8]) -> Option<(usize, Via<'r>)> {
    patterns.find(text).map(|(pattern, position)| (position, Via::Pattern(pattern)))
}
