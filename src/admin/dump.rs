//! The plain-text pages that envoyproxy/ratelimit has on its debug port.

use crate::rules::{Rules, dotted_name};

/// A line for each limit, in the form that egctl prints.
pub fn rlconfig(rules: &Rules) -> String {
    let mut page = String::new();
    rules.walk(|domain, path| {
        let Some(rule) = path.last() else { return };
        let limits = rule.limits.iter().map(|limit| (limit.window.unit.name(), limit.window.multiplier, limit.requests));
        for (unit, multiplier, requests) in limits.chain(rule.unlimited.then_some(("unknown", 1, 0))) {
            let (name, unit) = (dotted_name(domain, path).replace(char::is_control, "_"), unit.to_uppercase());
            let multiplier = if multiplier > 1 { format!(", unit_multiplier: {multiplier}") } else { String::new() };
            let (shadow, quota) = (rule.shadow, rule.quota);
            page += &format!("{name}: unit={unit} requests_per_unit={requests}, shadow_mode: {shadow}, quota_mode: {quota}{multiplier}\n");
        }
    });
    page
}
