//! How many connections the limit on file descriptors leaves room for.

use rlimit::{Resource, increase_nofile_limit};
use tracing::info;

/// For the store's connections, limits files, certificates, name lookups and the runtimes.
const MIN_RESERVE: usize = 128;

/// Raises the soft limit as far as it goes. Returns `wanted`, or less if that would starve the store of descriptors.
pub fn room_for_connections(wanted: usize) -> usize {
    let limit = increase_nofile_limit(u64::MAX).or_else(|_| Resource::NOFILE.get_soft());
    let limit = limit.ok().and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let reserve = (limit / 4).max(MIN_RESERVE).min(limit / 2);
    let room = limit - reserve;
    if room < wanted {
        info!("taking at most {room} connections, as the limit on open files is {limit}");
    }
    room.min(wanted)
}
