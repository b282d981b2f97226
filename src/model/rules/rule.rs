//! One node of the tree: which entries it takes, and what it does to their calls.

use std::sync::Arc;

use super::{Level, Selector, Subnets};
use crate::model::{Defaults, Limit, OnStoreFailure};

/// A rule's place among its `Rules`, from 0.
pub type RuleId = usize;

pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// A place in a file, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

/// One descriptor of a limits file.
#[derive(Debug)]
pub struct Rule {
    pub id: RuleId,
    pub key: Box<str>,
    pub selector: Selector,
    /// Its file or xDS resource.
    pub source: Arc<str>,
    pub position: Option<Position>,
    /// Shadow limits come last.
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
}

/// Permanent totals that move with a rule's charges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tally {
    pub name: Arc<str>,
    /// The keys whose values name a total.
    pub by: Vec<Box<str>>,
    pub max_values: u64,
}

impl Rule {
    /// A rule for any value of the key, with no limits yet.
    pub fn new(key: &str, source: Arc<str>, defaults: &Defaults) -> Self {
        Self {
            id: 0,
            key: key.into(),
            selector: Selector::Any,
            source,
            position: None,
            limits: Vec::new(),
            unlimited: false,
            replaces: Vec::new(),
            shadow: false,
            quota: false,
            share_threshold: false,
            detailed_metric: false,
            value_to_metric: false,
            subnets: None,
            on_store_failure: defaults.on_store_failure,
            message: None,
            metadata: None,
            tally: None,
            children: Level::default(),
        }
    }

    pub fn add_limit(&mut self, mut limit: Limit) -> Result<(), &'static str> {
        for other in self.limits.iter_mut().filter(|other| other.has_same_algorithm_and_window(&limit)) {
            if other.shadow == limit.shadow {
                return Err("this rule already has a limit with the same algorithm and window length");
            }
            other.twin = other.shadow;
        }
        limit.twin = limit.shadow && self.limits.iter().any(|other| other.has_same_algorithm_and_window(&limit));
        let place = self.limits.partition_point(|other| other.shadow <= limit.shadow);
        // Most rules have one limit, and a file may have a million rules.
        self.limits.reserve_exact(1);
        self.limits.insert(place, limit);
        Ok(())
    }

    /// Whether a descriptor that ends here is dealt with, as opposed to needing a further entry.
    pub fn has_limit(&self) -> bool {
        self.unlimited || !self.limits.is_empty()
    }

    pub fn line(&self) -> Option<u64> {
        self.position.map(|position| position.line.into())
    }

    /// Its value, pattern or first range, if it has one.
    pub fn values(&self) -> Option<String> {
        match &self.selector {
            Selector::Any => None,
            Selector::Value(value) => Some(value.clone()),
            Selector::Ranges(ranges) => Some(ranges.first().copied().unwrap_or_default().to_string()),
        }
    }

    /// The key, and after the separator its `values`.
    pub fn label(&self, separator: char) -> String {
        match self.values() {
            None => self.key.to_string(),
            Some(values) => format!("{}{separator}{values}", self.key),
        }
    }
}
