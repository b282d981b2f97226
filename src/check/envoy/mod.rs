//! Holds Envoy's configuration against the rules: `tree` parses it, `survey` finds the descriptors
//! that it sends, `actions` gives their entries, and `reach` matches those.

mod actions;
mod reach;
mod survey;
mod tree;

use std::path::Path;

use self::tree::Tree;
use crate::config::Fault;
use crate::model::Rules;

/// One file of Envoy's or Istio's configuration, as YAML or JSON.
pub struct EnvoyConfig(Tree);

impl EnvoyConfig {
    pub fn read(path: &Path) -> Result<Self, Fault> {
        let source = path.to_string_lossy().into();
        match std::fs::read(path) {
            Ok(bytes) => Tree::parse(source, &encoding_rs::UTF_8.decode(&bytes).0).map(Self),
            Err(error) => Err(Fault { source, position: None, cause: error.to_string() }),
        }
    }
}

/// What these files, taken together, send in vain, and the rules that they never reach.
pub fn compare(configs: &[EnvoyConfig], rules: &Rules) -> Vec<Fault> {
    let Some(EnvoyConfig(first)) = configs.first() else { return Vec::new() };
    let mut survey = survey::survey(configs.iter().map(|config| config.0.root()));
    if survey.domains.is_empty() && survey.sent.is_empty() && survey.warnings.is_empty() {
        return vec![first.root().fault("there is no rate limit filter here, and no `rate_limits`")];
    }
    let mut warnings = std::mem::take(&mut survey.warnings);
    warnings.extend(reach::compare(&survey, rules));
    warnings
}
