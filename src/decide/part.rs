//! A share of a bill that one store decides in one step.
//!
//! A call has several parts when it spans hash tags or servers, when it is very large, or when some of its limits
//! fall back to the embedded store. A part charges unless it knows that the call is refused. `undo` mends the rest.

use hashbrown::HashSet;
use smallvec::SmallVec;

use super::{Bill, Charge, Key, Readings, Role, TallyMove};

#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Indices into the bill's charges, in order.
    pub charges: SmallVec<[u32; 4]>,
    /// Indices into the bill's tally moves.
    pub tally_moves: SmallVec<[u32; 2]>,
    /// Whether the call is known to be refused.
    pub vetoed: bool,
    /// The quota groups that cannot refuse the call from here, in order.
    watched_groups: Vec<u16>,
}

impl Part {
    pub fn whole(bill: &Bill) -> Self {
        Self {
            charges: (0..bill.charges.len() as u32).collect(),
            tally_moves: (0..bill.tally_moves.len() as u32).collect(),
            vetoed: bill.vetoed,
            watched_groups: Vec::new(),
        }
    }

    /// Tells parts that have all their charges what is known of the rest of their bill.
    pub fn prepare(parts: &mut [Self], bill: &Bill, known: &Readings) {
        let mut unspent: HashSet<u16> = bill.charges.iter().filter_map(group_of).collect();
        let without_room = bill.charges.iter().zip(&known.charges).filter(|(_, reading)| !reading.room);
        for group in without_room.filter_map(|(charge, _)| group_of(charge)) {
            unspent.remove(&group);
        }
        let vetoed = !bill.is_admitted(known);
        for part in parts {
            part.vetoed = vetoed;
            if !unspent.is_empty() {
                part.watch_groups(bill, &unspent);
            }
        }
    }

    /// While a group that it cannot see may pass, no quota of its own refuses the call.
    fn watch_groups(&mut self, bill: &Bill, unspent: &HashSet<u16>) {
        let mut own: Vec<u16> = self.charges(bill).filter_map(|(_, charge)| group_of(charge)).collect();
        own.sort_unstable();
        own.dedup();
        let sees_all = own.iter().filter(|group| unspent.contains(*group)).count() == unspent.len();
        own.retain(|group| !sees_all || !unspent.contains(group));
        self.watched_groups = own;
    }

    /// One of its keys. They all have the same tag and server.
    pub fn key<'a>(&self, bill: &'a Bill) -> &'a Key {
        match self.charges.first() {
            Some(&index) => &bill.charges[index as usize].key,
            None => &bill.tally_moves[self.tally_moves[0] as usize].keys.totals,
        }
    }

    /// Each with its index in the bill.
    pub fn charges<'a>(&'a self, bill: &'a Bill) -> impl Iterator<Item = (usize, &'a Charge)> + Clone {
        self.charges.iter().map(|&index| (index as usize, &bill.charges[index as usize]))
    }

    pub fn tally_moves<'a>(&'a self, bill: &'a Bill) -> impl Iterator<Item = (usize, &'a TallyMove)> {
        self.tally_moves.iter().map(|&index| (index as usize, &bill.tally_moves[index as usize]))
    }

    /// How a charge bears on this part's verdict.
    pub fn role(&self, charge: &Charge) -> Role {
        match charge.role {
            Role::Quota(group) if self.watched_groups.binary_search(&group).is_ok() => Role::Watched,
            role => role,
        }
    }

    /// Whether anything in it must change even if the call is refused.
    pub fn is_unconditional(&self, bill: &Bill) -> bool {
        self.charges(bill).any(|(_, charge)| charge.is_unconditional())
            || self.tally_moves(bill).any(|(_, tally_move)| tally_move.is_unconditional())
    }
}

fn group_of(charge: &Charge) -> Option<u16> {
    match charge.role {
        Role::Quota(group) => Some(group),
        Role::Enforced | Role::Watched => None,
    }
}
