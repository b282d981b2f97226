//! Rewrites a statistic's dotted name into a DogStatsD name and tags.

use std::sync::LazyLock;

use regex::Regex;

pub struct Mogrifier {
    pattern: Regex,
    name: String,
    tags: Vec<(String, String)>,
}

impl Mogrifier {
    /// In the name and the tags' values, `$1` stands for the pattern's first group.
    pub fn new(pattern: &str, name: &str, tags: Vec<(String, String)>) -> Result<Self, regex::Error> {
        let tags = tags.into_iter().map(|(tag, value)| (tag, template(&value))).collect();
        Ok(Self { pattern: Regex::new(pattern)?, name: template(name), tags })
    }

    pub fn apply(&self, name: &str) -> Option<(String, Vec<(&String, String)>)> {
        let groups = self.pattern.captures(name)?;
        Some((
            expand(&groups, &self.name),
            self.tags.iter().map(|(tag, value)| (tag, expand(&groups, value))).collect(),
        ))
    }
}

/// Braces each `$1`, which the regex crate would otherwise read on into a following `_name`.
pub fn template(text: &str) -> String {
    static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$([0-9]+)").expect("a valid pattern"));
    GROUP.replace_all(text, "$${$1}").into_owned()
}

pub fn expand(groups: &regex::Captures<'_>, template: &str) -> String {
    let mut text = String::new();
    groups.expand(template, &mut text);
    text
}
