//! How long anything waits for a store.

use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);

/// As good as none, and far from where sums of times overflow.
pub const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 86_400);

/// A timeout runs in this many slices, each timed from the end of the last. A pause of Weir's own,
/// however long, then uses up only one of them, and is not blamed on the store.
pub const SLICES: u32 = 5;

/// Which limit a wait ran into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expired {
    Deadline,
    Timeout,
}

/// Waits for the store's timeout, or until the caller's deadline if that comes first.
pub async fn within<T>(
    timeout: Duration,
    deadline: Option<Instant>,
    work: impl Future<Output = T>,
) -> Result<T, Expired> {
    let mut work = pin!(work);
    for _ in 0..SLICES {
        let slice_end = Instant::now() + timeout / SLICES;
        let last_moment = deadline.filter(|&deadline| deadline <= slice_end);
        match timeout_at(last_moment.unwrap_or(slice_end), &mut work).await {
            Ok(result) => return Ok(result),
            Err(_) if last_moment.is_some() => return Err(Expired::Deadline),
            Err(_) => {}
        }
    }
    Err(Expired::Timeout)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::{advance, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_earlier_of_the_deadline_and_the_timeout_applies() {
        for (deadline, expired, waited) in [(20, Expired::Deadline, 20), (900, Expired::Timeout, 250)] {
            let start = Instant::now();
            let deadline = Some(start + Duration::from_millis(deadline));
            assert_eq!(within(DEFAULT_TIMEOUT, deadline, pending::<()>()).await, Err(expired));
            assert_eq!(start.elapsed().as_millis(), waited);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_not_blamed_on_the_store() {
        let answer_after_the_pause = async {
            advance(Duration::from_secs(9)).await;
            sleep(Duration::from_millis(100)).await;
        };
        assert_eq!(within(DEFAULT_TIMEOUT, None, answer_after_the_pause).await, Ok(()));
    }
}
