//! A run's keys and input, as `lua/start.lua` and `lua/decide.lua` read them.

use std::hash::BuildHasher;

use hashbrown::{DefaultHashBuilder, HashTable};
use serde::Serialize;

use super::script::{Form, Recipe};
use crate::decide::{Charge, Operation, Role};
use crate::model::Millis;
use crate::store::Job;

/// How far back to look for equal terms. Most runs have only a few kinds.
const RECENT_TERMS: usize = 16;

/// In Lua, the index of the first terms.
const FIRST_TERMS: usize = 3;

#[derive(Clone, Copy, Serialize)]
#[serde(untagged)]
enum Field<'a> {
    Number(u64),
    Text(&'a str),
}

pub struct Input<'a> {
    recipe: Recipe,
    keys: Keys<'a>,
    terms: Vec<u64>,
    /// Each charge whose terms have been written, with its role and their index.
    written: Vec<(&'a Charge, Role, usize)>,
    calls: Vec<Field<'a>>,
}

impl<'a> Input<'a> {
    /// `charges` is about how many the jobs have.
    pub fn new(jobs: impl Iterator<Item = &'a Job> + Clone, charges: usize) -> Self {
        let mut input = Self {
            recipe: recipe(jobs.clone()),
            keys: Keys::with_capacity(charges),
            terms: Vec::with_capacity(16),
            written: Vec::new(),
            calls: Vec::with_capacity(3 * charges),
        };
        jobs.for_each(|job| input.add(job));
        input
    }

    pub fn keys(&self) -> &[&'a [u8]] {
        &self.keys.names
    }

    pub fn recipe(&self, form: Form) -> Recipe {
        // Only a few sizes, so that runs share scripts and a small run does not send a large one.
        let literal_keys = (form == Form::Literal).then(|| self.keys().len().next_power_of_two().max(16));
        Recipe { literal_keys, ..self.recipe }
    }

    pub fn encode(&self, form: Form, now: Millis) -> Vec<u8> {
        let head = [now, (FIRST_TERMS + self.terms.len()) as u64];
        let numbers = head.iter().chain(&self.terms).copied().map(Field::Number);
        encode(form, head.len() + self.terms.len() + self.calls.len(), numbers.chain(self.calls.iter().copied()))
    }

    fn add(&mut self, job: &'a Job) {
        let number = |number: usize| Field::Number(number as u64);
        let Job { part, .. } = job;
        if self.recipe.vetoes {
            self.calls.push(Field::Number(part.vetoed.into()));
        }
        self.calls.push(number(part.charges.len()));
        for (_, charge) in part.charges(job.bill()) {
            let fields = [self.keys.number(charge.key.as_bytes()), self.terms_index(charge, part.role(charge))];
            self.calls.extend(fields.map(number));
        }
        if !self.recipe.tallies {
            return;
        }
        self.calls.push(number(part.tally_moves.len()));
        for (_, tally_move) in part.tally_moves(job.bill()) {
            let skipped = part.charges.partition_point(|&index| (index as usize) < tally_move.follows.start);
            let fields = [
                number(self.keys.number(tally_move.keys.totals.as_bytes())),
                number(self.keys.number(tally_move.keys.changed.as_bytes())),
                Field::Text(&tally_move.value),
                Field::Number(tally_move.max_values),
                Field::Number(operation_code(tally_move.operation)),
                Field::Number(tally_move.cost),
                number(skipped),
                number(tally_move.follows.len()),
            ];
            self.calls.extend(fields);
        }
    }

    fn terms_index(&mut self, charge: &'a Charge, role: Role) -> usize {
        let is_alike = |other: &Charge| {
            other.terms == charge.terms
                && other.operation == charge.operation
                && other.cost == charge.cost
                && other.demand == charge.demand
        };
        let mut recent = self.written.iter().rev().take(RECENT_TERMS);
        if let Some(&(.., index)) = recent.find(|&&(other, other_role, _)| other_role == role && is_alike(other)) {
            return index;
        }
        let index = FIRST_TERMS + self.terms.len();
        self.written.push((charge, role, index));
        self.terms.extend([charge.terms.number() as u64, operation_code(charge.operation)]);
        self.terms.extend(match charge.operation {
            Operation::Undo(receipt) | Operation::Rewind(receipt) => {
                [receipt.charged_at, charge.cost, receipt.charged_total]
            }
            _ => [role_code(role), charge.cost, charge.terms.room_needed(charge.cost)],
        });
        charge.terms.write_terms(charge.demand, &mut |term| self.terms.push(term));
        index
    }
}

fn recipe<'a>(jobs: impl Iterator<Item = &'a Job>) -> Recipe {
    let mut recipe = Recipe::default();
    for job in jobs {
        recipe.corrects = job.is_correction();
        recipe.vetoes |= job.part.vetoed;
        recipe.tallies |= !job.part.tally_moves.is_empty();
        for (_, charge) in job.part.charges(job.bill()) {
            recipe.algorithms |= 1 << charge.terms.number();
            recipe.quotas |= matches!(charge.role, Role::Quota(_));
            recipe.repeats |= charge.repeated;
            recipe.refunds |= charge.operation == Operation::Refund;
        }
    }
    let Recipe { corrects, algorithms, tallies, .. } = recipe;
    if corrects { Recipe { corrects, algorithms, tallies, ..Recipe::default() } } else { recipe }
}

fn operation_code(operation: Operation) -> u64 {
    match operation {
        Operation::IfAdmitted => 0,
        Operation::Always => 1,
        Operation::Refund => 2,
        Operation::Undo(_) => 3,
        Operation::Rewind(_) => 4,
    }
}

fn role_code(role: Role) -> u64 {
    match role {
        Role::Watched => 0,
        Role::Enforced => 1,
        Role::Quota(group) => 2 + u64::from(group),
    }
}

/// A list in MessagePack, which Redis reads fastest, or in JSON where the function for that may not be named.
fn encode<'a>(form: Form, count: usize, fields: impl Iterator<Item = Field<'a>>) -> Vec<u8> {
    if form == Form::Literal {
        return serde_json::to_vec(&fields.collect::<Vec<_>>()).expect("numbers and text always serialize");
    }
    let mut bytes = rmp::encode::ByteBuf::with_capacity(64 + 2 * count);
    // Writing to memory cannot fail.
    let _ = rmp::encode::write_array_len(&mut bytes, count as u32);
    for field in fields {
        let _ = match field {
            Field::Number(number) => rmp::encode::write_uint(&mut bytes, number).map(drop),
            Field::Text(text) => rmp::encode::write_str(&mut bytes, text),
        };
    }
    bytes.into_vec()
}

/// A run's `KEYS`, each once.
struct Keys<'a> {
    names: Vec<&'a [u8]>,
    places: HashTable<usize>,
    hasher: DefaultHashBuilder,
}

impl<'a> Keys<'a> {
    fn with_capacity(count: usize) -> Self {
        Self {
            names: Vec::with_capacity(count),
            places: HashTable::with_capacity(count),
            hasher: DefaultHashBuilder::default(),
        }
    }

    /// From 1, as in Lua.
    fn number(&mut self, name: &'a [u8]) -> usize {
        let Self { names, places, hasher } = self;
        let entry = places.entry(hasher.hash_one(name), |&at| names[at] == name, |&at| hasher.hash_one(names[at]));
        let place = *entry.or_insert(names.len()).get();
        if place == names.len() {
            names.push(name);
        }
        place + 1
    }
}
