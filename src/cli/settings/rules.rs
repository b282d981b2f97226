//! Server-wide defaults for what a limits file can set, so that limits that come by xDS can use it too.

use std::time::Duration;

use clap::Args;
use jiff::tz::TimeZone;

use super::Switch;
use crate::config::{parse_duration, parse_timezone};
use crate::model::Defaults;
use crate::model::{Algorithm, Charging, OnStoreFailure, ShardBy};

#[derive(Debug, Args)]
#[command(next_help_heading = "Defaults for limits")]
pub struct RuleDefaults {
    #[arg(long, env = "WEIR_ALGORITHM", ignore_case = true, default_value = "fixed_window")]
    algorithm: Algorithm,
    /// The longest that a leaky bucket holds a call
    #[arg(long, env = "WEIR_MAX_DELAY", value_parser = parse_duration, value_name = "DURATION")]
    max_delay: Option<Duration>,
    /// The zone of fixed days, weeks, months and years, such as Asia/Shanghai [default: UTC]
    #[arg(long, env = "WEIR_TIMEZONE", value_parser = parse_timezone, value_name = "ZONE")]
    timezone: Option<TimeZone>,
    /// Weeks, months and years follow the calendar; off, they are 7, 30 and 365 days [default: true]
    #[arg(long, env = "USE_CALENDAR_MONTH_RATE_LIMIT")]
    use_calendar_month_rate_limit: Option<Switch>,
    /// Which calls are charged [default: admitted ones, and all with a cost above 1 or a descriptor's own]
    #[arg(long, env = "WEIR_CHARGE", ignore_case = true)]
    charge: Option<Charging>,
    /// Set to false, it means --charge always
    #[arg(long, env = "STOP_CACHE_KEY_INCREMENT_WHEN_OVERLIMIT")]
    stop_cache_key_increment_when_overlimit: Option<Switch>,
    /// The hash tag: domain, descriptor or key=NAME [default: descriptor on a cluster, else domain]
    #[arg(long, env = "WEIR_SHARD_BY", value_name = "TAG")]
    shard_by: Option<ShardBy>,
    /// What calls get while Redis does not answer
    #[arg(long, env = "WEIR_ON_STORE_FAILURE", ignore_case = true, default_value = "error", value_name = "MODE")]
    on_store_failure: OnStoreFailure,
    /// Let several files add rules to one domain
    #[arg(long, env = "MERGE_DOMAIN_CONFIG")]
    merge_domain_config: Option<Switch>,
}

impl RuleDefaults {
    pub fn defaults(&self) -> Defaults {
        let charges_refusals = self.stop_cache_key_increment_when_overlimit == Some(Switch::Off);
        Defaults {
            algorithm: self.algorithm,
            max_delay: self.max_delay,
            timezone: self.timezone.clone(),
            calendar: self.use_calendar_month_rate_limit != Some(Switch::Off),
            charge: self.charge.or(charges_refusals.then_some(Charging::Always)),
            shard_by: self.shard_by.clone(),
            on_store_failure: self.on_store_failure,
            merge_domains: self.merge_domain_config == Some(Switch::On),
        }
    }
}
