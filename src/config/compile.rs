//! Checks parsed documents and builds the rule tree from them.

use std::sync::Arc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::fault::{ConfigError, Fault, Report};
use super::limit::add_limits;
use super::located::{Located, Location};
use super::mapping::{Mapping, TextOr};
use super::scalar::{parse_choice, parse_count, read};
use super::schema::{self, Descriptor, Document, GroupByPrefix, ShardByKey, Text};
use super::tally::check_tally;
use super::yaml::Source;
use crate::model::rules::{Domain, Level, Rule, RulesBuilder, Selector, Subnets, Tally, parse_range};
use crate::model::{Defaults, Rules, ShardBy};

/// Valid rules, and what is odd about them.
#[derive(Debug)]
pub struct Loaded {
    pub rules: Rules,
    pub warnings: Vec<Fault>,
}

pub fn compile<'a>(sources: impl IntoIterator<Item = &'a Source>, defaults: &Defaults) -> Result<Loaded, ConfigError> {
    let mut rules = RulesBuilder::new(defaults.clone());
    let mut compiler = Compiler {
        defaults,
        report: Report::default(),
        first_sources: HashMap::new(),
        path: Vec::new(),
        tallies: HashMap::new(),
    };
    for source in sources {
        compiler.report.source = source.name.clone();
        compiler.report.warnings.extend_from_slice(&source.warnings);
        source.documents.iter().for_each(|document| compiler.add_document(document, &mut rules));
    }
    let Report { errors, warnings, .. } = compiler.report;
    if errors.is_empty() { Ok(Loaded { rules: rules.build(), warnings }) } else { Err(ConfigError { faults: errors }) }
}

struct Compiler<'a> {
    defaults: &'a Defaults,
    report: Report,
    /// For each domain, the file that first named it.
    first_sources: HashMap<&'a str, Arc<str>>,
    /// The keys of the rule being checked and of those above it.
    path: Vec<&'a str>,
    /// Those of the domain being checked.
    tallies: HashMap<Arc<str>, Arc<Tally>>,
}

impl<'a> Compiler<'a> {
    fn add_document(&mut self, mapping: &'a Mapping<Document>, rules: &mut RulesBuilder) {
        let document = mapping.open(&mut self.report);
        let (name, at) = document.domain.as_ref().map_or(("", mapping.location), |name| (&name.value, name.defined));
        // A document that cannot join the others is still checked for further faults.
        let mut rejected = Domain::default();
        let domain = match self.first_sources.get(name) {
            _ if name.is_empty() => {
                self.report.error(at, "a limits file needs a `domain` that is not empty");
                &mut rejected
            }
            Some(first) if !self.defaults.merge_domains => {
                let cause = format!(
                    "duplicate domain {name:?}, first defined in {first}; MERGE_DOMAIN_CONFIG=true merges them"
                );
                self.report.error(at, cause);
                &mut rejected
            }
            _ => {
                self.first_sources.entry(name).or_insert_with(|| self.report.source.clone());
                rules.domain(name)
            }
        };
        if let Some(written) = &document.shard_by
            && let Some(shard_by) = self.shard_by(written)
            && *domain.shard_by.get_or_insert(shard_by.clone()) != shard_by
        {
            self.report
                .error(written.defined, format!("another part of the domain {name:?} has a different `shard_by`"));
        }
        self.tallies = std::mem::take(&mut domain.tallies);
        self.add_rules(&document.descriptors, &mut domain.rules);
        domain.tallies = std::mem::take(&mut self.tallies);
    }

    fn shard_by(&mut self, written: &Located<TextOr<ShardByKey>>) -> Option<ShardBy> {
        let parsed = match &written.value {
            TextOr::Text(text) => text.parse(),
            TextOr::Nested(ShardByKey { key }) => match key.as_deref() {
                None | Some("") => Err("expected a `key` that is not empty"),
                Some(key) => Ok(ShardBy::Key(key.into())),
            },
        };
        parsed.map_err(|cause| self.report.error(written.defined, format!("`shard_by`: {cause}"))).ok()
    }

    fn add_rules(&mut self, descriptors: &'a Option<Box<[Mapping<Descriptor>]>>, level: &mut Level) {
        let descriptors = descriptors.as_deref().unwrap_or_default();
        level.reserve(descriptors.len());
        for mapping in descriptors {
            let (descriptor, at) = (mapping.open(&mut self.report), mapping.location);
            let rule = self.rule(descriptor, at);
            if rule.key.is_empty() {
                self.report.error(at, "a descriptor needs a `key` that is not empty");
            } else if let Err(claim) = level.insert(rule) {
                self.report.error(at, format!("duplicate descriptor: this level already has {claim}"));
            }
        }
    }

