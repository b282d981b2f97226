//! What a call asks of the store, and how the answers add up to a verdict.

use smallvec::SmallVec;

use super::{Key, Readings, TallyMove};
use crate::algorithm::{Receipt, Terms};
use crate::model::MAX_UNITS;

#[derive(Clone, Debug, Default)]
pub struct Bill {
    pub charges: Vec<Charge>,
    pub tally_moves: Vec<TallyMove>,
    /// Whether the call is refused whatever its counters hold, as when a subject is blocked.
    pub vetoed: bool,
}

/// What a call asks of one counter.
#[derive(Clone, Debug)]
pub struct Charge {
    pub key: Key,
    pub terms: Terms,
    pub operation: Operation,
    pub role: Role,
    pub cost: u64,
    /// The free units that the whole call needs on this counter, which it may name several times.
    pub demand: u64,
    /// Whether the call names this counter more than once.
    pub repeated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Charge only if the whole call is admitted and this counter has room.
    IfAdmitted,
    /// Charge whatever the verdict, even past the limit.
    Always,
    Refund,
    /// Take back what an earlier charge still holds.
    Undo(Receipt),
    /// Move the counter to the present, if it is still at the receipt's time far in the future.
    Rewind(Receipt),
}

/// How a counter without room bears on the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It refuses the call.
    Enforced,
    /// It spends the quota group with this number. The call is refused if every group is spent.
    Quota(u16),
    /// It refuses nothing.
    Watched,
}

impl Operation {
    /// Whether it mends what an earlier call left, and decides nothing.
    pub fn is_correction(self) -> bool {
        matches!(self, Self::Undo(_) | Self::Rewind(_))
    }
}

impl Charge {
    /// Whether the counter must change even if the call is refused.
    pub fn is_unconditional(&self) -> bool {
        self.operation != Operation::IfAdmitted && self.cost > 0
    }
}

impl Bill {
    pub fn is_empty(&self) -> bool {
        self.charges.is_empty() && self.tally_moves.is_empty()
    }

    /// Whether anything must change even if the call is refused.
    pub fn is_unconditional(&self) -> bool {
        self.charges.iter().any(Charge::is_unconditional) || self.tally_moves.iter().any(TallyMove::is_unconditional)
    }

    /// The verdict. A charge that has no reading is in nobody's way.
    pub fn is_admitted(&self, readings: &Readings) -> bool {
        let rooms = self.charges.iter().zip(&readings.charges).map(|(charge, reading)| (charge.role, reading.room));
        !self.vetoed && admits(rooms)
    }

    /// Gives every mention of a counter the demand of all of them.
    pub(super) fn total_repeated_counters(&mut self) {
        let charges = &mut self.charges;
        if charges.len() < 2 {
            return;
        }
        let mut order: SmallVec<[usize; 16]> = (0..charges.len()).collect();
        order.sort_by_key(|&index| charges[index].key.as_bytes());
        let by_counter = order.chunk_by(|&a, &b| charges[a].key.as_bytes() == charges[b].key.as_bytes());
        let repeated: Vec<&[usize]> = by_counter.filter(|mentions| mentions.len() > 1).collect();
        for mentions in repeated {
            let demand = total_demand(mentions.iter().map(|&index| &charges[index]));
            for &index in mentions {
                charges[index].demand = demand;
                charges[index].repeated = true;
            }
        }
    }
}

/// Each mention needs its own room beyond the costs of those ahead of it.
fn total_demand<'a>(mentions: impl Iterator<Item = &'a Charge>) -> u64 {
    let mut costs_ahead = 0;
    let mut demand = 1;
    for charge in mentions.filter(|charge| charge.operation != Operation::Refund) {
        demand = costs_ahead + charge.demand;
        costs_ahead = (costs_ahead + charge.cost).min(MAX_UNITS);
    }
    demand
}

/// The verdict, from each charge's role and whether its counter had room.
pub fn admits(charges: impl IntoIterator<Item = (Role, bool)>) -> bool {
    // By group number, whether it is spent. Not every number is in use.
    let mut groups: SmallVec<[Option<bool>; 16]> = SmallVec::new();
    for (role, room) in charges {
        match role {
            Role::Enforced if !room => return false,
            Role::Enforced | Role::Watched => {}
            Role::Quota(group) => {
                let group = usize::from(group);
                groups.resize(groups.len().max(group + 1), None);
                *groups[group].get_or_insert(false) |= !room;
            }
        }
    }
    groups.is_empty() || groups.contains(&Some(false))
}
