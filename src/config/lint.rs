//! Likely mistakes in rules that load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use ipnet::IpNet;
use regex::Regex;

use super::{Fault, alternatives};
use crate::rules::{Level, Rule, Rules, Selector, Wildcard};

/// Each pattern is held against this many before it, so that the work stays linear in a generated file.
const MAX_COMPARED: usize = 1_000;

/// As a shell, Kubernetes or Helm writes one. Lower case after a bare `$` is common in paths.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$[A-Z_][A-Z0-9_]*\b|\$\{[^}]+\}|\$\(\w+\)|\{\{.*\}\}").expect("the pattern is valid")
});

pub fn lint(rules: &Rules) -> Vec<Fault> {
    let mut names: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    rules.walk(|domain, path| {
        let limits = path.last().into_iter().flat_map(|rule| &rule.limits);
        names.entry(domain).or_default().extend(limits.filter_map(|limit| limit.name.as_deref()));
    });
    let mut warnings = Vec::new();
    for domain in rules.domains.values() {
        if let Some((cause, rule)) = unexpanded(&domain.name).zip(domain.rules.rules().first()) {
            warnings.push(Fault {
                source: rule.source.clone(),
                position: None,
                cause: format!("in the domain, {cause}"),
            });
        }
        find_hidden(&domain.rules, &mut warnings);
    }
    rules.walk(|domain, path| {
        let Some(rule) = path.last() else { return };
        warnings.extend(mistakes(rule, &names[&**domain]).into_iter().map(|cause| Fault::at_rule(rule, cause)));
        find_hidden(&rule.children, &mut warnings);
    });
    warnings
}

/// `names` are those of the domain's limits.
fn mistakes(rule: &Rule, names: &BTreeSet<&str>) -> Vec<String> {
    let mut causes = Vec::new();
    if rule.limits.is_empty() && !rule.unlimited && rule.children.rules().is_empty() {
        causes.push(format!(
            "the rule `{}` has no limit and no rules under it; if that is meant, write `rate_limit: {{unlimited: true}}`",
            rule.label('=')
        ));
    }
    for name in rule.replaces.iter().filter(|name| !names.contains(&***name)) {
        let hint = alternatives(name, "named limits", names.iter().map(|name| name.to_string()));
        causes.push(format!("`replaces` names `{name}`, but no limit in this domain has that name. {hint}"));
    }
    let value = if let Selector::Value(value) = &rule.selector { value.as_str() } else { "" };
    let limit_names = rule.limits.iter().filter_map(|limit| limit.name.as_deref());
    causes.extend([&rule.key, value].into_iter().chain(limit_names).filter_map(unexpanded));
    if &*rule.key == "remote_address" && value.parse::<IpNet>().is_ok() {
        causes.push(format!("this rule can never match: a `value` is compared as text; write `cidr: {value}`"));
    }
    if value.starts_with('^') && (value.ends_with('$') || value.contains(".*")) {
        causes.push("a `value` is not a regular expression; only `*` is special, and matches any run of bytes".into());
    }
    causes
}

fn unexpanded(text: &str) -> Option<String> {
    let variable = VARIABLE.find(text)?.as_str();
    Some(format!("`{variable}` looks like a variable that was not expanded; Weir takes it as literal text"))
}

/// The rules of one level that others leave no value for.
fn find_hidden(level: &Level, warnings: &mut Vec<Fault>) {
    let mut by_key: BTreeMap<&str, Vec<&Rule>> = BTreeMap::new();
    level.rules().iter().for_each(|rule| by_key.entry(&rule.key).or_default().push(rule));
    let mut key_patterns = Patterns::default();
    for rule in level.rules().iter().filter(|rule| rule.key.contains('*')) {
        if !matches!(rule.selector, Selector::Ranges(_)) {
            warnings.extend(key_patterns.add(rule, &rule.label('_')));
        }
    }
    for (key, rules) in by_key.into_iter().filter(|(key, _)| !key.contains('*')) {
        let mut patterns = Patterns::default();
        for rule in &rules {
            if let Selector::Value(value) = &rule.selector
                && value.contains('*')
            {
                warnings.extend(patterns.add(rule, value));
            }
        }
        // Patterns come before the key alone, wherever they are in the file.
        for rule in rules.iter().filter(|rule| matches!(rule.selector, Selector::Any)) {
            warnings.extend(patterns.hide(rule, "*").or_else(|| key_patterns.hide(rule, &format!("{key}_*"))));
        }
        find_hidden_ranges(&rules, warnings);
    }
}

#[derive(Default)]
struct Patterns<'r>(Vec<(Wildcard, &'r Rule)>);

impl<'r> Patterns<'r> {
    fn add(&mut self, rule: &'r Rule, pattern: &str) -> Option<Fault> {
        let fault = self.hide(rule, pattern);
        if self.0.len() < MAX_COMPARED {
            self.0.push((Wildcard::new(pattern), rule));
        }
        fault
    }

    /// Only a star matches a star, so a pattern that matches another's text matches all that the other does.
    fn hide(&self, rule: &Rule, pattern: &str) -> Option<Fault> {
        let (_, winner) = self.0.iter().find(|(earlier, _)| earlier.matches(pattern.as_bytes()))?;
        let place = match winner.line {
            Some(line) if winner.source == rule.source => format!("on line {line}"),
            _ => format!("in {}", winner.source),
        };
        let (label, winner) = (rule.label('='), winner.label('='));
        Some(Fault::at_rule(
            rule,
            format!("the rule `{label}` can never match: `{winner}` {place} takes its values first"),
        ))
    }
}

fn find_hidden_ranges(rules: &[&Rule], warnings: &mut Vec<Fault>) {
    let ranges_of =
        |rule: &Rule| if let Selector::Ranges(ranges) = &rule.selector { ranges.clone() } else { Vec::new() };
    let all: BTreeSet<IpNet> = rules.iter().flat_map(|rule| ranges_of(rule)).collect();
    // In this order, a range is followed by those inside it.
    let is_filled = |range: &IpNet| {
        let inside = all.range(range..).skip(1).take_while(|other| range.contains(*other));
        IpNet::aggregate(&inside.copied().collect()) == [*range]
    };
    for rule in rules {
        let ranges = ranges_of(rule);
        if !ranges.is_empty() && ranges.iter().all(is_filled) {
            let cause = format!("the rule `{}` can never match: longer ranges take all its addresses", rule.label('='));
            warnings.push(Fault::at_rule(rule, cause));
        }
    }
}
