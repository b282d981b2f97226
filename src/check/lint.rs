//! Likely mistakes in rules that load.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use ipnet::IpNet;
use regex::Regex;

use super::hidden::find_hidden;
use crate::config::{Fault, alternatives};
use crate::model::Rules;
use crate::model::rules::{Rule, Selector};

/// As a shell, Kubernetes or Helm writes one. Lower case after a bare `$` is common in paths.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$[A-Z_][A-Z0-9_]*\b|\$\{[^}]+\}|\$\(\w+\)|\{\{.*\}\}").expect("the pattern is valid")
});

pub fn lint(rules: &Rules) -> Vec<Fault> {
    let mut names: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    rules.walk(|domain, _, rule| {
        names.entry(&domain.name).or_default().extend(rule.limits.iter().filter_map(|limit| limit.name.as_deref()));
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
    rules.walk(|domain, _, rule| {
        warnings.extend(mistakes(rule, &names[&*domain.name]).into_iter().map(|cause| Fault::at_rule(rule, cause)));
        find_hidden(&rule.children, &mut warnings);
    });
    warnings
}

/// `names` are those of the domain's limits.
fn mistakes(rule: &Rule, names: &BTreeSet<&str>) -> Vec<String> {
    let mut causes = Vec::new();
    if !rule.has_limit() && rule.children.rules().is_empty() {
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