    fn selector(&mut self, descriptor: &Descriptor) -> Selector {
        let value = descriptor.value.as_deref().filter(|value| !value.is_empty()).map(str::to_owned);
        let Some(cidr) = &descriptor.cidr else { return value.map_or(Selector::Any, Selector::Value) };
        let written: Vec<(&str, Location)> = match &cidr.value {
            TextOr::Text(text) if text.is_empty() => Vec::new(),
            TextOr::Text(text) => vec![(text, cidr.defined)],
            TextOr::Nested(list) => list.iter().map(|text| (&*text.value, text.defined)).collect(),
        };
        if let Some(value) = value {
            if !written.is_empty() {
                self.report.error(cidr.defined, "give either `value` or `cidr`, not both");
            }
            return Selector::Value(value);
        }
        if written.is_empty() {
            self.report.warn(cidr.defined, "`cidr` is empty, so this rule matches nothing");
        }
        let parse = |(text, at): (&str, Location)| {
            let range = parse_range(text.trim());
            if let (Some(range), Ok(exact)) = (range, text.trim().parse::<IpNet>())
                && exact != exact.trunc()
            {
                self.report.warn(at, format!("{exact} has bits beyond its prefix, and stands for all of {range}"));
            } else if range.is_none() {
                self.report.error(
                    at,
                    format!("expected an address range such as `10.0.0.0/8` or `2001:db8::/32`, not {text:?}"),
                );
            }
            range
        };
        Selector::Ranges(written.into_iter().filter_map(parse).collect())
    }

    fn rule(&mut self, descriptor: &'a Descriptor, at: Location) -> Rule {
        let key = descriptor.key.as_deref().unwrap_or_default();
        self.path.push(key);
        let errors_before = self.report.errors.len();
        let mut rule = Rule {
            selector: self.selector(descriptor),
            position: at.position(),
            shadow: descriptor.shadow_mode == Some(true),
            quota: descriptor.quota_mode == Some(true),
            detailed_metric: descriptor.detailed_metric == Some(true),
            value_to_metric: descriptor.value_to_metric == Some(true),
            message: descriptor.message.as_deref().filter(|text| !text.is_empty()).map(Arc::from),
            metadata: descriptor.metadata.clone().filter(|fields| !fields.is_empty()).map(Arc::from),
            ..Rule::new(key, self.report.source.clone(), self.defaults)
        };
        add_limits(descriptor, &mut rule, self.defaults, &mut self.report);
        let parse_policy = |text: &str| parse_choice("on_store_failure", text);
        if let Some(policy) = read(&descriptor.on_store_failure, &mut self.report, parse_policy) {
            rule.on_store_failure = policy;
        }
        let has_limit = !rule.limits.is_empty() || self.report.errors.len() > errors_before;
        rule.tally = descriptor.tally.as_deref().and_then(|written| self.tally(written, has_limit));
        rule.share_threshold = self.share_threshold(descriptor);
        rule.subnets = descriptor.group_by_prefix.as_deref().map(|written| self.subnets(written));
        self.add_rules(&descriptor.descriptors, &mut rule.children);
        self.path.pop();
        rule
    }

    fn tally(&mut self, written: &Mapping<schema::Tally>, has_limit: bool) -> Option<Arc<Tally>> {
        if !has_limit {
            let cause = "a tally moves when its rule is charged, so the rule needs a limit, however large";
            self.report.error(written.location, cause);
        }
        check_tally(written, &self.path, &mut self.tallies, &mut self.report)
    }

    fn share_threshold(&mut self, descriptor: &Descriptor) -> bool {
        let Some(flag) = descriptor.share_threshold.as_ref().filter(|flag| flag.value) else { return false };
        let is_pattern = [&descriptor.key, &descriptor.value].into_iter().flatten().any(|text| text.contains('*'));
        if !is_pattern && descriptor.cidr.is_none() {
            self.report.error(flag.defined, "`share_threshold` needs a `value` with `*` in it, or a `cidr`");
        } else if descriptor.group_by_prefix.is_some() {
            self.report.error(flag.defined, "give either `share_threshold` or `group_by_prefix`, not both");
        }
        true
    }

    fn subnets(&mut self, mapping: &Mapping<GroupByPrefix>) -> Subnets {
        let GroupByPrefix { v4, v6 } = mapping.open_strictly(&mut self.report);
        if v4.is_none() && v6.is_none() {
            self.report.error(mapping.location, "`group_by_prefix` needs `v4`, `v6` or both");
        }
        let mut length = |written: &Option<Text>, longest: u64| {
            read(written, &mut self.report, |text| match parse_count(text.trim_start_matches('/'))? {
                length if length <= longest => Ok(length as u8),
                _ => Err(format!("this prefix length may be at most {longest}")),
            })
        };
        Subnets { v4: length(v4, 32), v6: length(v6, 128) }
    }
}
