//! Works out what a call asks of which counters and tallies.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::key::KeyStem;
use super::quota::QuotaGroups;
use super::treatment::{Case, Owner};
use super::{Bill, Charge, KeyPrefix, Operation, Role, TallyMove, Treatment};
use crate::algorithm::Terms;
use crate::model::rules::{Asker, Domain, Rule};
use crate::model::{
    Action, Charging, Descriptor, Entry, ExceptionRow, ExceptionTable, Limit, Millis, OnStoreFailure, Request, Rules,
    ShardBy,
};

/// What is needed, beside its bill and readings, to answer a call.
pub struct Plan<'r> {
    pub domain: Option<&'r Domain>,
    pub descriptors: SmallVec<[Planned<'r>; 1]>,
    /// For each charge, its limit.
    pub limits: SmallVec<[Cow<'r, Limit>; 1]>,
    /// By the charge's index, when a limit that an exception tightened or added ends.
    pub lapses: Vec<(usize, Millis)>,
    pub ignored_refunds: u64,
    pub now: Millis,
}

/// What became of one descriptor.
pub struct Planned<'r> {
    pub treatment: Treatment,
    pub rule: Option<&'r Rule>,
    /// Whether Envoy's override stands in for the rule's limits and modes.
    pub overridden: bool,
    pub exception: Option<Arc<ExceptionRow>>,
    /// Whether the whole rule is in shadow mode.
    pub shadow: bool,
    pub quota_group: Option<u16>,
    /// Whether it is blocked, and will be a quota when the block ends.
    pub is_blocked_quota: bool,
    pub refund: bool,
    pub on_store_failure: OnStoreFailure,
    /// Indices into the bill's charges. Only a limited descriptor has any.
    pub charges: Range<usize>,
    /// An index into the bill's tally moves.
    pub tally_move: Option<usize>,
}

impl<'r> Planned<'r> {
    /// The rule, unless it is overridden.
    pub fn rule_in_force(&self) -> Option<&'r Rule> {
        self.rule.filter(|_| !self.overridden)
    }
}

impl Plan<'_> {
    /// The charges whose counters can refuse or hold the descriptor's call.
    pub fn binding(&self, planned: &Planned<'_>) -> Range<usize> {
        let shown = self.shown(planned);
        if planned.shadow || planned.refund { shown.start..shown.start } else { shown }
    }

    /// The charges that a status may describe: all but those of shadow limits, which come last.
    pub fn shown(&self, planned: &Planned<'_>) -> Range<usize> {
        let Range { start, end } = planned.charges;
        start..start + self.limits[start..end].iter().take_while(|limit| !limit.shadow).count()
    }

    /// The charges that a leaky bucket may hold the call for.
    pub fn holding(&self) -> impl Iterator<Item = usize> {
        let binding = self.descriptors.iter().flat_map(|planned| self.binding(planned));
        binding.filter(|&index| self.limits[index].max_delay.is_some_and(|delay| delay > 0))
    }
}

#[derive(Clone, Copy)]
pub struct Planner<'r, 'a> {
    pub rules: &'r Rules,
    pub exceptions: &'a ExceptionTable,
    pub prefix: &'a KeyPrefix,
    /// The tag where neither the domain nor the defaults set one.
    pub shard_by: &'a ShardBy,
    /// Whether every rule is a quota.
    pub quota_mode: bool,
    pub now: Millis,
    /// How long the call can be held.
    pub patience: Millis,
    pub asker: Asker,
    /// Whether to find the counters behind a block or an exemption, and leave tallies alone.
    pub counters_only: bool,
}

/// A plan and its bill, while descriptors are added to them.
struct Draft<'r, 'a> {
    request: &'a Request,
    plan: Plan<'r>,
    bill: Bill,
    quotas: QuotaGroups<'a>,
    /// The names of limits that the call's rules replace.
    replaced: HashSet<&'r str>,
}

