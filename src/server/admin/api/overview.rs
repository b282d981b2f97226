//! The replica's state, and the rules in force.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApiError, MAX_PAGE, default_page};
use crate::config::Fault;
use crate::model::Millis;
use crate::model::rules::{Rule, Selector};
use crate::operate::explain::LimitView;
use crate::server::App;
use crate::server::admin::Admin;
use crate::server::pages::in_background;
use crate::telemetry::Series;

#[derive(Deserialize, JsonSchema)]
pub struct Nothing {}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Status")]
pub struct Overview {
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

pub async fn status(admin: Arc<Admin>, _: Nothing) -> Result<Overview, ApiError> {
    let App { engine, config, exceptions, metrics, .. } = admin.app();
    let state = config.state();
    let buckets = metrics.grpc_durations.read().buckets.into_iter().zip(metrics.json_durations.read().buckets);
    Ok(Overview {
        version: env!("CARGO_PKG_VERSION"),
        now_unix_ms: engine.now(),
        healthy: admin.service.is_healthy(),
        needs_token: admin.gate.needs_token(),
        store: engine.store_kind().name(),
        store_up: engine.is_store_up(),
        exceptions_shared: exceptions.is_shared(),
        domains: config.in_force().map_or(0, |in_force| in_force.rules.domains.len()),
        config_loaded_unix_ms: state.loaded_at,
        config_faults: Fault::summarize(&state.faults).collect(),
        config_warnings: Fault::summarize(&state.warnings).collect(),
        calls: metrics.calls.read().labelled().collect(),
        latency: buckets.map(|((bound, grpc), (_, json))| (bound, grpc + json)).collect(),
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
        let Ok(in_force) = admin.in_force() else { return page };
        in_force.rules.walk(|domain, path, rule| {
            if search.is_empty() || domain.name.contains(&search) || labels(path).join(",").contains(&search) {
                if page.total >= offset && page.rules.len() < limit.min(MAX_PAGE) {
                    page.rules.push(view(&domain.name, labels(path), rule, in_force.series.of_rule(rule)));
                }
                page.total += 1;
            }
        });
        page
    };
    Ok(in_background(list).await?)
}

fn view(domain: &str, path: Vec<String>, rule: &Rule, series: Option<&Series>) -> RuleView {
    RuleView {
        domain: domain.to_owned(),
        path,
        ranges: if let Selector::Ranges(ranges) = &rule.selector { ranges.len() } else { 0 },
        source: rule.source.to_string(),
        line: rule.line(),
        limits: rule.limits.iter().map(LimitView::from).collect(),
        unlimited: rule.unlimited,
        shadow_mode: rule.shadow,
        quota_mode: rule.quota,
        decisions: series.into_iter().flat_map(|series| series.descriptors.read().labelled()).collect(),
    }
}
