//! Says why a descriptor meets no limit, for a live one and for one that Envoy's config can send alike.

use crate::config::alternatives;
use crate::model::Rules;
use crate::model::rules::{Level, Rule};

/// Where matching has got to. With unknown values there may be several places at once.
pub struct Place<'a> {
    /// The rules that the last entry took, if there was one.
    pub parents: &'a [&'a Rule],
    /// The rules that the next entry can take.
    pub levels: &'a [&'a Level],
}

impl Place<'_> {
    /// Why no rule takes the next entry. Its value is not known if it depends on the request.
    pub fn why_no_rule(&self, key: &str, value: Option<&str>) -> String {
        let place = match self.parents {
            [] => "at the top level".into(),
            [parent] => format!("under `{}`", parent.label('=')),
            [first, ..] => format!("under `{}`", first.key),
        };
        if self.rules().next().is_none() {
            return format!(
                "There are no rules {place}, but the descriptor goes on with `{key}`. \
                 Only a rule at its full depth applies."
            );
        }
        let mut values = self.rules().filter(|rule| *rule.key == *key).filter_map(Rule::values).peekable();
        if values.peek().is_none() {
            return format!("No rule {place} has the key `{key}`. {}", alternatives(key, "keys", self.keys()));
        }
        let sent = value.map_or("that value".into(), |value| format!("the value `{value}`"));
        format!("No rule for `{key}` {place} takes {sent}. {}", alternatives(value.unwrap_or(""), "values", values))
    }

    /// For a descriptor that ends here, at a rule with no limit: what it could go on with, if anything.
    pub fn further_entries(&self) -> Option<String> {
        self.rules().next()?;
        Some(format!("It needs a further entry. {}", alternatives("", "keys", self.keys())))
    }

    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.levels.iter().flat_map(|level| level.rules())
    }

    fn keys(&self) -> impl Iterator<Item = String> {
        self.rules().map(|rule| rule.key.to_string())
    }
}

/// For a domain that is unknown, a sentence with the ones that there are.
pub fn other_domains(rules: &Rules, name: &str) -> String {
    alternatives(name, "domains", rules.domains.values().map(|domain| domain.name.to_string()))
}
