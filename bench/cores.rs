//! Gives one server a core of its own, so that it is the limit and not the machine.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use crate::Outcome;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Processes inherit this thread's cores. Dropping it gives the thread all of them again.
pub struct Cores {
    all: CpuSet,
    first: usize,
}

impl Cores {
    pub fn new() -> Outcome<Self> {
        let all = sched_getaffinity(THIS_THREAD)?;
        let first = (0..CpuSet::count()).find(|&core| all.is_set(core) == Ok(true)).ok_or("no core")?;
        Ok(Self { all, first })
    }

    pub fn use_first(&self) -> Outcome<()> {
        let mut first = CpuSet::new();
        first.set(self.first)?;
        Ok(sched_setaffinity(THIS_THREAD, &first)?)
    }

    pub fn use_others(&self) -> Outcome<()> {
        let mut others = self.all;
        others.unset(self.first)?;
        Ok(sched_setaffinity(THIS_THREAD, &others)?)
    }
}

impl Drop for Cores {
    fn drop(&mut self) {
        let _ = sched_setaffinity(THIS_THREAD, &self.all);
    }
}
