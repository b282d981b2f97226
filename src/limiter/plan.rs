//! Matches a call's descriptors to rules, and works out what to ask of which counters.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::{Descriptor, Override, Request};
use crate::algorithm::{Charge, MAX_UNITS, Operation, Role, Terms, Unit};
use crate::clock::Millis;
use crate::exceptions::{Action, Exception, Table};
use crate::rules::{AliasKind, Charging, Domain, Limit, Match, OnStoreFailure, Rule, Rules, ShardBy, Tally};
use crate::store::{KeyPrefix, KeyStem, KeyedCharge, Part, TallyKeys, TallyMove, tally_value};

/// The limit of a blocked subject.
const NOTHING_ALLOWED: Override = Override { requests_per_unit: 0, unit: Unit::Minute, unit_multiplier: 1 };

const ALL_ALLOWED: Override = Override { requests_per_unit: MAX_UNITS, unit: Unit::Day, unit_multiplier: 1 };

pub struct Plan<'r> {
    pub domain: Option<&'r Domain>,
    pub descriptors: Vec<Planned<'r>>,
    /// For each charge, its limit.
    pub limits: Vec<Cow<'r, Limit>>,
    pub charges: Vec<KeyedCharge>,
    pub ignored_refunds: u64,
}

/// What became of one descriptor.
pub struct Planned<'r> {
    pub rule: Option<&'r Rule>,
    /// Whether Envoy's override stands in for the rule's limits and modes.
    pub overridden: bool,
    pub quota: bool,
    pub refund: bool,
    pub excepted: Option<Action>,
    pub on_store_failure: OnStoreFailure,
    pub charges: Range<usize>,
}

impl<'r> Planned<'r> {
    /// The rule, unless it is overridden.
    pub fn ruling(&self) -> Option<&'r Rule> {
        self.rule.filter(|_| !self.overridden)
    }

    pub fn is_shadow(&self) -> bool {
        self.ruling().is_some_and(|rule| rule.shadow) && self.excepted != Some(Action::Block)
    }

    pub fn is_unlimited(&self) -> bool {
        self.excepted.map_or(self.ruling().is_some_and(|rule| rule.unlimited), |action| action == Action::Exempt)
    }
}

#[derive(Clone, Copy)]
pub struct Planner<'r, 'a> {
    pub rules: &'r Rules,
    pub exceptions: &'a Table,
    pub prefix: &'a KeyPrefix,
    /// The tag where neither the domain nor the defaults set one.
    pub shard_by: &'a ShardBy,
    /// Whether every rule is a quota.
    pub quota_mode: bool,
    pub now: Millis,
    /// How long the call can be held.
    pub patience: Millis,
    /// Whether to find the counters behind a block or an exemption.
    pub for_operator: bool,
}

