//! Resolves one descriptor against its rule, Envoy's override and exceptions.
//!
//! An exception beats the override, which beats the rule. A subject's own exception beats its group's.

use std::borrow::Cow;
use std::sync::Arc;

use hashbrown::HashSet;

use super::KeyedEntry;
use crate::model::rules::{AliasKind, Match, Rule};
use crate::model::{Action, Defaults, Descriptor, Exception, ExceptionRow, Limit, Millis};

/// What is done with one descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    /// No limit applies.
    Unmatched,
    /// Its rule says `unlimited`.
    Unlimited,
    /// An exception admits it, and it touches no counter.
    Exempt,
    /// An exception refuses it, and it touches no counter.
    Blocked { until: Option<Millis> },
    /// It is counted against limits.
    Limited,
}

/// Whose calls a counter counts, where a rule makes a group share one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Group,
    /// Under an override, as in envoyproxy/ratelimit: a subnet still shares, but each value of a pattern is apart.
    Subnet,
    Subject,
}

/// All that bears on one descriptor.
pub struct Case<'r, 'a> {
    pub descriptor: &'a Descriptor,
    pub found: Option<Match<'r>>,
    pub own_exception: Option<Arc<ExceptionRow>>,
    pub group_exception: Option<Arc<ExceptionRow>>,
}

impl<'r> Case<'r, '_> {
    pub fn rule(&self) -> Option<&'r Rule> {
        self.found.as_ref().map(|found| found.rule)
    }

    /// The rule, unless an override stands in for its limits and modes.
    pub fn rule_in_force(&self) -> Option<&'r Rule> {
        self.rule().filter(|_| self.descriptor.limit.is_none())
    }

    /// The one that decides the treatment.
    pub fn exception(&self) -> Option<&Arc<ExceptionRow>> {
        self.own_exception.as_ref().or(self.group_exception.as_ref())
    }

    pub fn treatment(&self, has_limits: bool) -> Treatment {
        let exception = self.exception().map(|row| &row.exception);
        match exception.map(|exception| exception.action) {
            Some(Action::Block) => Treatment::Blocked { until: exception.and_then(Exception::expiry) },
            Some(Action::Exempt) => Treatment::Exempt,
            _ if has_limits => Treatment::Limited,
            _ if self.rule_in_force().is_some_and(|rule| rule.unlimited) => Treatment::Unlimited,
            _ => Treatment::Unmatched,
        }
    }

    /// Gives each limit that applies, or would without a block or an exemption. Shadow limits come last.
    pub fn each_limit(
        &self,
        defaults: &Defaults,
        replaced: &HashSet<&str>,
        mut take: impl FnMut(Cow<'r, Limit>, Owner),
    ) {
        let is_kept = |limit: &Limit| limit.name.as_deref().is_none_or(|name| !replaced.contains(name));
        let usual = self.rule_in_force().map_or(&[][..], |rule| &rule.limits);
        let of_group = limit_exception(&self.group_exception);
        let of_subject = limit_exception(&self.own_exception);
        if of_group.is_none() && of_subject.is_none() {
            if let Some(imposed) = self.descriptor.limit {
                take(Cow::Owned(defaults.fixed_limit(imposed)), Owner::Subnet);
            }
            for limit in usual.iter().filter(|limit| is_kept(limit)) {
                take(Cow::Borrowed(limit), Owner::Group);
            }
            return;
        }

        let mut limits: Vec<_> = usual.iter().map(Cow::Borrowed).collect();
        if let Some(exception) = of_group {
            exception.apply(&mut limits, defaults);
        }
        let mut shared = limits.len();
        // Counters of another size cannot be shared, so the subject then leaves its group.
        if of_subject.is_some_and(|exception| exception.apply(&mut limits, defaults)) {
            shared = 0;
        }
        let mut limits: Vec<_> = limits.into_iter().enumerate().filter(|(_, limit)| is_kept(limit)).collect();
        limits.sort_by_key(|(_, limit)| limit.shadow);
        for (index, limit) in limits {
            take(limit, if index < shared { Owner::Group } else { Owner::Subject });
        }
    }

    /// When one of `each_limit`'s ends, if an exception has added it or made it tighter than the rule's.
    pub fn lapse_of(&self, limit: &Limit) -> Option<Millis> {
        let mut exceptions = [&self.own_exception, &self.group_exception].into_iter().filter_map(limit_exception);
        let end = exceptions.find(|exception| exception.limits.iter().any(|new| new.is_for(limit)))?.expiry()?;
        let usual = self.rule_in_force().map_or(&[][..], |rule| &rule.limits);
        let is_as_tight = |usual: &Limit| {
            usual.has_same_algorithm_and_window(limit)
                && usual.shadow == limit.shadow
                && usual.requests <= limit.requests
        };
        (!usual.iter().any(is_as_tight)).then_some(end)
    }

    /// The entries, as they stand in the key of a counter with this owner.
    pub fn keyed_entries(&self, owner: Owner) -> impl Iterator<Item = KeyedEntry<'_>> + Clone {
        self.descriptor.entries.iter().enumerate().map(move |(index, entry)| {
            let own = KeyedEntry { key: &entry.key, value: entry.value[..].into(), names_group: false };
            let Some(alias) = self.found.as_ref().and_then(|found| found.alias(index)) else { return own };
            let aliased = alias.value.as_bytes().into();
            match (alias.kind, owner) {
                (AliasKind::Address, _) => KeyedEntry { value: aliased, ..own },
                (AliasKind::Pattern, Owner::Subnet | Owner::Subject) => own,
                (AliasKind::Subnet, Owner::Subject) => own.with_usual_address(),
                _ => KeyedEntry { value: aliased, names_group: true, ..own },
            }
        })
    }
}

fn limit_exception(row: &Option<Arc<ExceptionRow>>) -> Option<&Exception> {
    row.as_ref().map(|row| &row.exception).filter(|exception| exception.action == Action::Limit)
}
