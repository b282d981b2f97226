//! Random rules, exceptions and calls, and the text that gives them to Weir.

use rand::prelude::*;
use serde_json::json;

use super::naive::{Kind, Limit};

pub const RULES: usize = 5;

/// A window that no rule has, so that an exception with it adds a limit.
const ADDED_WINDOW: u64 = 3_000;

/// How a rule's subjects share counters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Nothing,
    Pattern,
    Subnet,
}

/// What stays the same through a timeline, so that changed limits meet old state.
pub struct Shape {
    /// With a scale above 1 the numbers are too large for the model.
    pub scale: u64,
    /// Whether every descriptor begins with a `backend_name`, which groups its quotas.
    pub has_backends: bool,
    sharing: [Sharing; RULES],
    /// A tally moves its rule's counters to the domain's tag.
    has_tally: [bool; RULES],
    /// For each rule, the algorithm's number and the window of each limit.
    slots: [Vec<(usize, u64)>; RULES],
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub limits: Vec<RuleLimit>,
    pub sharing: Sharing,
    pub shadow: bool,
    pub quota: bool,
    pub tally: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RuleLimit {
    pub limit: Limit,
    pub charge: Option<&'static str>,
    pub shadow: bool,
}

/// A rule's subject, or the name of a group of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub backend: Option<u8>,
    pub rule: usize,
    pub value: &'static str,
}

/// One descriptor of a call.
#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub subject: Name,
    /// Its own `hits_addend`.
    pub cost: Option<u64>,
    pub refund: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Exception {
    pub action: Action,
    pub until: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Block,
    Exempt,
    Limit { rate: u64, window: u64 },
}

impl Sharing {
    fn subjects(self) -> &'static [&'static str] {
        match self {
            Self::Nothing => &["a", "b"],
            Self::Pattern => &["ga", "gb"],
            Self::Subnet => &["10.0.0.1", "10.0.0.2", "10.0.1.1"],
        }
    }

    /// The name of all who share the subject's counters, which is its own if nobody does.
    pub fn group_of(self, subject: Name) -> Name {
        let value = match self {
            Self::Nothing => subject.value,
            Self::Pattern => "g*",
            Self::Subnet if subject.value.starts_with("10.0.0.") => "10.0.0.0/24",
            Self::Subnet => "10.0.1.0/24",
        };
        Name { value, ..subject }
    }
}

impl Shape {
    pub fn random(scale: u64, random: &mut StdRng) -> Self {
        let seconds: &[u64] = if scale == 1 { &[1, 2, 7] } else { &[7, 86_400, 300_000_000] };
        let window = |random: &mut StdRng| 1_000 * seconds.choose(random).unwrap();
        let slots = std::array::from_fn(|rule| {
            let first = (rule, window(random));
            match random.random_range(0..6) {
                0 | 1 => vec![first, (random.random_range(0..RULES), window(random))],
                2 => vec![first, first],
                _ => vec![first],
            }
        });
        let choices = [Sharing::Nothing, Sharing::Nothing, Sharing::Pattern, Sharing::Subnet];
        let sharing = std::array::from_fn(|_| *choices.choose(random).unwrap());
        let has_tally = std::array::from_fn(|_| random.random_ratio(2, 5));
        Self { scale, has_backends: random.random_ratio(1, 3), sharing, has_tally, slots }
    }

    pub fn some_window(&self, random: &mut StdRng) -> u64 {
        self.slots.choose(random).unwrap()[0].1
    }

    pub fn rules(&self, random: &mut StdRng) -> Vec<Rule> {
        let quotas_in_five = *[0, 1, 4].choose(random).unwrap();
        let rule = |index: usize| {
            let slots = &self.slots[index];
            let mut limits: Vec<_> = slots.iter().map(|&slot| self.limit(slot, random)).collect();
            if slots.len() == 2 && slots[0] == slots[1] {
                limits[1].shadow = !limits[0].shadow;
            }
            Rule {
                limits,
                sharing: self.sharing[index],
                shadow: random.random_ratio(1, 8),
                quota: random.random_ratio(quotas_in_five, 5),
                tally: self.has_tally[index],
            }
        };
        (0..RULES).map(rule).collect()
    }

    fn limit(&self, (algorithm, window): (usize, u64), random: &mut StdRng) -> RuleLimit {
        let burst = random.random_range(1..=20 * self.scale);
        let max_delay = random.random_range(0..=3_000);
        let kind = [Kind::Fixed, Kind::Window, Kind::Log, Kind::Token { burst }, Kind::Leaky { max_delay }][algorithm];
        let rate = self.rate(kind == Kind::Log, random);
        let charge = *[None, None, Some("admitted"), Some("always")].choose(random).unwrap();
        RuleLimit { limit: Limit { kind, rate, window }, charge, shadow: random.random_ratio(1, 6) }
    }

    fn rate(&self, stays_small: bool, random: &mut StdRng) -> u64 {
        match random.random_range(0..20) {
            0 => 0,
            1 | 2 => 1,
            _ => random.random_range(1..=if stays_small { 12 } else { 12 * self.scale }),
        }
    }

