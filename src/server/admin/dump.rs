//! The plain-text pages that envoyproxy/ratelimit has on its debug port.

use crate::model::Rules;
use crate::model::rules::dotted_name;

/// A line for each limit, in the form that egctl prints.
pub fn rlconfig(rules: &Rules) -> String {
    let mut page = String::new();
    rules.walk(|domain, path, rule| {
        let mut add_line = |unit: &str, requests: u64, shadow: bool, multiplier: u32| {
            let name = dotted_name(&domain.name, path).replace(char::is_control, "_");
            page += &format!("{name}: unit={} requests_per_unit={requests}", unit.to_uppercase());
            page += &format!(", shadow_mode: {shadow}, quota_mode: {}", rule.quota);
            if multiplier > 1 {
                page += &format!(", unit_multiplier: {multiplier}");
            }
            page += "\n";
        };
        for limit in &rule.limits {
            add_line(limit.window.unit.name(), limit.requests, rule.shadow || limit.shadow, limit.window.multiplier);
        }
        if rule.unlimited {
            add_line("unknown", 0, rule.shadow, 1);
        }
    });
    page
}