impl<'r> Planner<'r, '_> {
    pub fn plan(&self, request: &Request) -> Plan<'r> {
        let count = request.descriptors.len();
        let (descriptors, limits, charges) =
            (Vec::with_capacity(count), Vec::with_capacity(count), Vec::with_capacity(count));
        let domain = self.rules.domains.get(&request.domain[..]);
        let mut plan = Plan { domain, descriptors, limits, charges, ignored_refunds: 0 };
        let defaults = &self.rules.defaults;
        let shard_by =
            domain.and_then(|domain| domain.shard_by.as_ref()).or(defaults.shard_by.as_ref()).unwrap_or(self.shard_by);

        let matches: SmallVec<[_; 4]> =
            request.descriptors.iter().map(|descriptor| domain?.find(&descriptor.entries)).collect();
        let ruling = request.descriptors.iter().zip(&matches).filter(|(descriptor, _)| descriptor.limit.is_none());
        let replaced: HashSet<&Arc<str>> =
            ruling.flat_map(|(_, found)| found).flat_map(|found| &found.rule.replaces).collect();

        let mut a_quota_passes = false;
        for (descriptor, found) in request.descriptors.iter().zip(&matches) {
            let rule = found.as_ref().map(|found| found.rule);
            let start = plan.limits.len();
            let imposed = descriptor.limit.filter(|_| domain.is_some());
            let row = domain.and_then(|_| self.exceptions.find(&request.domain, &descriptor.entries, self.now));
            let exception = row
                .as_ref()
                .map(|row| &row.exception)
                .filter(|found| !self.for_operator || found.action == Action::Limit);
            self.add_limits(&mut plan.limits, rule, imposed, exception, &replaced);
            let excepted = exception.map(|exception| exception.action);
            let mut planned = Planned {
                rule,
                overridden: imposed.is_some(),
                quota: self.quota_mode,
                refund: descriptor.refund,
                excepted,
                on_store_failure: rule.map_or(defaults.on_store_failure, |rule| rule.on_store_failure),
                charges: start..plan.limits.len(),
            };
            if !planned.charges.is_empty() {
                planned.quota |= planned.ruling().is_some_and(|rule| rule.quota);
                match excepted {
                    Some(Action::Block) => (planned.quota, planned.on_store_failure) = (false, OnStoreFailure::Deny),
                    Some(Action::Exempt) => (planned.quota, planned.on_store_failure) = (false, OnStoreFailure::Allow),
                    _ => {}
                }
                let tally = rule.and_then(|rule| rule.tally.as_deref());
                let shard_by = if tally.is_some() { &ShardBy::Domain } else { shard_by };
                let stem = self.stem(request, descriptor, found.as_ref(), shard_by);
                self.add_charges(&mut plan, &planned, &stem, request.cost_of(descriptor));
                if let Some(tally) = tally {
                    self.add_tally(&mut plan.charges[planned.charges.clone()], tally, &request.domain, descriptor);
                }
            }
            let cannot_be_over = planned.charges.is_empty() || planned.is_shadow() || descriptor.refund;
            a_quota_passes |= planned.quota && cannot_be_over && !planned.is_unlimited();
            plan.descriptors.push(planned);
        }

        if a_quota_passes {
            let quotas = plan.charges.iter_mut().filter(|keyed| keyed.charge.role.is_quota());
            quotas.for_each(|keyed| keyed.charge.role = Role::Watched);
        }
        total_repeated_counters(&mut plan.charges);
        plan
    }

    /// An exception beats Envoy's override, which beats the rule.
    fn add_limits(
        &self,
        limits: &mut Vec<Cow<'r, Limit>>,
        rule: Option<&'r Rule>,
        imposed: Option<Override>,
        exception: Option<&Exception>,
        replaced: &HashSet<&Arc<str>>,
    ) {
        let defaults = &self.rules.defaults;
        let usual = rule.filter(|_| imposed.is_none()).map_or(&[][..], |rule| &rule.limits);
        let is_kept = |limit: &Cow<'_, Limit>| limit.name.as_ref().is_none_or(|name| !replaced.contains(name));
        match (exception.map(|exception| (exception.action, exception)), imposed) {
            // An exempt subject's hits still go to the tally, which needs a charge to ride on.
            (Some((Action::Exempt, _)), _) => match rule.filter(|rule| rule.tally.is_some()) {
                Some(rule) if rule.shadow && imposed.is_none() => {
                    limits.extend(usual.iter().map(Cow::Borrowed).filter(is_kept))
                }
                Some(rule) => limits
                    .push(Cow::Owned(Limit { charging: rule.limits[0].charging, ..defaults.fixed_limit(ALL_ALLOWED) })),
                None => {}
            },
            (Some((Action::Block, _)), _) => limits.push(Cow::Owned(Limit {
                charging: Some(Charging::Admitted),
                ..defaults.fixed_limit(NOTHING_ALLOWED)
            })),
            (Some((Action::Limit, exception)), _) => {
                limits.extend(exception.resize(usual, defaults).into_iter().filter(is_kept))
            }
            (None, Some(imposed)) => limits.push(Cow::Owned(defaults.fixed_limit(imposed))),
            (None, None) => limits.extend(usual.iter().map(Cow::Borrowed).filter(is_kept)),
        }
    }

    fn stem(
        &self,
        request: &Request,
        descriptor: &Descriptor,
        found: Option<&Match<'_>>,
        shard_by: &ShardBy,
    ) -> KeyStem {
        let aliases = found.map_or(&[][..], |found| &found.aliases);
        let parts = descriptor.entries.iter().enumerate().map(|(index, entry)| {
            // As in envoyproxy/ratelimit, an override counts each value of a shared pattern apart.
            let applies = |kind| kind != AliasKind::Pattern || descriptor.limit.is_none();
            match aliases.iter().find(|alias| alias.entry == index && applies(alias.kind)) {
                Some(alias) => {
                    Part { key: &entry.key, value: alias.value.as_bytes(), group: alias.kind != AliasKind::Address }
                }
                None => Part { key: &entry.key, value: &entry.value, group: false },
            }
        });
        self.prefix.stem(&request.domain, parts, shard_by)
    }

    fn add_tally(&self, charges: &mut [KeyedCharge], tally: &Tally, domain: &[u8], descriptor: &Descriptor) {
        let span = charges.len();
        charges.iter_mut().for_each(|keyed| keyed.key.stay_on_main_server());
        if let Some(last) = charges.last_mut().filter(|_| !self.for_operator) {
            let entries =
                tally.by.iter().filter_map(|key| descriptor.entries.iter().find(|entry| entry.key == key.as_bytes()));
            let (keys, value) =
                (TallyKeys::new(self.prefix, domain, &tally.name), tally_value(entries.map(|entry| &entry.value[..])));
            last.tally = Some(Box::new(TallyMove { keys, value, max_values: tally.max_values, span }));
        }
    }

    fn add_charges(&self, plan: &mut Plan<'_>, planned: &Planned<'_>, stem: &KeyStem, cost: u64) {
        for (position, limit) in plan.limits[planned.charges.clone()].iter().enumerate() {
            let terms = limit.terms(self.now, self.patience);
            let role = match (planned.is_shadow() || planned.refund, planned.quota, position) {
                (true, ..) => Role::Watched,
                (_, false, _) => Role::Enforced,
                (_, true, 0) => Role::Quota,
                (_, true, _) => Role::SameQuota,
            };
            let (operation, cost) = match planned.refund {
                true if limit.ignores_refund(cost) => {
                    plan.ignored_refunds += 1;
                    (Operation::Refund, 0)
                }
                true => (Operation::Refund, cost),
                false => (limit.operation(cost), cost),
            };
            let charge = Charge { terms, operation, role, cost, demand: terms.room_needed(cost), repeated: false };
            plan.charges.push(KeyedCharge { key: stem.counter(&limit.window, &terms), charge, tally: None });
        }
    }
}

