//! `weir check --envoy`.

use serde_json::Value;

use super::check::file;
use super::{assert_warnings, run};

const DEMO_LIMITS: &str = include_str!("../../../envoy/limits.yaml");
const DEMO: &str = include_str!("../../../envoy/envoy.yaml");
const HTTP: &str = "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3";

#[track_caller]
fn assert_compared(rules: &[&str], envoy: &str, expected: &[(&str, &str)]) {
    assert_warnings(&run("check l --envoy e --json", &[("l", &file(rules)), ("e", envoy)], &[]), expected);
}

/// A connection manager with its filter on line 3, and the lines of its virtual host from line 6.
fn manager(filter: &str, host: &[&str]) -> String {
    let host: String = host.iter().map(|line| format!("    {line}\n")).collect();
    format!(
        "stat_prefix: s\nhttp_filters:\n- {{name: limit, typed_config: {{'@type': {HTTP}.RateLimit, {filter}}}}}\n\
         route_config:\n  virtual_hosts:\n  - {}",
        &host[4..]
    )
}

/// `rate_limits` with one descriptor, whose one entry has this key.
fn sending(key: &str) -> String {
    format!("rate_limits: [{{actions: [{{request_headers: {{header_name: h, descriptor_key: {key}}}}}]}}]")
}

fn with_actions(actions: &str) -> String {
    manager("domain: d", &[&format!("rate_limits: [{{actions: [{actions}]}}]"), "routes: [{route: {cluster: app}}]"])
}

#[test]
fn the_demo_agrees_and_a_mistyped_key_is_diagnosed_on_both_sides() {
    run("check l --envoy e --strict", &[("l", DEMO_LIMITS), ("e", DEMO)], &[]).assert(0, &[]);
    let mistyped = DEMO.replace("descriptor_key: user", "descriptor_key: usr");
    let line = mistyped.lines().position(|line| line.contains("usr")).unwrap() + 1;
    run("check l --envoy e --strict", &[("l", DEMO_LIMITS), ("e", &mistyped)], &[]).assert(
        1,
        &[
            "Envoy sends `usr=<any>`",
            "Did you mean `user`?",
            &format!("--> e:{line}:"),
            "never reaches the rule `user`",
        ],
    );
}

#[test]
fn json_in_camel_case_is_read_too() {
    fn camel_case(value: Value) -> Value {
        let rename = |key: &str| {
            let mut words = key.split('_');
            let first = words.next().unwrap().to_owned();
            words.fold(first, |name, word| format!("{name}{}{}", word[..1].to_uppercase(), &word[1..]))
        };
        match value {
            Value::Array(items) => items.into_iter().map(camel_case).collect(),
            Value::Object(fields) => fields.into_iter().map(|(key, value)| (rename(&key), camel_case(value))).collect(),
            scalar => scalar,
        }
    }
    let json = camel_case(serde_saphyr::from_str(DEMO).unwrap());
    for text in [json.to_string(), format!("{json:#}").replace("  ", "\t")] {
        assert!(text.contains("descriptorKey"));
        run("check l --envoy e --strict", &[("l", DEMO_LIMITS), ("e", &text)], &[]).assert(0, &[]);
        run("check l --envoy e", &[("l", DEMO_LIMITS), ("e", &text.replace("\"user\"", "\"usr\""))], &[])
            .assert(0, &["2 warnings"]);
    }
}

#[test]
fn each_action_makes_its_entry() {
    for (action, sent, rule) in [
        ("generic_key: {descriptor_value: v}", "generic_key=v", "key: generic_key, value: v"),
        ("generic_key: {descriptor_key: k, descriptor_value: 007}", "k=007", "key: k, value: 007"),
        ("generic_key: {descriptor_value: '%REQ(:method)%'}", "generic_key=<any>", "key: generic_key, value: GET"),
        ("generic_key: {descriptor_value: a%2Fb%2Fc}", "generic_key=a%2Fb%2Fc", "key: generic_key, value: 'a*'"),
        ("request_headers: {header_name: h, descriptor_key: k}", "k=<any>", "key: k, value: v"),
        ("query_parameters: {query_parameter_name: q, descriptor_key: k}", "k=<any>", "key: 'k*'"),
        ("remote_address: {}", "remote_address=<address>", "key: remote_address, cidr: 10.0.0.0/8"),
        (
            "masked_remote_address: {v4_prefix_mask_len: 24}",
            "masked_remote_address=<subnet>",
            "key: masked_remote_address, value: 10.0.0.0/24",
        ),
        ("remote_address_match: {descriptor_value: v}", "remote_address_match=v", "key: remote_address_match"),
        ("header_value_match: {descriptor_value: v}", "header_match=v", "key: header_match"),
        ("query_parameter_value_match: {descriptor_value: v}", "query_match=v", "key: query_match"),
        ("source_cluster: {}", "source_cluster=<any>", "key: source_cluster"),
        ("destination_cluster: {}", "destination_cluster=app", "key: destination_cluster, value: app"),
        ("metadata: {descriptor_key: k}", "k=<any>", "key: k"),
        ("dynamic_metadata: {descriptor_key: k}", "k=<any>", "key: k"),
        ("extension: {name: n, typed_config: {descriptor_key: k, text: request.method}}", "k=<any>", "key: k"),
        ("extension: {name: n, typed_config: {header_name: h}}", "n=<any>", "key: n"),
    ] {
        let envoy = with_actions(&format!("{{{action}}}"));
        assert_compared(&[&format!("{rule}, LIMIT")], &envoy, &[]);
        assert_compared(&["key: zzz, LIMIT"], &envoy, &[("e:6", &format!("sends `{sent}`")), ("l:3", "never reaches")]);
    }
    assert_compared(
        &["key: a, LIMIT"],
        &with_actions("{request_header: {}}"),
        &[("e:6", "did you mean `request_headers`?"), ("l:3", "sends nothing")],
    );
}

