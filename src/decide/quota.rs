//! Sorts a call's quota descriptors into groups.
//!
//! A group is spent when any member is over a limit, and quotas refuse a call when every group is spent.

use hashbrown::HashMap;

use crate::model::Entry;

/// Envoy AI Gateway's entries for where a request can go. Quotas that agree on both are one group.
pub const BACKEND_KEYS: [&str; 2] = ["backend_name", "model_name_override"];

#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    Backend { name: Option<&'a [u8]>, model: Option<&'a [u8]> },
    Entries(&'a [Entry]),
}

#[derive(Default)]
pub struct QuotaGroups<'a> {
    numbers: HashMap<Identity<'a>, u16>,
    /// By number, whether the group has a limit that can spend it.
    can_be_spent: Vec<bool>,
}

impl<'a> QuotaGroups<'a> {
    /// Returns the number of the descriptor's group.
    pub fn join(&mut self, entries: &'a [Entry]) -> u16 {
        let value_of = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value[..]);
        let identity = match BACKEND_KEYS.map(value_of) {
            [None, None] => Identity::Entries(entries),
            [name, model] => Identity::Backend { name, model },
        };
        *self.numbers.entry(identity).or_insert_with(|| {
            self.can_be_spent.push(false);
            self.can_be_spent.len() as u16 - 1
        })
    }

    pub fn add_limit(&mut self, group: u16) {
        self.can_be_spent[usize::from(group)] = true;
    }

    /// Whether some group is sure to pass, so that no quota can refuse the call.
    pub fn one_passes(&self) -> bool {
        self.can_be_spent.contains(&false)
    }
}
