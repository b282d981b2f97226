//! Checks that a store can keep a set of rules.

use super::{ConfigError, Fault};
use crate::model::{Algorithm, Rules};
use crate::store::StoreKind;

pub fn check_fit(rules: &Rules, store: StoreKind) -> Result<(), ConfigError> {
    let mut faults = Vec::new();
    rules.walk(|_, _, rule| {
        let mut fault = |cause: &str| {
            faults.push(Fault { source: rule.source.clone(), position: rule.position, cause: cause.to_owned() });
        };
        if store == StoreKind::Memcached && rule.limits.iter().any(|limit| limit.algorithm != Algorithm::FixedWindow) {
            fault("Memcached can keep only a `fixed_window`; the other algorithms need Redis");
        }
        if store != StoreKind::Redis && rule.tally.is_some() {
            fault("tallies need Redis");
        }
    });
    if faults.is_empty() { Ok(()) } else { Err(ConfigError { faults }) }
}
