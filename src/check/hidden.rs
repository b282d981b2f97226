//! Finds the rules of one level that others leave no value for.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use crate::config::Fault;
use crate::model::rules::{Level, Patterns, Rule, Selector};

pub fn find_hidden(level: &Level, warnings: &mut Vec<Fault>) {
    let mut with_ranges: BTreeMap<&str, Vec<(&Rule, &[IpNet])>> = BTreeMap::new();
    for (position, rule) in level.rules().iter().enumerate() {
        if let Selector::Ranges(ranges) = &rule.selector {
            with_ranges.entry(&rule.key).or_default().push((rule, ranges));
        } else if let Some(winner) = covering_pattern(level, rule).filter(|&winner| winner != position) {
            warnings.push(hidden_by(rule, &level.rules()[winner]));
        }
    }
    for rules in with_ranges.into_values() {
        find_filled_ranges(&rules, warnings);
    }
}

/// The position of the first pattern that takes all of the rule's values, which may be the rule's own.
///
/// Only a star matches a star, so a pattern that matches another's text matches all that the other does.
fn covering_pattern(level: &Level, rule: &Rule) -> Option<usize> {
    let first = |patterns: Option<&Patterns>, text: &str| Some(patterns?.find(text.as_bytes())?.1);
    let of_values = level.value_patterns(&rule.key);
    match &rule.selector {
        _ if rule.key.contains('*') => first(level.key_patterns(), &rule.label('_')),
        Selector::Value(value) if value.contains('*') => first(of_values, value),
        // Patterns come before the key alone, wherever they are in the file.
        Selector::Any => first(of_values, "*").or_else(|| first(level.key_patterns(), &format!("{}_*", rule.key))),
        Selector::Value(_) | Selector::Ranges(_) => None,
    }
}

fn hidden_by(rule: &Rule, winner: &Rule) -> Fault {
    let place = match winner.line() {
        Some(line) if winner.source == rule.source => format!("on line {line}"),
        _ => format!("in {}", winner.source),
    };
    let label = rule.label('=');
    let cause = format!("the rule `{label}` can never match: `{}` {place} takes its values first", winner.label('='));
    Fault::at_rule(rule, cause)
}

/// The rules all have one key.
fn find_filled_ranges(rules: &[(&Rule, &[IpNet])], warnings: &mut Vec<Fault>) {
    let all: BTreeSet<IpNet> = rules.iter().flat_map(|(_, ranges)| ranges.iter().copied()).collect();
    // In this order, a range is followed by those inside it.
    let is_filled = |range: &IpNet| {
        let inside = all.range(range..).skip(1).take_while(|other| range.contains(*other));
        IpNet::aggregate(&inside.copied().collect()) == [*range]
    };
    for (rule, ranges) in rules {
        if !ranges.is_empty() && ranges.iter().all(is_filled) {
            let cause = format!("the rule `{}` can never match: longer ranges take all its addresses", rule.label('='));
            warnings.push(Fault::at_rule(rule, cause));
        }
    }
}