    fn subject(&self, random: &mut StdRng) -> Name {
        let rule = random.random_range(0..RULES);
        let backend = self.has_backends.then(|| random.random_range(0..2));
        Name { backend, rule, value: self.sharing[rule].subjects().choose(random).unwrap() }
    }

    pub fn call(&self, random: &mut StdRng) -> Vec<Ask> {
        let mut call: Vec<Ask> = Vec::new();
        for _ in 0..random.random_range(1..=4) {
            let cost = match random.random_range(0..10) {
                0 => Some(0),
                1 => Some(1),
                2..7 => None,
                7 | 8 => Some(random.random_range(2..=4 * self.scale)),
                _ => Some(random.random_range(2..=40 * self.scale)),
            };
            let ask = Ask { subject: self.subject(random), cost, refund: cost.is_some() && random.random_ratio(1, 4) };
            // How long to wait is not well defined for a call that both refunds and charges a counter.
            if !call.iter().any(|other| other.subject.rule == ask.subject.rule && other.refund != ask.refund) {
                call.push(ask);
            }
        }
        call
    }

    pub fn exception(&self, now: u64, random: &mut StdRng) -> (Name, Exception) {
        let subject = self.subject(random);
        let name = if random.random_ratio(1, 3) { self.sharing[subject.rule].group_of(subject) } else { subject };
        let (_, window) = *self.slots[name.rule].choose(random).unwrap();
        let action = match random.random_range(0..7) {
            0 => Action::Block,
            1 | 2 => Action::Exempt,
            3 => Action::Limit { rate: self.rate(false, random), window: ADDED_WINDOW },
            _ => Action::Limit { rate: self.rate(false, random), window },
        };
        (name, Exception { action, until: random.random_ratio(1, 2).then(|| now + random.random_range(1..9_000)) })
    }
}

/// The items of a limits file's `descriptors`.
pub fn yaml(rules: &[Rule], shape: &Shape, with_tallies: bool) -> String {
    let write = |(index, rule): (usize, &Rule)| {
        let Rule { shadow, quota, .. } = rule;
        let limits: Vec<_> = rule.limits.iter().map(RuleLimit::yaml).collect();
        let sharing = match rule.sharing {
            Sharing::Nothing => "",
            Sharing::Pattern => "value: 'g*', share_threshold: true,",
            Sharing::Subnet => "group_by_prefix: {v4: 24},",
        };
        let tally =
            if rule.tally && with_tallies { format!("tally: {{name: t{index}, by: [k{index}]}},") } else { "".into() };
        let limits = limits.join(",");
        format!(
            "{{key: k{index}, {sharing} {tally} shadow_mode: {shadow}, quota_mode: {quota}, rate_limits: [{limits}]}}"
        )
    };
    let rules = rules.iter().enumerate().map(write).collect::<Vec<_>>().join(",");
    if shape.has_backends { format!("{{key: backend_name, descriptors: [{rules}]}}") } else { rules }
}

impl RuleLimit {
    fn yaml(&self) -> String {
        let Limit { kind, rate, window } = self.limit;
        let algorithm = match kind {
            Kind::Fixed => "fixed_window".to_owned(),
            Kind::Window => "sliding_window".to_owned(),
            Kind::Log => "sliding_log".to_owned(),
            Kind::Token { burst } => format!("token_bucket, burst: {burst}"),
            Kind::Leaky { max_delay } => format!("leaky_bucket, max_delay: {max_delay}ms"),
        };
        let size = format!("requests_per_unit: {rate}, unit: second, unit_multiplier: {}", window / 1_000);
        let charge = self.charge.unwrap_or("null");
        format!("{{{size}, charge: {charge}, shadow_mode: {}, algorithm: {algorithm}}}", self.shadow)
    }
}

impl Name {
    pub fn text(&self) -> String {
        let backend = self.backend.map(|backend| format!("backend_name={backend},")).unwrap_or_default();
        format!("{backend}k{}={}", self.rule, self.value)
    }
}

impl Ask {
    pub fn text(&self) -> String {
        let sign = if self.refund { '-' } else { '+' };
        format!("{} {}", self.subject.text(), self.cost.map(|cost| format!("{sign}{cost}")).unwrap_or_default())
    }
}

impl Exception {
    pub fn for_weir(&self, name: Name) -> weir::Exception {
        let (action, limits) = match self.action {
            Action::Block => ("block", json!([])),
            Action::Exempt => ("exempt", json!([])),
            Action::Limit { rate, window } => {
                ("limit", json!([{"requests_per_unit": rate, "unit": "second", "unit_multiplier": window / 1_000}]))
            }
        };
        let expires_at = self.until.map(|until| jiff::Timestamp::from_millisecond(until as i64).unwrap());
        let exception = json!({"domain": "d", "descriptor": name.text(), "action": action, "limits": limits, "expires_at": expires_at});
        serde_json::from_value(exception).unwrap()
    }
}