#[test]
fn values_and_depth_must_agree_too() {
    let two = with_actions("{generic_key: {descriptor_key: plan, descriptor_value: fre}}, {remote_address: {}}");
    let nested = "descriptors: [{key: remote_address, LIMIT}]";
    assert_compared(
        &[&format!("key: plan, value: free, {nested}")],
        &two,
        &[("e:6", "Did you mean `free`?"), ("l:3", "other values")],
    );
    assert_compared(&["key: plan, LIMIT"], &two, &[("e:6", "no rules under `plan`"), ("l:3", "no descriptor ends")]);
    assert_compared(
        &[&format!("key: plan, {nested}"), &format!("key: plan, value: fre, {nested}")],
        &two,
        &[("l:3", "never reaches")],
    );
    assert_compared(
        &["key: source_cluster, descriptors: [{key: user, LIMIT}]"],
        &with_actions("{source_cluster: {}}"),
        &[("e:6", "needs a further entry"), ("l:3", "the rule `user`")],
    );
    assert_compared(
        &[
            "key: masked_remote_address, value: 10.0.0.0/16, LIMIT",
            "key: masked_remote_address, cidr: 10.0.0.0/8, LIMIT",
        ],
        &with_actions("{masked_remote_address: {v4_prefix_mask_len: 24}}"),
        &[("e:6", "takes that value"), ("l:3", "never reaches"), ("l:4", "never reaches")],
    );
}

#[test]
fn an_optional_entry_makes_a_shorter_descriptor_too() {
    let envoy = with_actions("{request_headers: {descriptor_key: user, skip_if_absent: true}}, {remote_address: {}}");
    let whole = "key: user, descriptors: [{key: remote_address, LIMIT}]";
    assert_compared(&[whole], &envoy, &[("e:6", "`remote_address=<address>` when an optional entry is absent")]);
    assert_compared(&[whole, "key: remote_address, LIMIT"], &envoy, &[]);
}

#[test]
fn a_descriptor_with_an_override_needs_no_rule() {
    let policies = "rate_limits: [{actions: [{source_cluster: {}}], limit: {dynamic_metadata: {}}}, {actions: [{remote_address: {}}]}]";
    assert_compared(&["key: remote_address, LIMIT"], &manager("domain: d", &[policies]), &[]);
}

#[test]
fn the_domain_and_stage_must_agree() {
    let rules = ["key: a, LIMIT"];
    assert_compared(
        &rules,
        &manager("domain: dd", &[&sending("a")]),
        &[("e:3", "`dd` has no limits"), ("l:3", "sends nothing")],
    );
    assert_compared(
        &rules,
        &manager("domain: d, stage: 1", &[&sending("a")]),
        &[("e:3", "never calls Weir"), ("e:6", "no rate limit filter has stage 0"), ("l:3", "sends nothing")],
    );
    assert_compared(
        &rules,
        &manager("domain: d, stage: 1", &[&sending("a").replace("{actions", "{stage: 1, actions")]),
        &[],
    );
}

