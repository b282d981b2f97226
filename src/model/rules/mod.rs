//! The validated limits, as a tree of rules for each domain.

mod builder;
mod level;
mod matching;
mod patterns;
mod ranges;
mod rule;
mod wildcard;

use std::sync::Arc;

use hashbrown::HashMap;

pub use self::builder::RulesBuilder;
pub use self::level::{Level, Selector, Via};
pub use self::matching::{AliasKind, Asker, Match, Step};
pub use self::patterns::Patterns;
pub use self::ranges::{Subnets, parse_address, parse_range};
pub use self::rule::{Metadata, Position, Rule, RuleId, Tally};
use super::{Defaults, ShardBy};

/// A whole set of limits, ready for a [`Limiter`](crate::Limiter).
#[derive(Debug)]
pub struct Rules {
    pub(crate) domains: HashMap<Box<[u8]>, Domain>,
    /// What applies where no file speaks, as for Envoy's overrides.
    pub(crate) defaults: Defaults,
    /// The rules have the ids below this.
    pub(crate) count: usize,
}

#[derive(Debug, Default)]
pub struct Domain {
    /// Its place among the domains, from 0.
    pub id: usize,
    pub name: Arc<str>,
    pub shard_by: Option<ShardBy>,
    pub rules: Level,
    pub tallies: HashMap<Arc<str>, Arc<Tally>>,
}

impl Rules {
    pub(crate) fn domains_by_name(&self) -> Vec<&Domain> {
        let mut domains: Vec<&Domain> = self.domains.values().collect();
        domains.sort_by_key(|domain| &domain.name);
        domains
    }

    /// Visits every rule, and the path that ends in it: domains by name, and rules in their file's order.
    pub(crate) fn walk<'r>(&'r self, mut visit: impl FnMut(&'r Domain, &[&'r Rule], &'r Rule)) {
        fn descend<'r>(level: &'r Level, path: &mut Vec<&'r Rule>, visit: &mut impl FnMut(&[&'r Rule], &'r Rule)) {
            for rule in level.rules() {
                path.push(rule);
                visit(path, rule);
                descend(&rule.children, path, visit);
                path.pop();
            }
        }
        for domain in self.domains_by_name() {
            descend(&domain.rules, &mut Vec::new(), &mut |path, rule| visit(domain, path, rule));
        }
    }
}

/// A rule's name in envoyproxy/ratelimit's statistics and pages: `domain.key_value.key`.
pub fn dotted_name(domain: &str, path: &[&Rule]) -> String {
    path.iter().fold(domain.to_owned(), |name, rule| format!("{name}.{}", rule.label('_')))
}
