//! Decides one call on counters that nobody else is touching.

use smallvec::{SmallVec, smallvec};

use super::{Charge, Counter, Operation, Reading, add_units, admits};
use crate::clock::Millis;

/// Each charge names its counter by index. `vetoed` says that the call is already refused elsewhere.
pub fn decide<'a>(
    charges: impl Iterator<Item = (usize, &'a Charge)> + Clone,
    counters: &mut [Counter],
    now: Millis,
    vetoed: bool,
) -> Vec<Reading> {
    // The level each counter would have if the charges so far were applied.
    let mut running: SmallVec<[Option<u64>; 8]> = smallvec![None; counters.len()];
    let find_room = |(index, charge): (usize, &Charge)| {
        let (stored, capacity) = counters[index].measure(&charge.terms, now);
        let level = running[index].unwrap_or(stored);
        let room = charge.operation == Operation::Refund || level + charge.terms.room_needed(charge.cost) <= capacity;
        running[index] = Some(match charge.operation {
            Operation::Refund => level.saturating_sub(charge.cost),
            Operation::IfAdmitted if !room => level,
            _ => add_units(level, charge.cost),
        });
        room
    };
    let rooms: SmallVec<[bool; 16]> = charges.clone().map(find_room).collect();
    let admitted = !vetoed && admits(charges.clone().map(|(_, charge)| charge.role).zip(rooms.iter().copied()));

    let apply = |((index, charge), room): ((usize, &Charge), bool)| {
        let counter = &mut counters[index];
        let applied = charge.cost > 0
            && match charge.operation {
                Operation::IfAdmitted => admitted && room,
                Operation::Always => true,
                Operation::Refund => counter.measure(&charge.terms, now).0 > 0,
            };
        match charge.operation {
            _ if !applied => {}
            Operation::Refund => counter.refund(&charge.terms, now, charge.cost),
            _ => counter.charge(&charge.terms, now, charge.cost),
        }
        Reading { room, applied, now, state: counter.snapshot(charge, now), tally: None }
    };
    charges.zip(rooms).map(apply).collect()
}
