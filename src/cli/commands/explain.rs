//! `weir explain`: how a descriptor is matched, with no server.

use std::path::PathBuf;

use clap::Args;

use super::limits::{Limits, load};
use super::subject::SentSubject;
use super::{Failure, Printout};
use crate::cli::settings::RuleDefaults;
use crate::config::ConfigError;
use crate::limiter::{Engine, Options};
use crate::model::ShardBy;
use crate::operate::explain::{Matching, Step, explain};
use crate::server::admin::api::subjects::SubjectQuery;
use crate::store::redis::RedisTopology;

const EXAMPLES: &str = "\
Examples:
  weir explain limits.yaml shop user=42,path=/x
  weir explain limits/ shop user=42 --override 100/minute

It exits with 1 if no limit and no `unlimited` applies. It does not see a server's exceptions.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Explain {
    /// A limits file, or a folder of them
    path: PathBuf,
    #[command(flatten)]
    subject: SentSubject,
    /// The start of every key
    #[arg(long, env = "CACHE_KEY_PREFIX", value_name = "TEXT")]
    cache_key_prefix: Option<String>,
    /// On a cluster, keys are tagged by descriptor unless `shard_by` is set
    #[arg(long, env = "REDIS_TYPE", ignore_case = true, default_value = "single", value_name = "TYPE")]
    redis_type: RedisTopology,
    #[command(flatten)]
    rules: RuleDefaults,
}

impl Explain {
    pub fn run(self) -> Result<Printout, Failure> {
        let (subject, imposed) = SubjectQuery::from(self.subject).parse().map_err(Failure::Usage)?;
        let mut defaults = self.rules.defaults();
        if self.redis_type == RedisTopology::Cluster {
            defaults.shard_by.get_or_insert(ShardBy::Descriptor);
        }
        let Limits { faults, loaded, .. } = load(&self.path, &defaults);
        let Some(loaded) = loaded.filter(|_| faults.is_empty()) else {
            return Err(Failure::Failed(ConfigError { faults }.to_string()));
        };
        let key_prefix = self.cache_key_prefix.unwrap_or_default();
        let engine = Engine::new(Options { key_prefix, ..Options::default() });
        let explanation = explain(&engine, &loaded.rules, &subject, imposed);

        let mut printout = Printout::new(&explanation);
        printout.line(&explanation.summary);
        if explanation.quota_mode {
            printout.line("It is a quota: a call is refused only when all its quotas are over.");
        }
        if !explanation.steps.is_empty() {
            printout.line("");
            printout.table(["ENTRY", "RULE", "MATCHED BY", "SOURCE"], explanation.steps.into_iter().map(row));
        }
        if !explanation.limits.is_empty() {
            printout.line("");
            printout.table(
                ["LIMIT", "KEY"],
                explanation.limits.into_iter().map(|counted| [counted.limit.text, counted.key]),
            );
        }
        Ok(printout.yes_if(matches!(explanation.outcome, Matching::Limited | Matching::Unlimited)))
    }
}

fn row(Step { entry, rule, matched_by, source, line }: Step) -> [String; 4] {
    [entry, rule, matched_by, format!("{source}{}", line.map(|line| format!(":{line}")).unwrap_or_default())]
}
