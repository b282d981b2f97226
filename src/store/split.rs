//! Splits a bill into parts that each go to one place, and that each take a server only a moment.

use std::hash::Hash;

use hashbrown::HashMap;
use smallvec::{SmallVec, smallvec};

use crate::decide::{Bill, Key, Part, Readings};

/// Keeps a server's pause for one part near a millisecond.
pub const MAX_WEIGHT: usize = 256;

/// A total takes about as many commands as two fixed windows.
const TALLY_WEIGHT: usize = 2;

pub type Parts = SmallVec<[Part; 1]>;

/// Roughly the work that it makes for a server, in fixed windows.
pub fn weight(bill: &Bill, part: &Part) -> usize {
    let of_charges: usize = part.charges(bill).map(|(_, charge)| charge.terms.weight()).sum();
    of_charges + TALLY_WEIGHT * part.tally_moves.len()
}

/// Keys with the same `place` can be decided together.
pub fn split<'a, P: Eq + Hash>(bill: &'a Bill, place: impl Fn(&'a Key) -> P) -> Parts {
    let whole = Part::whole(bill);
    let of_tallies = bill.tally_moves.iter().map(|tally_move| &tally_move.keys.totals);
    let mut places = bill.charges.iter().map(|charge| &charge.key).chain(of_tallies).map(&place);
    let first = places.next();
    if weight(bill, &whole) <= MAX_WEIGHT && places.all(|other| first.as_ref() == Some(&other)) {
        return smallvec![whole];
    }

    let mut splitter = Splitter { parts: Parts::new(), open: HashMap::new() };
    let mut next_charge = 0;
    for (index, tally_move) in bill.tally_moves.iter().enumerate() {
        let follows = &tally_move.follows;
        for at in next_charge..follows.start {
            let charge = &bill.charges[at];
            splitter.part(place(&charge.key), charge.terms.weight()).charges.push(at as u32);
        }
        // A tally stays with the charges that it follows.
        let followed: usize = bill.charges[follows.clone()].iter().map(|charge| charge.terms.weight()).sum();
        let part = splitter.part(place(&tally_move.keys.totals), followed + TALLY_WEIGHT);
        part.charges.extend(follows.clone().map(|at| at as u32));
        part.tally_moves.push(index as u32);
        next_charge = next_charge.max(follows.end);
    }
    for (at, charge) in bill.charges.iter().enumerate().skip(next_charge) {
        splitter.part(place(&charge.key), charge.terms.weight()).charges.push(at as u32);
    }
    Part::prepare(&mut splitter.parts, bill, &Readings::default());
    splitter.parts
}

struct Splitter<P> {
    parts: Parts,
    /// For each place, the part that is being filled.
    open: HashMap<P, OpenPart>,
}

struct OpenPart {
    index: usize,
    weight: usize,
}

impl<P: Eq + Hash> Splitter<P> {
    /// A part for this place that can take so much more.
    fn part(&mut self, place: P, weight: usize) -> &mut Part {
        let new = || OpenPart { index: self.parts.len(), weight: 0 };
        let open = self.open.entry(place).or_insert_with(new);
        if open.weight > 0 && open.weight + weight > MAX_WEIGHT {
            *open = new();
        }
        open.weight += weight;
        if open.index == self.parts.len() {
            self.parts.push(Part::default());
        }
        &mut self.parts[open.index]
    }
}
