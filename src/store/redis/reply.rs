//! Reads what `lua/decide.lua` returns: a list of whole numbers in MessagePack.

use crate::decide::{Bill, Charge, Operation, Part, Reading, Readings, Total};
use crate::model::{MAX_UNITS, Millis};

const ROOM: u64 = 1;
const APPLIED: u64 = 2;
const OVERFLOWED: u64 = 4;
const LEFT_OVER: u64 = 8;

/// The script's reply is not what its run asked for.
#[derive(Debug)]
pub struct Malformed;

pub struct Reply<'a> {
    rest: &'a [u8],
    /// The time that the script decided by.
    now: Millis,
    /// Gathers what is left of refunds that were too large for one run.
    left_over: &'a mut Vec<Charge>,
}

impl<'a> Reply<'a> {
    pub fn new(mut bytes: &'a [u8], now: Millis, left_over: &'a mut Vec<Charge>) -> Result<Self, Malformed> {
        rmp::decode::read_array_len(&mut bytes).map_err(|_| Malformed)?;
        Ok(Self { rest: bytes, now, left_over })
    }

    /// Bounded, so that no sum of them overflows.
    pub fn number(&mut self) -> Result<u64, Malformed> {
        rmp::decode::read_int(&mut self.rest).ok().filter(|&number| number <= MAX_UNITS).ok_or(Malformed)
    }

    pub fn read_part(&mut self, bill: &Bill, part: &Part, readings: &mut Readings) -> Result<(), Malformed> {
        for (index, charge) in part.charges(bill) {
            let flags = self.number()?;
            let snapshot = charge.terms.read_snapshot(charge.demand, &mut || self.number().ok()).ok_or(Malformed)?;
            readings.charges[index] = Reading {
                room: flags & ROOM != 0,
                applied: flags & APPLIED != 0,
                now: self.now,
                snapshot: Some(snapshot),
            };
            if flags & LEFT_OVER != 0 {
                let cost = self.number()?;
                if charge.operation != Operation::Refund || cost > charge.cost {
                    return Err(Malformed);
                }
                self.left_over.push(Charge { cost, repeated: false, ..charge.clone() });
            }
        }
        for (index, _) in part.tally_moves(bill) {
            let flags = self.number()?;
            let units = self.number()?;
            readings.totals[index] =
                Some(Total { units, moved: flags & APPLIED != 0, overflowed: flags & OVERFLOWED != 0 });
        }
        Ok(())
    }
}
