//! Finds the rate limit filters and routes anywhere in a tree, and the descriptors that they make together.
//!
//! Nodes are known by their shape and not their path, so a bootstrap, a config dump and an EnvoyFilter all work.

use std::collections::HashSet;

use super::actions::{Slot, slots};
use super::tree::{Node, is_field};
use crate::config::Fault;

#[derive(Default)]
pub struct Survey<'a> {
    /// The `domain` of each filter, and of each route that sets its own.
    pub domains: Vec<Node<'a>>,
    pub sent: Vec<Sent<'a>>,
    pub warnings: Vec<Fault>,
}

/// A descriptor that Envoy can send.
pub struct Sent<'a> {
    /// Unknown if the filter is in none of the files.
    pub domain: Option<&'a str>,
    pub slots: Vec<Slot<'a>>,
    /// Whether it brings its own limit, and so needs no rule.
    pub has_override: bool,
}

#[derive(Default)]
struct Filter<'a> {
    name: Option<&'a str>,
    /// Whether it runs only on routes that configure it.
    disabled: bool,
    /// Absent for the stand-in for a filter that is in none of the files.
    config: Option<Node<'a>>,
}

/// What applies on one route, with what it inherits.
#[derive(Clone, Default)]
struct Route<'a> {
    host_policies: Vec<Node<'a>>,
    own_policies: Vec<Node<'a>>,
    /// By filter name, the most specific last.
    filter_configs: Vec<(&'a str, Node<'a>)>,
    includes_host: bool,
    cluster: Option<&'a str>,
    answers_itself: bool,
}

/// Filters, and the routes that they see.
#[derive(Default)]
struct Chain<'a> {
    filters: Vec<Filter<'a>>,
    routes: Vec<Route<'a>>,
    /// The local rate limit filter reads `rate_limits` too.
    has_local_filter: bool,
}

pub fn survey<'a>(trees: impl Iterator<Item = Node<'a>>) -> Survey<'a> {
    // Filters and routes that are not written together, as with RDS and Istio, are taken to meet.
    let mut survey = Survey::default();
    let mut loose = Chain::default();
    trees.for_each(|tree| survey.walk(("", tree), tree, &Route::default(), &mut loose));
    if loose.filters.is_empty() && !loose.has_local_filter {
        loose.filters.push(Filter::default());
    }
    loose.routes.push(Route::default());
    survey.add(&loose);
    let mut seen = HashSet::new();
    survey.sent.retain(|sent| {
        seen.insert((sent.domain, Vec::from_iter(sent.slots.iter().map(|slot| (slot.written.id(), slot.value)))))
    });
    survey
}

/// A typed config's type and fields, also from inside a `TypedStruct`.
fn unwrap_typed(node: Node<'_>) -> (&str, Node<'_>) {
    match (node.text_of("type_url"), node.get("value")) {
        (Some(name), value) => (name, value.unwrap_or(node)),
        _ => (node.text_of("@type").unwrap_or_default(), node),
    }
}

