//! Gathers domains and their rules, and makes them ready for matching.

use std::collections::BTreeMap;

use super::{Domain, Level, RuleId, Rules};
use crate::model::Defaults;

pub struct RulesBuilder {
    defaults: Defaults,
    domains: BTreeMap<String, Domain>,
}

impl RulesBuilder {
    pub fn new(defaults: Defaults) -> Self {
        Self { defaults, domains: BTreeMap::new() }
    }

    /// The domain with this name, which is added if it is new.
    pub fn domain(&mut self, name: &str) -> &mut Domain {
        self.domains.entry(name.to_owned()).or_insert_with(|| Domain { name: name.into(), ..Domain::default() })
    }

    pub fn build(self) -> Rules {
        let mut rules = Rules { domains: Default::default(), defaults: self.defaults, count: 0 };
        for (id, (name, mut domain)) in self.domains.into_iter().enumerate() {
            domain.id = id;
            finish(&mut domain.rules, &mut rules.count);
            rules.domains.insert(name.into_bytes().into(), domain);
        }
        rules
    }
}

/// Builds the indexes, and numbers the rules.
fn finish(level: &mut Level, next_id: &mut RuleId) {
    level.finish();
    for rule in level.rules_mut() {
        rule.id = *next_id;
        *next_id += 1;
        finish(&mut rule.children, next_id);
    }
}
