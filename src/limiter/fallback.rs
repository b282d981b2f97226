//! Applies each rule's `on_store_failure` to the charges that Redis did not answer for.

use super::plan::Plan;
use super::verdict::{Outcome, is_admitted};
use crate::algorithm::Reading;
use crate::clock::Millis;
use crate::rules::OnStoreFailure;
use crate::store::memory::MemoryStore;
use crate::store::{KeyedCharge, StoreError};

/// What `deny` advertises: the store is tried again several times a second.
const DENIED_WAIT: Millis = 1_000;

/// Among the call's rules a refusal wins, then an error.
pub fn settle(
    plan: &Plan<'_>,
    charges: &[KeyedCharge],
    (readings, error): (Vec<Option<Reading>>, StoreError),
    local_store: &MemoryStore,
    now: Millis,
) -> Result<Vec<Outcome>, StoreError> {
    let mut outcomes: Vec<_> = readings.iter().map(|reading| reading.map_or(Outcome::Unknown, Outcome::Read)).collect();
    let (mut local, mut failed) = (Vec::new(), false);
    for planned in &plan.descriptors {
        for index in planned.charges.clone().filter(|&index| readings[index].is_none()) {
            match planned.on_store_failure {
                OnStoreFailure::Error => failed = true,
                OnStoreFailure::Deny if !planned.refund => outcomes[index] = Outcome::Refused(DENIED_WAIT),
                OnStoreFailure::Allow | OnStoreFailure::Deny => {}
                OnStoreFailure::Local => local.push(index),
            }
        }
    }

    if !local.is_empty() {
        let is_quota = |index: &usize| charges[*index].charge.role.is_quota();
        let sees_all_quotas =
            local.iter().filter(|index| is_quota(index)).count() == (0..charges.len()).filter(is_quota).count();
        let own_view: Vec<_> =
            local.iter().map(|&index| charges[index].clone().seeing_quotas(sees_all_quotas)).collect();
        let vetoed = !is_admitted(charges, &outcomes);
        for (&index, reading) in local.iter().zip(local_store.charge(&own_view, now, vetoed)) {
            outcomes[index] = Outcome::Read(reading);
        }
    }
    if failed && is_admitted(charges, &outcomes) { Err(error) } else { Ok(outcomes) }
}
