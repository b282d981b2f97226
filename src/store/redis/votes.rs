//! Counts what the sentinels say, to find the master that most of them name.

use super::options::Address;

#[derive(Clone, Debug)]
pub struct Master {
    pub address: Address,
    /// Rises with each failover, but starts again when an operator names the master by hand.
    pub epoch: u64,
}

/// One sentinel's answer.
#[derive(Clone, Debug)]
pub struct Vote {
    pub master: Master,
    /// Whether that sentinel can reach it.
    pub is_up: bool,
}

#[derive(Clone, Default)]
struct Voter {
    /// Kept when the sentinel stops answering.
    last_vote: Option<Vote>,
    is_absent: bool,
    /// The master that it named before it named its present one.
    left: Option<Address>,
}

impl Voter {
    fn vote(&self) -> Option<&Vote> {
        self.last_vote.as_ref().filter(|_| !self.is_absent)
    }

    fn is_awaited(&self) -> bool {
        self.last_vote.is_none() && !self.is_absent
    }

    fn last_named(&self, address: &Address) -> bool {
        self.last_vote.as_ref().is_some_and(|vote| vote.master.address == *address)
    }
}

/// The better claim is the greater. Each field only breaks a tie in those before it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    votes: usize,
    is_up: bool,
    epoch: u64,
}

pub struct Votes(Vec<Voter>);

impl Votes {
    pub fn among(sentinels: usize) -> Self {
        Self(vec![Voter::default(); sentinels])
    }

    /// No vote means that the sentinel failed to answer.
    pub fn record(&mut self, sentinel: usize, vote: Option<Vote>) {
        let voter = &mut self.0[sentinel];
        voter.is_absent = vote.is_none();
        let Some(vote) = vote else { return };
        if !voter.last_named(&vote.master.address) {
            voter.left = voter.last_vote.take().map(|earlier| earlier.master.address);
        }
        voter.last_vote = Some(vote);
    }

    /// The master with the best claim so far. Among equals, the one that the earliest sentinel in the list names.
    pub fn leader(&self) -> Option<Master> {
        let named = self.0.iter().filter_map(Voter::vote).map(|vote| &vote.master.address);
        let address = named.rev().max_by_key(|address| self.claim(address))?;
        Some(Master { address: address.clone(), epoch: self.claim(address).epoch })
    }

    /// The leader, once the sentinels that are yet to answer cannot change it.
    pub fn winner(&self) -> Option<Master> {
        let leader = self.leader()?;
        let awaited = self.0.iter().filter(|voter| voter.is_awaited()).count();
        let named = self.0.iter().filter_map(Voter::vote).map(|vote| &vote.master.address);
        let rivals = named.filter(|address| **address != leader.address);
        let best_rival = rivals.map(|address| self.claim(address).votes).max().unwrap_or(0);
        (awaited == 0 || self.claim(&leader.address).votes > best_rival + awaited).then_some(leader)
    }

    /// The winner, if there is a reason to leave `current` for it.
    /// That its backers have fallen silent is none, or a stale sentinel would win by outliving the others.
    pub fn successor(&self, current: &Master) -> Option<Master> {
        let winner = self.winner()?;
        let claim = self.claim(&winner.address);
        if claim <= self.claim(&current.address) {
            return None;
        }
        let backers = self.0.iter().filter(|voter| voter.last_named(&current.address)).count();
        let has_moved =
            |voter: &Voter| voter.last_named(&winner.address) && voter.left.as_ref() == Some(&current.address);
        (claim.votes > backers || winner.epoch > current.epoch || self.0.iter().any(has_moved)).then_some(winner)
    }

    fn claim(&self, address: &Address) -> Claim {
        let votes = || self.0.iter().filter_map(Voter::vote).filter(|vote| vote.master.address == *address);
        Claim {
            votes: votes().count(),
            is_up: votes().any(|vote| vote.is_up),
            epoch: votes().map(|vote| vote.master.epoch).max().unwrap_or(0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn master(port: u16, epoch: u64) -> Master {
        Master { address: Address::Tcp("redis".into(), port), epoch }
    }

    fn up(port: u16, epoch: u64) -> Option<Vote> {
        Some(Vote { master: master(port, epoch), is_up: true })
    }

    fn votes(answers: &[Option<Vote>]) -> Votes {
        let mut votes = Votes::among(answers.len());
        answers.iter().enumerate().for_each(|(sentinel, vote)| votes.record(sentinel, vote.clone()));
        votes
    }

    #[test]
    fn a_tie_goes_to_a_master_that_is_up_and_then_to_the_later_epoch() {
        let down = Some(Vote { master: master(1, 9), is_up: false });
        for first in [down, up(1, 3)] {
            assert_eq!(votes(&[first, up(2, 4), None]).winner().unwrap().address, master(2, 4).address);
        }
    }

    #[test]
    fn an_even_tie_keeps_the_master_in_use() {
        let mut votes = votes(&[up(2, 0), up(2, 0)]);
        votes.record(0, up(1, 0));
        assert!(votes.successor(&master(2, 0)).is_none());
    }

    #[test]
    fn most_of_those_that_answer_are_enough() {
        assert!(votes(&[up(1, 5), up(2, 0), up(2, 0), None, None]).successor(&master(1, 5)).is_some());
    }
}
