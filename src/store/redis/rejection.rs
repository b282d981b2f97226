//! Sorts Redis's error replies by what may be done about them.

use redis::RedisError;

use super::options::Address;

/// All but `Other` prove that nothing was written.
#[derive(Debug)]
pub enum Rejection {
    NoScript,
    /// A cloud proxy dislikes the script's text.
    Inspected,
    ReadOnly,
    LoggedOut,
    Moved(u16, Address),
    Ask(Address),
    TryAgain,
    ClusterDown,
    /// It is busy with another's script, loading its data, or full.
    NotNow,
    UnknownCommand,
    Other,
}

impl Rejection {
    pub fn of(error: &RedisError, sender: &Address) -> Self {
        let detail = error.detail().unwrap_or_default();
        match (error.code().unwrap_or_default(), redirection(detail, sender)) {
            ("NOSCRIPT", _) => Self::NoScript,
            // The second comes from a replica that has not reached its master and serves no stale data.
            ("READONLY" | "MASTERDOWN", _) => Self::ReadOnly,
            ("NOAUTH", _) => Self::LoggedOut,
            ("MOVED", Some((slot, address))) => Self::Moved(slot, address),
            ("ASK", Some((_, address))) => Self::Ask(address),
            ("TRYAGAIN", _) => Self::TryAgain,
            ("CLUSTERDOWN", _) => Self::ClusterDown,
            ("BUSY" | "LOADING" | "OOM", _) => Self::NotNow,
            ("ERR", _) if detail.starts_with("unknown command") => Self::UnknownCommand,
            // Redis 6.2 wraps the errors of commands in a script.
            ("ERR", _) if detail.contains("-READONLY ") => Self::ReadOnly,
            ("ERR", _) if detail.contains("-OOM ") => Self::NotNow,
            ("ERR", _) if detail.contains("bad lua script") || detail.contains("unpack") => Self::Inspected,
            _ => Self::Other,
        }
    }
}

/// Reads `3999 host:port`.
fn redirection(detail: &str, sender: &Address) -> Option<(u16, Address)> {
    let (slot, node) = detail.split_once(' ')?;
    let (host, port) = node.rsplit_once(':')?;
    Some((slot.parse().ok()?, sender.peer(host, port.parse().ok()?)))
}