#[test]
fn the_most_specific_rate_limits_apply() {
    let rules = ["key: host, LIMIT", "key: route, LIMIT", "key: filter, LIMIT", "key: typed, LIMIT"];
    let per_route =
        |fields: &str| format!("typed_per_filter_config: {{limit: {{'@type': {HTTP}.RateLimitPerRoute, {fields}}}}}");
    let (own, typed, embedded) = (sending("route"), per_route(&sending("typed")), sending("filter"));
    let disabled = "typed_per_filter_config: {limit: {'@type': envoy.config.route.v3.FilterConfig, disabled: true}}";
    for (filter, routes, reached) in [
        ("", "{route: {}}".to_owned(), "host"),
        ("", format!("{{route: {{{own}}}}}"), "route"),
        ("", format!("{{route: {{{own}}}}}, {{route: {{}}}}"), "host route"),
        ("", format!("{{route: {{{own}, include_vh_rate_limits: true}}}}"), "host route"),
        ("", format!("{{route: {{{own}}}, {}}}", per_route("vh_rate_limits: INCLUDE")), "host route"),
        ("", format!("{{route: {{}}, {}}}, {{route: {{{own}}}}}", per_route("vh_rate_limits: IGNORE")), "route"),
        ("", format!("{{route: {{}}, {disabled}}}, {{direct_response: {{}}}}, {{route: {{{own}}}}}"), "route"),
        (
            "",
            format!("{{route: {{weighted_clusters: {{clusters: [{{weight: 1, {typed}}}, {{weight: 1}}]}}}}}}"),
            "host typed",
        ),
        (&*embedded, format!("{{route: {{{own}}}}}"), "filter"),
        (&*embedded, format!("{{route: {{{own}}}, {typed}}}"), "typed"),
    ] {
        let envoy = manager(&format!("domain: d, {filter}"), &[&sending("host"), &format!("routes: [{routes}]")]);
        let ran = run("check l --envoy e", &[("l", &file(&rules)), ("e", &envoy)], &[]);
        let found = ["host", "route", "filter", "typed"].into_iter();
        let found: Vec<_> = found.filter(|key| !ran.stdout.contains(&format!("reaches the rule `{key}`"))).collect();
        assert_eq!(found.join(" "), reached, "{envoy}\n{}", ran.stdout);
        assert_eq!(ran.stdout.contains("never sends this descriptor"), !reached.contains("host"), "{envoy}");
    }
    let moved = manager(
        "domain: d",
        &[&sending("a"), &format!("routes: [{{route: {{}}}}, {{route: {{}}, {}}}]", per_route("domain: x"))],
    );
    assert_compared(&["key: a, LIMIT"], &moved, &[("e:7", "`x` has no limits")]);
}

#[test]
fn each_listener_has_its_own_filters_and_the_local_filter_is_left_alone() {
    let local = format!("typed_per_filter_config: {{local: {{'@type': a.v3.LocalRateLimit, {}}}}}", sending("local"));
    let limits = format!("{}---\n{}", file(&["key: a, LIMIT"]), file(&["key: b, LIMIT"]).replace(": d\n", ": other\n"));
    let envoy = format!(
        "{}---\n{}",
        manager("domain: d", &[&sending("a"), &local]),
        manager("domain: other", &[&sending("b")])
    );
    assert_warnings(&run("check l --envoy e --json", &[("l", &limits), ("e", &envoy)], &[]), &[]);
}

#[test]
fn the_network_filter_sends_its_own_descriptors() {
    let envoy = "\
name: envoy.filters.network.ratelimit
typed_config:
  '@type': type.googleapis.com/envoy.extensions.filters.network.ratelimit.v3.RateLimit
  domain: d
  descriptors:
  - entries: [{key: ip, value: '%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%'}]
  - entries: [{key: service, value: postgre}]
";
    let rules = ["key: ip, cidr: 10.0.0.0/8, LIMIT", "key: service, value: postgres, LIMIT"];
    assert_compared(&rules, envoy, &[("e:7", "Did you mean `postgres`?"), ("l:4", "never reaches")]);
}

#[test]
fn istio_patches_meet_across_documents_and_files() {
    let filter = format!(
        "kind: EnvoyFilter
spec:
  configPatches:
  - applyTo: HTTP_FILTER
    patch:
      operation: INSERT_BEFORE
      value:
        name: envoy.filters.http.ratelimit
        typed_config:
          '@type': type.googleapis.com/udpa.type.v1.TypedStruct
          type_url: {HTTP}.RateLimit
          value: {{domain: d}}
"
    );
    let routes = "kind: EnvoyFilter
spec:
  configPatches:
  - applyTo: VIRTUAL_HOST
    match: {routeConfiguration: {vhost: {name: '', route: {action: ANY}}}}
    patch:
      value:
        rate_limits:
        - actions:
          - request_headers: &path {header_name: ':path', descriptor_key: PATH}
  - applyTo: HTTP_ROUTE
    patch:
      value:
        route:
          rate_limits:
          - actions: [{request_headers: {<<: *path}}, {request_headers: {<<: *path, descriptor_key: usr}}]
";
    let rules = ["key: PATH, LIMIT, descriptors: [{key: user, LIMIT}]"];
    let expected = [("e:16", "sends `PATH=<any>,usr=<any>`"), ("l:3", "the nearest key that it sends is `usr`")];
    assert_compared(&rules, &format!("{routes}---\n{filter}"), &expected);
    // Without the filter, any domain may be meant.
    assert_compared(&rules, routes, &expected);
    let files = [("l", &*file(&rules)), ("e", routes), ("f", &filter.replace("domain: d", "domain: x"))];
    assert_warnings(
        &run("check l --envoy e --envoy f --json", &files, &[]),
        &[("f:12", "`x` has no"), ("l:3", "sends nothing")],
    );
}

#[test]
fn a_file_that_is_not_envoys_is_reported() {
    let rules = file(&["key: a, LIMIT"]);
    assert_compared(&["key: a, LIMIT"], "admin: {}", &[("e:null", "no rate limit filter")]);
    run("check l --envoy absent", &[("l", &rules)], &[]).assert(1, &["absent"]);
    run("check l --envoy e", &[("l", &rules), ("e", "a: b\n c: d\n")], &[]).assert(1, &["--> e:2:"]);
    run("check l --envoy e", &[("l", &rules), ("e", &"- ".repeat(1_000))], &[]).assert(1, &["--> e:1:"]);
}