impl<'r> Planner<'r, '_> {
    pub fn plan(&self, request: &Request) -> (Plan<'r>, Bill) {
        let count = request.descriptors.len();
        let domain = self.rules.domains.get(&request.domain[..]);
        let cases: SmallVec<[_; 4]> =
            request.descriptors.iter().map(|descriptor| self.case(request, domain, descriptor)).collect();
        let replaced = cases.iter().filter_map(Case::rule_in_force).flat_map(|rule| &rule.replaces);
        let mut draft = Draft {
            request,
            plan: Plan {
                domain,
                descriptors: SmallVec::with_capacity(count),
                limits: SmallVec::with_capacity(count),
                lapses: Vec::new(),
                ignored_refunds: 0,
                now: self.now,
            },
            bill: Bill { charges: Vec::with_capacity(count), ..Bill::default() },
            quotas: QuotaGroups::default(),
            replaced: replaced.map(|name| &**name).collect(),
        };
        for case in &cases {
            self.add(&mut draft, case);
        }

        let Draft { plan, mut bill, quotas, .. } = draft;
        if quotas.one_passes() {
            for charge in bill.charges.iter_mut().filter(|charge| matches!(charge.role, Role::Quota(_))) {
                charge.role = Role::Watched;
            }
        }
        bill.total_repeated_counters();
        (plan, bill)
    }

    fn case<'a>(&self, request: &Request, domain: Option<&'r Domain>, descriptor: &'a Descriptor) -> Case<'r, 'a> {
        let found = domain.and_then(|domain| domain.find(&descriptor.entries, self.asker));
        let mut case = Case { descriptor, found, own_exception: None, group_exception: None };
        if domain.is_none() || self.exceptions.is_empty() {
            return case;
        }
        let find = |entries: &[Entry]| {
            let row = self.exceptions.find(&request.domain, entries, self.now)?;
            (!self.counters_only || row.exception.action == Action::Limit).then_some(row)
        };
        let group = case.found.as_ref().and_then(|found| found.group(&descriptor.entries));
        if group.as_ref() != Some(&descriptor.entries) {
            let respelled = || case.found.as_ref()?.respelled(&descriptor.entries);
            case.own_exception = find(&descriptor.entries).or_else(|| find(&respelled()?));
        }
        case.group_exception = group.as_ref().and_then(|group| find(group));
        case
    }

    fn add<'a>(&self, draft: &mut Draft<'r, 'a>, case: &Case<'r, 'a>) {
        let defaults = &self.rules.defaults;
        let first = draft.plan.limits.len();
        let mut owners: SmallVec<[Owner; 16]> = SmallVec::new();
        if draft.plan.domain.is_some() {
            case.each_limit(defaults, &draft.replaced, |limit, owner| {
                draft.plan.lapses.extend(case.lapse_of(&limit).map(|end| (draft.plan.limits.len(), end)));
                draft.plan.limits.push(limit);
                owners.push(owner);
            });
        }
        let has_limits = !owners.is_empty();
        let treatment = case.treatment(has_limits);
        let rule_in_force = case.rule_in_force();
        let has_quota_mode = self.quota_mode || (has_limits && rule_in_force.is_some_and(|rule| rule.quota));
        let is_quota = match treatment {
            Treatment::Unlimited | Treatment::Blocked { .. } => false,
            // An exemption changes nothing for the other quotas, unless the descriptor was one of them.
            Treatment::Exempt if rule_in_force.is_some_and(|rule| rule.unlimited) => false,
            _ => has_quota_mode,
        };
        let mut planned = Planned {
            treatment,
            rule: case.rule(),
            overridden: draft.plan.domain.is_some() && case.descriptor.limit.is_some(),
            exception: case.exception().cloned(),
            shadow: treatment == Treatment::Limited && rule_in_force.is_some_and(|rule| rule.shadow),
            quota_group: is_quota.then(|| draft.quotas.join(&case.descriptor.entries)),
            is_blocked_quota: has_quota_mode && matches!(treatment, Treatment::Blocked { .. }),
            refund: case.descriptor.refund,
            on_store_failure: case.rule().map_or(defaults.on_store_failure, |rule| rule.on_store_failure),
            charges: first..draft.plan.limits.len(),
            tally_move: None,
        };
        if has_limits && !self.counters_only {
            self.add_tally_move(draft, case, &mut planned);
        }
        if treatment == Treatment::Limited {
            self.add_charges(draft, case, &planned, &owners);
        } else {
            draft.plan.limits.truncate(first);
            draft.plan.lapses.truncate(draft.plan.lapses.partition_point(|&(index, _)| index < first));
            planned.charges = first..first;
        }
        draft.bill.vetoed |= matches!(treatment, Treatment::Blocked { .. }) && !planned.refund;
        draft.plan.descriptors.push(planned);
    }

    fn add_charges(&self, draft: &mut Draft<'r, '_>, case: &Case<'r, '_>, planned: &Planned<'r>, owners: &[Owner]) {
        let binding = draft.plan.binding(planned);
        let mut last_stem: Option<(Owner, KeyStem)> = None;
        for (index, &owner) in planned.charges.clone().zip(owners) {
            last_stem.take_if(|(last_owner, _)| *last_owner != owner);
            let (_, stem) = last_stem.get_or_insert_with(|| (owner, self.stem(draft, case, owner)));
            let limit = &draft.plan.limits[index];
            let terms = Terms::new(limit, self.now, self.patience);
            let role = match planned.quota_group {
                _ if !binding.contains(&index) => Role::Watched,
                None => Role::Enforced,
                Some(group) => {
                    draft.quotas.add_limit(group);
                    Role::Quota(group)
                }
            };
            let (operation, cost) = operation_and_cost(draft.request, case.descriptor, limit);
            let key = stem.counter(limit, &terms);
            let demand = terms.room_needed(cost);
            draft.plan.ignored_refunds += u64::from(cost != draft.request.cost_of(case.descriptor));
            draft.bill.charges.push(Charge { key, terms, operation, role, cost, demand, repeated: false });
        }
    }

    fn stem(&self, draft: &Draft<'r, '_>, case: &Case<'r, '_>, owner: Owner) -> KeyStem {
        let name = &draft.request.domain;
        let entries = case.keyed_entries(owner);
        if case.rule().is_some_and(|rule| rule.tally.is_some()) {
            return self.prefix.stem(name, entries, &ShardBy::Domain).beside_tally();
        }
        let of_domain = draft.plan.domain.and_then(|domain| domain.shard_by.as_ref());
        let shard_by = of_domain.or(self.rules.defaults.shard_by.as_ref()).unwrap_or(self.shard_by);
        self.prefix.stem(name, entries, shard_by)
    }

    /// `planned.charges` must still hold the limits that the descriptor has, or would have without an exception.
    fn add_tally_move(&self, draft: &mut Draft<'r, '_>, case: &Case<'r, '_>, planned: &mut Planned<'r>) {
        let Some(tally) = case.rule().and_then(|rule| rule.tally.as_ref()) else { return };
        // Trying out a limit beside the real ones must not change a total.
        let shown = draft.plan.shown(planned);
        let followed = if shown.is_empty() { planned.charges.clone() } else { shown };
        let operations =
            followed.clone().map(|at| operation_and_cost(draft.request, case.descriptor, &draft.plan.limits[at]));
        // A hit counts only if every limit is charged, and a refund if any limit takes it.
        let strictest = operations.max_by_key(|&(operation, cost)| (operation == Operation::IfAdmitted, cost));
        let Some((operation, cost)) = strictest else { return };
        let mut tally_move = TallyMove::new(self.prefix, &draft.request.domain, tally, &case.descriptor.entries);
        tally_move.operation = operation;
        match planned.treatment {
            Treatment::Limited => {
                tally_move.cost = cost;
                tally_move.follows = followed;
            }
            Treatment::Exempt => tally_move.cost = cost,
            _ => {}
        }
        planned.tally_move = Some(draft.bill.tally_moves.len());
        draft.bill.tally_moves.push(tally_move);
    }
}

fn operation_and_cost(request: &Request, descriptor: &Descriptor, limit: &Limit) -> (Operation, u64) {
    let cost = request.cost_of(descriptor);
    match limit.charging {
        // Envoy also refunds refused requests, which by default paid nothing at a cost of 1.
        None if descriptor.refund && cost == 1 => (Operation::Refund, 0),
        _ if descriptor.refund => (Operation::Refund, cost),
        Some(Charging::Always) => (Operation::Always, cost),
        None if cost > 0 && request.may_be_a_report(descriptor) => (Operation::Always, cost),
        Some(Charging::Admitted) | None => (Operation::IfAdmitted, cost),
    }
}
