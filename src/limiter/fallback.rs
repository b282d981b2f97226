//! Applies each rule's `on_store_failure` to the charges that the store did not answer for.

use crate::decide::{Bill, Part, Plan, Reading, Readings};
use crate::model::OnStoreFailure;
use crate::store::memory::MemoryStore;

/// Fills in the missing readings, or gives nothing if the call must fail.
/// Among the call's rules a refusal wins, then an error.
pub fn apply(plan: &Plan<'_>, bill: &Bill, readings: &mut Readings, local_store: &MemoryStore) -> Option<()> {
    let mut local = Part::default();
    let mut fails = false;
    for planned in &plan.descriptors {
        for index in planned.charges.clone() {
            match planned.on_store_failure {
                _ if readings.charges[index].snapshot.is_some() => {}
                OnStoreFailure::Error => fails = true,
                OnStoreFailure::Deny if !planned.refund => readings.charges[index] = Reading::DENIED,
                OnStoreFailure::Allow | OnStoreFailure::Deny => {}
                OnStoreFailure::Local => local.charges.push(index as u32),
            }
        }
    }
    if !local.charges.is_empty() {
        // As the last part it knows the verdict, so it never needs undoing.
        Part::prepare(std::slice::from_mut(&mut local), bill, readings);
        local_store.decide(bill, &local, plan.now, readings);
    }
    (!fails || !bill.is_admitted(readings)).then_some(())
}
