//! Decides a part of a call on counters that nobody else is touching. `store/redis/lua/decide.lua` mirrors it.

use smallvec::{SmallVec, smallvec};

use super::{Bill, Charge, Operation, Part, Reading, admits};
use crate::algorithm::Counter;
use crate::model::{MAX_UNITS, Millis};

/// `counter_of` holds, for each of the part's charges, an index into `counters`.
/// `report` gets each reading, with the index of its charge in the bill.
pub fn apply(
    bill: &Bill,
    part: &Part,
    counter_of: &[usize],
    counters: &mut [Counter],
    now: Millis,
    mut report: impl FnMut(usize, Reading),
) {
    // The level that each counter would have if the charges so far were applied.
    let mut running: SmallVec<[Option<u64>; 8]> = smallvec![None; counters.len()];
    let mut rooms: SmallVec<[bool; 16]> = SmallVec::new();
    for ((_, charge), &counter) in part.charges(bill).zip(counter_of) {
        let measure = charge.terms.measure(&counters[counter], now);
        let level = running[counter].unwrap_or(measure.level);
        let is_refund = charge.operation == Operation::Refund;
        let room = is_refund || level + charge.terms.room_needed(charge.cost) <= measure.capacity;
        if is_refund {
            running[counter] = Some(level.saturating_sub(charge.cost));
        } else if room || charge.operation == Operation::Always {
            running[counter] = Some((level + charge.cost).min(MAX_UNITS));
        }
        rooms.push(room);
    }

    let roles = part.charges(bill).map(|(_, charge)| part.role(charge));
    let admitted = !part.vetoed && admits(roles.zip(rooms.iter().copied()));
    for (((index, charge), &counter), room) in part.charges(bill).zip(counter_of).zip(rooms) {
        let counter = &mut counters[counter];
        let applied = charge.cost > 0 && change(counter, charge, admitted && room, now);
        let snapshot = Some(charge.terms.snapshot(counter, now, charge.demand));
        report(index, Reading { room, applied, now, snapshot });
    }
}

/// Returns whether the counter changed.
fn change(counter: &mut Counter, charge: &Charge, passes: bool, now: Millis) -> bool {
    let terms = &charge.terms;
    match charge.operation {
        Operation::IfAdmitted if passes => terms.charge(counter, now, charge.cost),
        Operation::Always => terms.charge(counter, now, charge.cost),
        Operation::Refund if terms.measure(counter, now).level > 0 => terms.refund(counter, now, charge.cost),
        _ => return false,
    }
    true
}
