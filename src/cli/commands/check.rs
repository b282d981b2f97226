//! `weir check`: the faults and likely mistakes in limits files.

use std::path::PathBuf;

use clap::Args;
use serde::Serialize;

use super::limits::{Limits, load};
use super::printout::plural;
use super::snippet::{Severity, Snippets};
use super::{Failure, Printout};
use crate::check::envoy::{self, EnvoyConfig};
use crate::check::lint;
use crate::cli::settings::RuleDefaults;
use crate::config::{Fault, Loaded};

const EXAMPLES: &str = "\
Examples:
  weir check limits.yaml
  weir check limits/ --envoy envoy.yaml --strict

It exits with 1 if there is a fault, or under --strict a warning.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// A limits file, or a folder of them
    path: PathBuf,
    /// Compare with Envoy's config or Istio's EnvoyFilters, in YAML or JSON. Repeat it for several files
    #[arg(long, value_name = "FILE")]
    envoy: Vec<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    rules: RuleDefaults,
}

#[derive(Serialize)]
struct Checked<'a> {
    ok: bool,
    files: usize,
    faults: Vec<Finding<'a>>,
    warnings: Vec<Finding<'a>>,
}

#[derive(Serialize)]
struct Finding<'a> {
    file: &'a str,
    line: Option<u32>,
    column: Option<u32>,
    message: &'a str,
}

impl<'a> From<&'a Fault> for Finding<'a> {
    fn from(fault: &'a Fault) -> Self {
        let line = fault.position.map(|position| position.line);
        let column = fault.position.map(|position| position.column);
        Self { file: &fault.source, line, column, message: &fault.cause }
    }
}

impl Check {
    pub fn run(self) -> Result<Printout, Failure> {
        let defaults = self.rules.defaults();
        let Limits { files, mut faults, loaded } = load(&self.path, &defaults);
        let read = |path: &PathBuf| EnvoyConfig::read(path).map_err(|fault| faults.push(fault)).ok();
        let configs: Vec<_> = self.envoy.iter().filter_map(read).collect();
        let mut warnings = Vec::new();
        if let Some(Loaded { rules, warnings: from_loading }) = loaded {
            warnings = from_loading;
            // What is missing from part of the rules may be in a file that did not load.
            if faults.is_empty() || !defaults.merge_domains {
                warnings.extend(lint(&rules));
            }
            if faults.is_empty() {
                warnings.extend(envoy::compare(&configs, &rules));
            }
        }
        for found in [&mut faults, &mut warnings] {
            found.sort();
            found.dedup();
        }

        let ok = faults.is_empty() && (warnings.is_empty() || !self.strict);
        let mut printout = Printout::new(&Checked {
            ok,
            files,
            faults: faults.iter().map(Finding::from).collect(),
            warnings: warnings.iter().map(Finding::from).collect(),
        });
        let mut snippets = Snippets::new();
        faults.iter().for_each(|fault| printout.verbatim(&snippets.render(Severity::Fault, fault)));
        warnings.iter().for_each(|warning| printout.verbatim(&snippets.render(Severity::Warning, warning)));
        let counts = [plural(files, "limits file"), plural(faults.len(), "fault"), plural(warnings.len(), "warning")];
        printout.line(format!("Checked {}: {}, {}.", counts[0], counts[1], counts[2]));
        if !faults.is_empty() && !self.envoy.is_empty() {
            printout.line("The comparison with Envoy waits until there are no faults.");
        }
        Ok(printout.yes_if(ok))
    }
}
