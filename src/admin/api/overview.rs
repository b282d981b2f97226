//! The replica's state, and the rules in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, MAX_PAGE, default_page};
use crate::admin::Admin;
use crate::clock::Millis;
use crate::config::Fault;
use crate::limiter::explain::LimitView;
use crate::rules::{Rule, Selector};
use crate::server::pages::in_background;
use crate::telemetry::{CallResult, Ruling};

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Serialize, JsonSchema)]
pub struct Status {
    version: &'static str,
    now_unix_ms: Millis,
    healthy: bool,
    /// Whether operations that change state or show subjects need the token.
    needs_token: bool,
    /// `embedded`, `redis` or `memcached`.
    store: &'static str,
    store_up: bool,
    /// Whether exceptions survive a restart and reach other replicas.
    exceptions_shared: bool,
    domains: usize,
    config_loaded_unix_ms: Option<Millis>,
    /// Why some of the latest limits are not in force.
    config_faults: Vec<String>,
    config_warnings: Vec<String>,
    /// Calls since the start: `admitted`, `refused`, `invalid`, `no_config` and `store_error`.
    calls: BTreeMap<&'static str, u64>,
    /// Upper bounds in seconds, each with the calls since the start that took no longer.
    latency: Vec<(f64, u64)>,
}

pub async fn status(admin: Arc<Admin>, _: Nothing) -> Result<Status, ApiError> {
    let (limiter, config) = (&admin.service.limiter, admin.statistics.config.state());
    let metrics = limiter.metrics();
    let [grpc, json] = metrics.call_durations.each_ref().map(|durations| durations.read().buckets);
    let loaded = config.loaded_at.and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    Ok(Status {
        version: env!("CARGO_PKG_VERSION"),
        now_unix_ms: limiter.now(),
        healthy: admin.service.is_healthy(),
        needs_token: admin.guard.needs_token(),
        store: limiter.store_kind().name(),
        store_up: limiter.is_store_up(),
        exceptions_shared: limiter.exceptions().is_shared(),
        domains: limiter.rules().map_or(0, |rules| rules.domains.len()),
        config_loaded_unix_ms: loaded.map(|since| since.as_millis() as Millis),
        config_faults: Fault::summarize(&config.faults).collect(),
        config_warnings: Fault::summarize(&config.warnings).collect(),
        calls: CallResult::ALL.into_iter().map(|(result, name)| (name, metrics.calls_with(result))).collect(),
        latency: grpc.into_iter().zip(json).map(|((bound, grpc), (_, json))| (bound, grpc + json)).collect(),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RuleQuery {
    /// Only rules whose domain or path holds this text.
    #[serde(default)]
    search: String,
    #[serde(default)]
    offset: usize,
    #[serde(default = "default_page")]
    limit: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct RulePage {
    /// How many rules the search finds.
    total: usize,
    /// Each before those under it.
    rules: Vec<RuleView>,
}

#[derive(Serialize, JsonSchema)]
pub struct RuleView {
    domain: String,
    /// Each level's key, with its value, pattern or first range if it has one.
    path: Vec<String>,
    /// How many address ranges it has.
    ranges: usize,
    source: String,
    line: Option<u64>,
    limits: Vec<LimitView>,
    unlimited: bool,
    shadow_mode: bool,
    quota_mode: bool,
    /// Descriptors decided since the start, by the outcomes of `weir_decisions_total`.
    decisions: BTreeMap<&'static str, u64>,
}

pub async fn rules(admin: Arc<Admin>, RuleQuery { search, offset, limit }: RuleQuery) -> Result<RulePage, ApiError> {
    let list = move || {
        let mut page = RulePage { total: 0, rules: Vec::new() };
        let labels = |path: &[&Rule]| path.iter().map(|rule| rule.label('=')).collect::<Vec<_>>();
        admin.service.limiter.rules().inspect(|rules| {
            rules.walk(|domain, path| {
                if search.is_empty() || domain.contains(&search) || labels(path).join(",").contains(&search) {
                    if page.total >= offset && page.rules.len() < limit.min(MAX_PAGE) {
                        page.rules.extend(path.last().map(|rule| view(domain, labels(path), rule)));
                    }
                    page.total += 1;
                }
            });
        });
        page
    };
    Ok(in_background(list).await?)
}

fn view(domain: &str, path: Vec<String>, rule: &Rule) -> RuleView {
    let counts = rule
        .series
        .get()
        .into_iter()
        .flat_map(|series| Ruling::ALL.map(|(ruling, name)| (name, series.rulings[ruling as usize].get())));
    RuleView {
        domain: domain.to_owned(),
        path,
        ranges: if let Selector::Ranges(ranges) = &rule.selector { ranges.len() } else { 0 },
        source: rule.source.to_string(),
        line: rule.line,
        limits: rule.limits.iter().map(LimitView::from).collect(),
        unlimited: rule.unlimited,
        shadow_mode: rule.shadow,
        quota_mode: rule.quota,
        decisions: counts.collect(),
    }
}
