//! `weir schema`, held to the docs and to the loader.

use std::fs;
use std::path::Path;

use boon::{Compiler, Schemas};
use regex::Regex;
use serde_json::Value;
use weir::Rules;

use super::check::file;
use super::{run, stdout_json};

fn validator() -> impl Fn(&str) -> Result<(), String> {
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    compiler.add_resource("urn:limits", stdout_json(&run("schema", &[], &[]))).unwrap();
    let index = compiler.compile("urn:limits", &mut schemas).unwrap();
    move |text| {
        let value: Value = serde_saphyr::from_str(text).unwrap();
        schemas.validate(&value, index).map_err(|error| format!("{error:#}\n{text}"))
    }
}

#[test]
fn every_limits_file_in_the_docs_fits() {
    let (root, validate) = (Path::new(env!("CARGO_MANIFEST_DIR")), validator());
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let pages =
        pages.filter(|path| path.extension().is_some_and(|ending| ending == "md")).chain([root.join("README.md")]);
    let text: String = pages.map(|path| fs::read_to_string(path).unwrap()).collect();
    let examples: Vec<_> = Regex::new(r"(?s)```yaml\n(domain:.*?)```").unwrap().captures_iter(&text).collect();
    assert!(examples.len() >= 6);
    examples.iter().for_each(|example| validate(&example[1]).unwrap());
    validate(include_str!("../../../envoy/limits.yaml")).unwrap();
}

#[test]
fn it_accepts_the_spellings_that_the_loader_does() {
    let validate = validator();
    let rules = [
        "key: 404, value: true, message: 1.5, LIMIT",
        "key: a, value: null, shadow_mode: 'true', descriptors: null, metadata: {any: [thing]}",
        "key: a, rate_limit: {requests_per_unit: '1_000', unit: MINUTE, unit_multiplier: '2', name: 7, charge: Always}",
        "key: a, rate_limit: {requests_per_unit: 1e+06, unit: Day, timezone: Asia/Shanghai, replaces: [{name: b}]}",
        "key: a, rate_limits: [{requests_per_unit: 1, unit: second, algorithm: leaky_bucket, max_delay: 10ms}]",
        "key: a, cidr: ['::/0'], group_by_prefix: {v4: /24, v6: 64}, on_store_failure: local, rate_limit: {unlimited: true}",
    ];
    let tags = ["descriptor", "{key: user}"].map(|tag| format!("{{domain: 1, name: n, shard_by: {tag}}}"));
    for text in rules.map(|rule| file(&[rule])).into_iter().chain(tags) {
        Rules::from_yaml(&text).unwrap();
        validate(&text).unwrap();
    }
}

#[test]
fn it_refuses_broken_files_as_the_loader_does() {
    let validate = validator();
    let rules = [
        "value: a",
        "key: ''",
        "key: [a]",
        "key: a, rate_limt: {}",
        "key: a, shadow_mode: maybe",
        "key: a, on_store_failure: open",
        "key: a, group_by_prefix: {v4: 33}",
        "key: a, group_by_prefix: {}",
        "key: a, descriptors: [{key: b, descriptors: [{key: c, vaule: d}]}]",
        "key: a, rate_limit: {requests_per_unit: 1}",
        "key: a, rate_limit: {requests_per_unit: 1, unit: fortnight}",
        "key: a, rate_limit: {requests_per_unit: -1, unit: day}",
        "key: a, rate_limit: {requests_per_unit: 1.5, unit: day}",
        "key: a, rate_limit: {requests_per_unit: many, unit: day}",
        "key: a, rate_limit: {unit: day, unit_multiplier: 0}",
        "key: a, rate_limit: {unit: day, algorithm: gcra}",
        "key: a, rate_limit: {unit: day, replaces: [{nam: b}]}",
    ];
    let documents = ["descriptors: []", "{domain: d, rules: []}", "{domain: d, shard_by: user}"].map(str::to_owned);
    for text in rules.map(|rule| file(&[rule])).into_iter().chain(documents) {
        assert!(Rules::from_yaml(&text).is_err() && validate(&text).is_err(), "{text}");
    }
}

#[test]
fn editors_get_a_description_of_each_key_and_the_choices() {
    let schema = stdout_json(&run("schema", &[], &[]));
    for definition in schema["definitions"].as_object().unwrap().values().chain([&schema]) {
        assert_eq!(definition["additionalProperties"], false);
        for (key, property) in definition["properties"].as_object().unwrap() {
            assert!(property["description"].is_string(), "{key}");
        }
    }
    let algorithm = schema["definitions"]["RateLimit"]["properties"]["algorithm"].to_string();
    assert!(algorithm.contains(r#""enum":["fixed_window","sliding_window","#), "{algorithm}");
}
