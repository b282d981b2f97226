//! Matches the descriptors that Envoy can send against the rules, for every value that they can have.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::actions::{Slot, Value};
use super::survey::{Sent, Survey};
use crate::check::mismatch::{Place, other_domains};
use crate::config::{Fault, nearest};
use crate::model::Rules;
use crate::model::rules::{Domain, Level, Rule, RuleId, Selector};

/// Each optional entry doubles the forms of a descriptor. Any further ones are taken to be present.
const MAX_OPTIONAL: usize = 10;
/// How many of a descriptor's shorter forms are reported.
const SHOWN_FORMS: usize = 3;

#[derive(Default)]
struct Reach {
    /// The rules that some entry takes.
    entered: HashSet<RuleId>,
    /// The rules that some descriptor ends at.
    applied: HashSet<RuleId>,
}

pub fn compare(survey: &Survey<'_>, rules: &Rules) -> Vec<Fault> {
    let domains = rules.domains_by_name();
    let mut reach = Reach::default();
    let mut warnings = Vec::new();
    for written in &survey.domains {
        let name = written.text().unwrap_or_default();
        let hint = match rules.domains.get(name.as_bytes()) {
            Some(domain) if !domain.rules.rules().is_empty() => continue,
            Some(_) => "It has no `descriptors`.".into(),
            None => other_domains(rules, name),
        };
        warnings.push(written.fault(format!("the domain `{name}` has no limits, so Envoy's calls all pass. {hint}")));
    }
    for sent in &survey.sent {
        let levels: Vec<_> = domains.iter().filter(|domain| sent.is_for(domain)).map(|domain| &domain.rules).collect();
        if !levels.is_empty() {
            warnings.extend(reach.send(sent, &levels));
        }
    }
    for domain in domains {
        let sent: Vec<_> = survey.sent.iter().filter(|sent| sent.is_for(domain)).collect();
        if sent.is_empty() {
            let cause = format!("Envoy sends nothing to the domain `{}`, so it reaches none of its rules", domain.name);
            warnings.extend(domain.rules.rules().first().map(|rule| Fault::at_rule(rule, cause)));
        } else {
            let keys = sent.iter().flat_map(|sent| &sent.slots).map(|slot| slot.key).collect();
            reach.report_unreached(&domain.rules, &keys, &mut warnings);
        }
    }
    warnings
}

impl Sent<'_> {
    fn is_for(&self, domain: &Domain) -> bool {
        self.domain.is_none_or(|name| name == &*domain.name)
    }

    /// With each choice of its optional entries, the whole one first.
    fn forms(&self) -> Vec<Vec<Slot<'_>>> {
        let mut forms = vec![Vec::new()];
        for slot in &self.slots {
            let without = if slot.optional && forms.len() < 1 << MAX_OPTIONAL { forms.clone() } else { Vec::new() };
            forms.iter_mut().for_each(|form| form.push(*slot));
            forms.extend(without);
        }
        forms.retain(|form| !form.is_empty());
        forms
    }
}

impl Reach {
    fn send(&mut self, sent: &Sent<'_>, top: &[&Level]) -> Vec<Fault> {
        let mut faults = Vec::new();
        let mut whole_matches = true;
        for form in sent.forms() {
            let Err((slot, cause)) = self.follow(&form, top) else { continue };
            let is_whole = form.len() == sent.slots.len();
            if whole_matches && !sent.has_override && faults.len() < SHOWN_FORMS {
                let entries = form.iter().map(Slot::to_string).collect::<Vec<_>>().join(",");
                let when = if is_whole { "" } else { " when an optional entry is absent" };
                faults.push(slot.written.fault(format!("Envoy sends `{entries}`{when}, and no rule matches. {cause}")));
            }
            whole_matches &= !is_whole;
        }
        faults
    }

    /// Fails with the entry at which matching stops, and why.
    fn follow<'a>(&mut self, form: &[Slot<'a>], top: &[&Level]) -> Result<(), (Slot<'a>, String)> {
        let mut levels = top.to_vec();
        let mut taken = Vec::new();
        for slot in form {
            let next: Vec<_> = levels.iter().flat_map(|level| candidates(level, slot)).collect();
            if next.is_empty() {
                let value = if let Value::Fixed(value) = slot.value { Some(value) } else { None };
                return Err((*slot, Place { parents: &taken, levels: &levels }.why_no_rule(slot.key, value)));
            }
            self.entered.extend(next.iter().map(|rule| rule.id));
            levels = next.iter().map(|rule| &rule.children).collect();
            taken = next;
        }
        self.applied.extend(taken.iter().map(|rule| rule.id));
        let needs_more = |rule: &&Rule| !rule.has_limit() && !rule.children.rules().is_empty();
        match form.last().filter(|_| taken.iter().all(needs_more)) {
            Some(last) => {
                Err((*last, Place { parents: &taken, levels: &levels }.further_entries().unwrap_or_default()))
            }
            None => Ok(()),
        }
    }

    fn report_unreached(&self, level: &Level, sent_keys: &BTreeSet<&str>, warnings: &mut Vec<Fault>) {
        for rule in level.rules() {
            let label = rule.label('=');
            if !self.entered.contains(&rule.id) {
                let hint = match nearest(&rule.key, sent_keys.iter().copied()) {
                    _ if sent_keys.contains(&*rule.key) => {
                        "it sends this key only elsewhere, or with other values".into()
                    }
                    Some(near) => format!("the nearest key that it sends is `{near}`"),
                    None => "no action makes this key".to_owned(),
                };
                warnings.push(Fault::at_rule(rule, format!("Envoy never reaches the rule `{label}`: {hint}")));
                continue;
            }
            if !rule.limits.is_empty() && !self.applied.contains(&rule.id) {
                let cause = format!("Envoy never reaches the limit of `{label}`: no descriptor ends at this entry");
                warnings.push(Fault::at_rule(rule, cause));
            }
            self.report_unreached(&rule.children, sent_keys, warnings);
        }
    }
}

/// The rules that this entry can take.
fn candidates<'r>(level: &'r Level, slot: &Slot<'_>) -> Vec<&'r Rule> {
    if let Value::Fixed(value) = slot.value {
        return Vec::from_iter(level.find(slot.key.as_bytes(), value.as_bytes()).map(|(rule, _)| rule));
    }
    let start = format!("{}_", slot.key);
    let can_take = |rule: &&Rule| match (rule.key.split_once('*'), &rule.selector, slot.value) {
        // A pattern in a key is matched against `key_value`.
        (Some((before, _)), ..) => start.starts_with(before) || before.starts_with(&start),
        _ if *rule.key != *slot.key => false,
        (_, Selector::Value(value), _) if value.contains('*') => true,
        (_, Selector::Value(value), Value::Address) => value.parse::<IpAddr>().is_ok(),
        (_, Selector::Value(value), Value::Subnet { v4, v6 }) => value.parse::<IpNet>().is_ok_and(|subnet| {
            subnet == subnet.trunc() && subnet.prefix_len() == if subnet.addr().is_ipv4() { v4 } else { v6 }
        }),
        (_, Selector::Ranges(_), Value::Subnet { .. }) => false,
        _ => true,
    };
    level.rules().iter().filter(can_take).collect()
}
