//! A map of text in Redis that each replica can follow cheaply, by reading only what has changed.
//!
//! It is three keys with one tag: the values, a log of the fields last changed, and the log's position.

use std::collections::HashMap;

use redis::cmd;

use super::commands::{CommandError, Commands};
use crate::decide::KeyPrefix;

/// A replica further behind than this reads everything again.
const LOGGED_CHANGES: u64 = 10_000;
const PAGE: usize = 1_000;

pub struct SharedMap {
    commands: Commands,
    values: Vec<u8>,
    log: Vec<u8>,
    head: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Position {
    /// Random, so that a Redis that has lost its data is noticed even once its count has caught up.
    lineage: Option<String>,
    changes: u64,
}

pub struct Update {
    pub position: Position,
    /// Whether these are all the fields, and not just the changed ones.
    pub is_whole: bool,
    /// A removed field has no value.
    pub fields: Vec<(String, Option<String>)>,
}

impl SharedMap {
    pub fn new(commands: Commands, prefix: &KeyPrefix, name: &str) -> Self {
        let key = |part| prefix.reserved(name.as_bytes(), &[part]).as_bytes().to_vec();
        Self { commands, values: key("values"), log: key("log"), head: key("head") }
    }

    /// Sets or removes a field. With `only_if`, does so only while it has that value.
    pub async fn write(&self, field: &str, value: Option<&str>, only_if: Option<&str>) -> Result<(), CommandError> {
        let mut command = cmd("EVAL");
        command.arg(include_str!("lua/admin/write_shared.lua")).arg(3).arg(&self.values).arg(&self.log).arg(&self.head);
        command
            .arg(field)
            .arg(value.unwrap_or_default())
            .arg(only_if.unwrap_or_default())
            .arg(LOGGED_CHANGES)
            .arg(fastrand::u64(..));
        self.commands.run(&command).await
    }

    pub async fn get(&self, field: &str) -> Result<Option<String>, CommandError> {
        Ok(self.commands.run::<Option<_>>(cmd("HGET").arg(&self.values).arg(field)).await?.map(text))
    }

    pub async fn read_since(&self, known: Option<&Position>) -> Result<Update, CommandError> {
        // The position is read first, so a change made during the rest is read again next time.
        let (lineage, changes): (_, Option<u64>) =
            self.commands.run(cmd("HMGET").arg(&self.head).arg("lineage").arg("changes")).await?;
        let position = Position { lineage, changes: changes.unwrap_or(0) };
        let is_near = |known: &&Position| {
            position.changes.checked_sub(known.changes).is_some_and(|behind| behind < LOGGED_CHANGES / 2)
        };
        let (is_whole, fields) = match known.filter(|known| known.lineage == position.lineage).filter(is_near) {
            Some(known) if *known == position => (false, Vec::new()),
            Some(known) => (false, self.read_changed(known.changes).await?),
            None => (true, self.read_all().await?),
        };
        Ok(Update { position, is_whole, fields })
    }

    async fn read_changed(&self, after: u64) -> Result<Vec<(String, Option<String>)>, CommandError> {
        let changed: Vec<Vec<u8>> =
            self.commands.run(cmd("ZRANGEBYSCORE").arg(&self.log).arg(after + 1).arg("+inf")).await?;
        let mut fields = Vec::new();
        for page in changed.chunks(PAGE) {
            let values: Vec<Option<Vec<u8>>> = self.commands.run(cmd("HMGET").arg(&self.values).arg(page)).await?;
            fields.extend(page.iter().cloned().zip(values).map(|(field, value)| (text(field), value.map(text))));
        }
        Ok(fields)
    }

    async fn read_all(&self) -> Result<Vec<(String, Option<String>)>, CommandError> {
        let (mut fields, mut cursor) = (Vec::new(), 0);
        loop {
            let (next, page): (u64, HashMap<Vec<u8>, Vec<u8>>) =
                self.commands.run(cmd("HSCAN").arg(&self.values).arg(cursor).arg("COUNT").arg(PAGE)).await?;
            fields.extend(page.into_iter().map(|(field, value)| (text(field), Some(text(value)))));
            if next == 0 {
                return Ok(fields);
            }
            cursor = next;
        }
    }
}

/// What is not UTF-8 reads as empty, so that one such value does not keep the others from being read.
fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap_or_default()
}