/// Gives every mention of a counter the demand of all of them.
fn total_repeated_counters(charges: &mut [KeyedCharge]) {
    if charges.len() < 2 {
        return;
    }
    let mut order: SmallVec<[usize; 8]> = (0..charges.len()).collect();
    order.sort_by_key(|&index| charges[index].key.as_bytes());
    let groups = order.chunk_by(|&a, &b| charges[a].key.as_bytes() == charges[b].key.as_bytes());
    for mentions in groups.filter(|mentions| mentions.len() > 1).collect::<Vec<_>>() {
        let (mut ahead, mut demand) = (0, 1);
        for charge in
            mentions.iter().map(|&index| &charges[index].charge).filter(|charge| charge.operation != Operation::Refund)
        {
            demand = ahead + charge.demand;
            ahead = (ahead + charge.cost).min(MAX_UNITS);
        }
        for &index in mentions {
            (charges[index].charge.demand, charges[index].charge.repeated) = (demand, true);
        }
    }
}

impl Plan<'_> {
    pub fn can_hold(&self) -> bool {
        let is_leaky =
            |terms| matches!(terms, Terms::Bucket(bucket) if bucket.patience.is_some_and(|patience| patience > 0));
        let mut holding = self.descriptors.iter().filter(|planned| !planned.is_shadow());
        holding.any(|planned| self.charges[planned.charges.clone()].iter().any(|keyed| is_leaky(keyed.charge.terms)))
    }
}
