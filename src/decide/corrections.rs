//! What a store must be told after it has answered, as a bill of corrections.

use hashbrown::HashMap;

use super::{Bill, Charge, Operation, Readings, TallyMove};
use crate::algorithm::CLOCK_TOLERANCE;
use crate::model::Millis;

/// For a refused call, takes back what its parts charged in the hope that it was admitted.
/// The readings then show the counters without those charges.
pub fn undo(bill: &Bill, readings: &mut Readings, corrections: &mut Bill) {
    let was_hopeful = |index: usize| bill.charges[index].operation == Operation::IfAdmitted;
    for (tally_move, total) in bill.tally_moves.iter().zip(&mut readings.totals) {
        // A hit no longer counts once any of the charges that it follows is undone.
        let is_undone = match tally_move.follows.len() {
            0 => tally_move.operation == Operation::IfAdmitted,
            _ => tally_move.follows.clone().any(was_hopeful),
        };
        if let Some(total) = total.as_mut().filter(|total| total.moved && is_undone) {
            total.moved = false;
            total.units = total.units.saturating_sub(tally_move.cost);
            let operation = Operation::Undo(Default::default());
            corrections.tally_moves.push(TallyMove { operation, follows: 0..0, ..tally_move.clone() });
        }
    }

    // By counter, since a later mention's reading holds the earlier ones' costs too.
    let mut undone: HashMap<&[u8], u64> = HashMap::new();
    for (charge, reading) in bill.charges.iter().zip(&mut readings.charges) {
        let Some(snapshot) = &mut reading.snapshot else { continue };
        if reading.applied && charge.operation == Operation::IfAdmitted {
            let operation = Operation::Undo(charge.terms.receipt(snapshot, reading.now));
            corrections.charges.push(Charge { operation, ..charge.clone() });
            reading.applied = false;
            *undone.entry(charge.key.as_bytes()).or_default() += charge.cost;
        }
        if let Some(&units) = undone.get(charge.key.as_bytes()) {
            charge.terms.deduct(snapshot, units);
        }
    }
}

/// Brings back counters that a clock far ahead has stamped, or they would stay frozen until then.
///
/// The script cannot do this by itself: to a script that runs late, every counter seems to be ahead.
/// So `now` must be read after the readings came.
pub fn rewind(bill: &Bill, readings: &mut Readings, now: impl Fn() -> Millis, corrections: &mut Bill) {
    for (charge, reading) in bill.charges.iter().zip(&mut readings.charges) {
        let Some(snapshot) = &reading.snapshot else { continue };
        let receipt = charge.terms.receipt(snapshot, reading.now);
        if receipt.charged_at > reading.now + CLOCK_TOLERANCE && receipt.charged_at > now() + CLOCK_TOLERANCE {
            corrections.charges.push(Charge { operation: Operation::Rewind(receipt), ..charge.clone() });
            // Waits then count from the stamp, which is about to become the present.
            reading.now = receipt.charged_at;
        }
    }
}