impl<'a> Survey<'a> {
    /// `key` is the field that holds the node, or the list that it is in.
    fn walk(&mut self, (key, node): (&str, Node<'a>), parent: Node<'a>, route: &Route<'a>, chain: &mut Chain<'a>) {
        node.items().for_each(|item| self.walk((key, item), parent, route, chain));
        if node.fields().is_empty() {
            return;
        }
        let (type_name, config) = unwrap_typed(node);
        if type_name.ends_with(".LocalRateLimit") {
            chain.has_local_filter = true;
        } else if config.get("domain").is_some()
            && (type_name.ends_with(".RateLimit") || config.get("rate_limit_service").is_some())
        {
            let filter =
                Filter { name: parent.text_of("name"), disabled: parent.is_on("disabled"), config: Some(config) };
            if config.get("descriptors").is_some() {
                self.add(&Chain { filters: vec![filter], routes: vec![Route::default()], has_local_filter: false });
            } else {
                chain.filters.push(filter);
            }
        } else if node.get("route_config").is_some() && node.get("stat_prefix").is_some() {
            let mut own = Chain::default();
            self.walk_fields(key, node, route, &mut own);
            self.add(&own);
        } else {
            self.walk_fields(key, node, route, chain);
        }
    }

    fn walk_fields(&mut self, key: &str, node: Node<'a>, inherited: &Route<'a>, chain: &mut Chain<'a>) {
        let mut route = inherited.clone();
        let routes_before = chain.routes.len();
        let mut is_route = matches!(key, "routes" | "route") || node.get("weight").is_some();
        route.includes_host |= node.is_on("include_vh_rate_limits");
        route.answers_itself |= key == "routes" && node.get("direct_response").or(node.get("redirect")).is_some();
        if key == "route" {
            route.cluster = node.text_of("cluster");
        }
        let mut others = Vec::new();
        for (name, child) in node.fields() {
            if is_field(name, "rate_limits") {
                let policies = child.items().filter(|policy| policy.get("actions").is_some()).collect();
                *(if key == "route" { &mut route.own_policies } else { &mut route.host_policies }) = policies;
                is_route = true;
            } else if is_field(name, "typed_per_filter_config") {
                for (filter, written) in child.fields() {
                    let (type_name, config) = unwrap_typed(written.get("config").unwrap_or(written));
                    chain.has_local_filter |= type_name.ends_with(".LocalRateLimit");
                    if written.is_on("disabled") || type_name.ends_with(".FilterConfig") {
                        route.filter_configs.push((filter, written));
                    } else if type_name.ends_with(".RateLimitPerRoute") {
                        route.filter_configs.push((filter, config));
                    }
                }
                is_route = true;
            } else {
                others.push((name, child));
            }
        }
        others.into_iter().for_each(|field| self.walk(field, node, &route, chain));
        if is_route && chain.routes.len() == routes_before {
            chain.routes.push(route);
        }
    }

    fn add(&mut self, chain: &Chain<'a>) {
        let mut used = HashSet::new();
        for filter in &chain.filters {
            let own_domain = filter.config.and_then(|config| config.get("domain"));
            self.domains.extend(own_domain);
            let mut is_idle = true;
            for route in &chain.routes {
                let (route_domain, policies) = filter.policies_on(route);
                self.domains.extend(route_domain);
                let domain = route_domain.or(own_domain).and_then(Node::text);
                for policy in policies {
                    is_idle = false;
                    used.insert(policy.id());
                    // The network filter accepts a `limit`, but does not send it.
                    let has_override = policy.get("limit").is_some() && policy.get("actions").is_some();
                    match slots(policy, route.cluster) {
                        Ok(slots) => self.sent.push(Sent { domain, slots, has_override }),
                        Err(fault) => self.warnings.push(fault),
                    }
                }
            }
            let idle = own_domain.filter(|_| is_idle);
            self.warnings
                .extend(idle.map(|at| at.fault("no `rate_limits` apply to this filter, so it never calls Weir")));
        }
        for route in &chain.routes {
            let shared = route.host_policies.iter().chain(&route.own_policies).filter(|_| !chain.has_local_filter);
            let typed = route.filter_configs.iter().flat_map(|(_, config)| config.list_of("rate_limits"));
            for policy in shared.copied().chain(typed).filter(|policy| used.insert(policy.id())) {
                let cause = chain.why_unused(policy, route);
                self.warnings.push(policy.fault(format!("Envoy never sends this descriptor: {cause}")));
            }
        }
    }
}

impl Chain<'_> {
    fn why_unused(&self, policy: Node<'_>, route: &Route<'_>) -> String {
        let stage = stage(policy);
        if self.filters.is_empty() {
            "its listener has no rate limit filter".into()
        } else if !self.filters.iter().any(|filter| filter.takes_stage(stage)) {
            format!("no rate limit filter has stage {stage}")
        } else if route.answers_itself {
            "it does not limit routes that it answers itself".into()
        } else {
            "other `rate_limits` take its place on every route, or no enabled filter reads it".into()
        }
    }
}

impl<'a> Filter<'a> {
    fn takes_stage(&self, wanted: u8) -> bool {
        self.config.is_none_or(|config| stage(config) == wanted)
    }

    /// The route's own `domain` if it has one, and the items of `rate_limits` that apply, by Envoy's precedence.
    fn policies_on(&self, route: &Route<'a>) -> (Option<Node<'a>>, Vec<Node<'a>>) {
        let is_mine = |(name, _): &&(&str, Node<'_>)| self.name.is_none_or(|own| own == *name);
        let specific = route.filter_configs.iter().rfind(is_mine).map(|(_, config)| *config);
        if route.answers_itself || specific.map_or(self.disabled, |config| config.is_on("disabled")) {
            return (None, Vec::new());
        }
        let domain = specific.and_then(|config| config.get("domain")).filter(|domain| domain.text() != Some(""));
        let embedded = [(specific, "rate_limits"), (self.config, "rate_limits"), (self.config, "descriptors")];
        let mut embedded = embedded.into_iter().filter_map(|(config, field)| Some(config?.list_of(field)));
        if let Some(policies) = embedded.find(|policies| !policies.is_empty()) {
            return (domain, policies);
        }
        let includes_host = match specific.and_then(|config| config.text_of("vh_rate_limits")) {
            _ if route.includes_host => true,
            Some("INCLUDE" | "1") => true,
            Some("IGNORE" | "2") => false,
            _ => route.own_policies.is_empty(),
        };
        let policies = route.own_policies.iter().chain(route.host_policies.iter().filter(|_| includes_host));
        (domain, policies.copied().filter(|policy| self.takes_stage(stage(*policy))).collect())
    }
}

fn stage(node: Node<'_>) -> u8 {
    node.number_of("stage").unwrap_or(0)
}
