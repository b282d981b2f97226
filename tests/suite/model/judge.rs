//! What the manual says a call is told, as plainly as it can be written. It shares no code with Weir.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::naive::{Counter, Kind, Limit, wait_until};
use super::rules::{Action, Ask, Exception, Name, Rule, RuleLimit};

#[derive(Clone, Debug, PartialEq)]
pub struct Told {
    pub admitted: bool,
    pub delay: u64,
    pub retry_after_seconds: Option<u64>,
    pub statuses: Vec<ToldStatus>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ToldStatus {
    pub over: bool,
    pub limit: Option<u64>,
    pub remaining: u64,
    pub reset: u64,
    pub tallied: bool,
    pub total: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct CounterId {
    owner: Name,
    algorithm: std::mem::Discriminant<Kind>,
    window: u64,
    is_twin: bool,
}

/// One limit of one descriptor.
#[derive(Clone, Copy)]
struct Mention {
    /// The descriptor's place in the call.
    place: usize,
    id: CounterId,
    limit: Limit,
    cost: u64,
    refund: bool,
    always_pays: bool,
    /// Whether it is a shadow limit, which no status shows.
    hidden: bool,
    can_refuse: bool,
    /// The end of the exception that added or tightened it.
    lapses: Option<u64>,
    room: bool,
    moved: u64,
}

#[derive(Clone, Default)]
pub struct Judge {
    pub rules: Vec<Rule>,
    pub exceptions: HashMap<Name, Exception>,
    /// Whether each counter's owner has a tag of its own, so that refused calls are charged and then undone.
    pub undoes: bool,
    pub undone: usize,
    counters: HashMap<CounterId, Counter>,
    totals: HashMap<(usize, &'static str), u64>,
    now: u64,
}

impl Judge {
    pub fn decide(&mut self, call: &[Ask], now: u64) -> Told {
        self.now = now;
        let mut mentions: Vec<Mention> = (0..call.len()).flat_map(|place| self.mentions(call, place)).collect();
        mentions.retain(|mention| self.is_counted(&call[mention.place]));
        let mut trial = self.counters.clone();
        for mention in &mut mentions {
            let counter = trial.entry(mention.id).or_default();
            mention.room = mention.refund || counter.has_room(&mention.limit, now, mention.cost);
            mention.apply(counter, now, mention.room);
        }
        let admitted = self.admits(call, &mentions, |_| true);

        let mut delay = 0;
        let mut after = Vec::new();
        for index in 0..mentions.len() {
            let mention = mentions[index];
            let same_tag = |other: &Mention| self.tag(call, other) == self.tag(call, &mention);
            let is_undone = self.undoes && !admitted && self.admits(call, &mentions, same_tag);
            let counter = self.counters.entry(mention.id).or_default();
            if admitted && mention.room && mention.can_refuse && mention.cost > 0 {
                delay = delay.max(counter.delay(&mention.limit, now));
            }
            if is_undone && mention.room && mention.cost > 0 && !mention.always_pays && !mention.refund {
                counter.charge_and_undo(&mention.limit, now, mention.cost);
                self.undone += 1;
            }
            mentions[index].moved = mention.apply(counter, now, admitted && mention.room);
            after.push(counter.clone());
        }

        let mut statuses: Vec<_> = (0..call.len()).map(|place| self.status(call, place, &mentions, &after)).collect();
        for (place, status) in statuses.iter_mut().enumerate() {
            self.tally(call, place, &mentions, admitted, status);
        }
        let retry_after_seconds = (!admitted).then(|| self.wait(call, &mentions).div_ceil(1_000));
        Told { admitted, delay, retry_after_seconds, statuses }
    }

    fn exception_of(&self, name: Name) -> Option<Exception> {
        self.exceptions.get(&name).copied().filter(|exception| exception.until.is_none_or(|until| until > self.now))
    }

    fn group_of(&self, subject: Name) -> Name {
        self.rules[subject.rule].sharing.group_of(subject)
    }

    fn exception(&self, ask: &Ask) -> Option<Exception> {
        self.exception_of(ask.subject).or(self.exception_of(self.group_of(ask.subject)))
    }

    fn has(&self, ask: &Ask, action: Action) -> bool {
        self.exception(ask).is_some_and(|exception| exception.action == action)
    }

    fn is_counted(&self, ask: &Ask) -> bool {
        !self.has(ask, Action::Block) && !self.has(ask, Action::Exempt)
    }

    /// Also those that a block or an exemption sets aside.
    fn mentions(&self, call: &[Ask], place: usize) -> Vec<Mention> {
        let ask = call[place];
        let rule = &self.rules[ask.subject.rule];
        let group = self.group_of(ask.subject);
        let mut limits: Vec<(RuleLimit, Name)> = rule.limits.iter().map(|&limit| (limit, group)).collect();
        for name in if group == ask.subject { vec![group] } else { vec![group, ask.subject] } {
            let Some(Exception { action: Action::Limit { rate, window }, .. }) = self.exception_of(name) else {
                continue;
            };
            if limits.iter().all(|(written, _)| written.limit.window != window) {
                let limit = Limit { kind: Kind::Fixed, rate, window };
                limits.push((RuleLimit { limit, charge: None, shadow: false }, name));
                continue;
            }
            let is_enforced = limits.iter().any(|(written, _)| written.limit.window == window && !written.shadow);
            for (written, owner) in &mut limits {
                *owner = name;
                if written.limit.window == window && !(written.shadow && is_enforced) {
                    written.limit = written.limit.resized(rate);
                }
            }
        }
        limits.sort_by_key(|(written, _)| written.shadow);

        let identity = |limit: &Limit| (std::mem::discriminant(&limit.kind), limit.window);
        let mention = |&(RuleLimit { limit, charge, shadow }, owner): &(RuleLimit, Name)| {
            let (algorithm, window) = identity(&limit);
            let alike = rule.limits.iter().filter(|other| identity(&other.limit) == (algorithm, window)).count();
            let names_it = |exception: &Exception| matches!(exception.action, Action::Limit { window: named, .. } if named == window);
            let exception = [ask.subject, group].into_iter().filter_map(|name| self.exception_of(name)).find(names_it);
            let is_as_tight = |usual: &RuleLimit| {
                identity(&usual.limit) == (algorithm, window)
                    && usual.shadow == shadow
                    && usual.limit.rate <= limit.rate
            };
            let is_ignored = ask.refund && ask.cost == Some(1) && charge.is_none();
            Mention {
                place,
                id: CounterId { owner, algorithm, window, is_twin: shadow && alike == 2 },
                limit,
                cost: if is_ignored { 0 } else { ask.cost.unwrap_or(1) },
                refund: ask.refund,
                always_pays: charge.map_or(ask.cost.is_some(), |charge| charge == "always"),
                hidden: shadow,
                can_refuse: !shadow && !rule.shadow && !ask.refund,
                lapses: exception
                    .and_then(|exception| exception.until)
                    .filter(|_| !rule.limits.iter().any(is_as_tight)),
                room: true,
                moved: 0,
            }
        };
        limits.iter().map(mention).collect()
    }

    fn tag(&self, call: &[Ask], mention: &Mention) -> Option<Name> {
        (!self.rules[call[mention.place].subject.rule].tally).then_some(mention.id.owner)
    }

    /// Each group as the places of its members.
    fn quota_groups(&self, call: &[Ask]) -> Vec<Vec<usize>> {
        let mut groups: HashMap<String, Vec<usize>> = HashMap::new();
        for (place, ask) in call.iter().enumerate() {
            if self.rules[ask.subject.rule].quota && !self.has(ask, Action::Block) {
                let name = ask.subject.backend.map_or(ask.subject.text(), |backend| backend.to_string());
                groups.entry(name).or_default().push(place);
            }
        }
        groups.into_values().collect()
    }

    /// Whether the call passes, as far as the mentions that are `seen` can tell.
    fn admits(&self, call: &[Ask], mentions: &[Mention], seen: impl Fn(&Mention) -> bool) -> bool {
        let is_over = |place: &usize| {
            let refuses =
                |mention: &Mention| mention.place == *place && mention.can_refuse && !mention.room && seen(mention);
            (self.has(&call[*place], Action::Block) && !call[*place].refund) || mentions.iter().any(refuses)
        };
        let groups = self.quota_groups(call);
        let mut ordinary = (0..call.len()).filter(|place| !groups.concat().contains(place));
        !ordinary.any(|place| is_over(&place))
            && (groups.is_empty() || groups.iter().any(|group| !group.iter().any(is_over)))
    }

    /// Whether these costs can never fit the counter, and how long it is until they do.
    fn wait_for(&self, counter: &Counter, limit: &Limit, costs: &[u64]) -> (bool, u64) {
        let fit = |counter: &Counter, then: u64| {
            let mut counter = counter.clone();
            costs.iter().all(|&cost| {
                let room = counter.has_room(limit, then, cost);
                counter.charge_if_any(limit, then, cost);
                room
            })
        };
        if fit(counter, self.now) {
            (false, 0)
        } else if limit.kind == Kind::Fixed {
            (!fit(&Counter::default(), self.now), limit.window - self.now % limit.window)
        } else {
            wait_until(self.now, |then| fit(counter, then)).map_or((true, limit.window), |wait| (false, wait))
        }
    }

    /// The wait until the same call finds room on a mention's counter.
    fn wait_again(&self, mention: &Mention, mentions: &[Mention]) -> (bool, u64) {
        let costs: Vec<_> = mentions.iter().filter(|other| other.id == mention.id).map(|other| other.cost).collect();
        mention.unless_it_lapses(self.now, self.wait_for(&self.counters[&mention.id], &mention.limit, &costs))
    }

    fn blocked_for(&self, ask: &Ask) -> Option<u64> {
        let block = self.exception(ask).filter(|exception| exception.action == Action::Block)?;
        Some(block.until.map_or(60_000, |until| until - self.now))
    }

    fn wait(&self, call: &[Ask], mentions: &[Mention]) -> u64 {
        let of_places = |places: &[usize]| {
            let binding = mentions.iter().filter(|mention| places.contains(&mention.place) && mention.can_refuse);
            let waits: Vec<_> = binding.map(|mention| self.wait_again(mention, mentions)).collect();
            (waits.iter().any(|wait| wait.0), waits.iter().map(|wait| wait.1).max().unwrap_or(0))
        };
        let groups = self.quota_groups(call);
        let ordinary: Vec<_> = (0..call.len()).filter(|place| !groups.concat().contains(place)).collect();
        let may_pass_later =
            |ask: &Ask| self.rules[ask.subject.rule].quota && self.has(ask, Action::Block) && !ask.refund;
        let waits = groups.iter().map(|group| of_places(group));
        let soonest_group = waits.min().filter(|_| !call.iter().any(may_pass_later)).unwrap_or_default();
        let blocks = call.iter().filter(|ask| !ask.refund).filter_map(|ask| self.blocked_for(ask));
        blocks.chain([of_places(&ordinary).1, soonest_group.1]).max().unwrap()
    }

    /// `after` holds each mention's counter just after it.
    fn status(&self, call: &[Ask], place: usize, mentions: &[Mention], after: &[Counter]) -> ToldStatus {
        let ask = &call[place];
        if let Some(reset) = self.blocked_for(ask) {
            return ToldStatus { over: !ask.refund, limit: Some(0), reset, ..ToldStatus::default() };
        }
        let shown: Vec<_> =
            mentions.iter().zip(after).filter(|(mention, _)| mention.place == place && !mention.hidden).collect();
        let wait = |mention: &Mention| self.wait_again(mention, mentions).1;
        let refusing = shown.iter().map(|(mention, _)| *mention).filter(|mention| !mention.room);
        if let Some(longest) = refusing.min_by_key(|mention| Reverse(wait(mention))) {
            let reset = shown.iter().map(|(mention, _)| wait(mention)).max().unwrap();
            return ToldStatus {
                over: longest.can_refuse,
                limit: Some(longest.limit.rate),
                reset,
                ..ToldStatus::default()
            };
        }
        let standing = |&(mention @ Mention { limit, .. }, counter): &(&Mention, &Counter)| {
            let remaining = counter.remaining(limit, self.now).min(limit.rate);
            let reset = match limit.kind {
                _ if remaining == 0 => mention.unless_it_lapses(self.now, self.wait_for(counter, limit, &[1])).1,
                Kind::Fixed => limit.window - self.now % limit.window,
                _ => wait_until(self.now, |then| counter.used(limit, then) == 0).unwrap(),
            };
            ToldStatus { limit: Some(limit.rate), remaining, reset, ..ToldStatus::default() }
        };
        let tightness =
            |status: &ToldStatus| (status.remaining, Reverse(if status.remaining == 0 { status.reset } else { 0 }));
        shown.iter().map(standing).min_by_key(tightness).unwrap_or_default()
    }

    fn tally(&mut self, call: &[Ask], place: usize, mentions: &[Mention], admitted: bool, status: &mut ToldStatus) {
        let ask = &call[place];
        if !self.rules[ask.subject.rule].tally {
            return;
        }
        let mut own: Vec<Mention> = mentions.iter().copied().filter(|mention| mention.place == place).collect();
        if self.has(ask, Action::Exempt) {
            // As if every limit had room, and every counter enough to give back.
            own = self.mentions(call, place);
            own.iter_mut().for_each(|mention| {
                mention.moved = mention.cost * u64::from(admitted || mention.always_pays || ask.refund)
            });
        }
        if own.iter().any(|mention| !mention.hidden) {
            own.retain(|mention| !mention.hidden);
        }
        let moved = own.iter().map(|mention| mention.moved);
        let units = if ask.refund { moved.max() } else { moved.min() }.unwrap_or(0);
        let total = self.totals.entry((ask.subject.rule, ask.subject.value)).or_default();
        // Whether a refund of a total of 0 counts as moving it is left open.
        status.tallied = units > 0 && !ask.refund;
        *total = if ask.refund { total.saturating_sub(units) } else { *total + units };
        status.total = Some(*total);
    }
}

impl Mention {
    fn unless_it_lapses(&self, now: u64, wait: (bool, u64)) -> (bool, u64) {
        self.lapses.filter(|end| end - now < wait.1).map_or(wait, |end| (false, end - now))
    }

    /// Returns the units that it added or gave back.
    fn apply(&self, counter: &mut Counter, now: u64, passes: bool) -> u64 {
        if self.refund {
            let held = counter.used(&self.limit, now);
            counter.refund(&self.limit, now, self.cost);
            return held.min(self.cost);
        }
        let cost = if passes || self.always_pays { self.cost } else { 0 };
        counter.charge_if_any(&self.limit, now, cost);
        cost
    }
}
