//! A map of text in Redis that each replica can follow cheaply, by reading only what has changed.
//!
//! It is three keys with one tag: the values, a log of the fields last changed, and the log's head.
//!
//! After a restart or a failover Redis may lack the last changes, and give their numbers to new ones. So a reader
//! leaves a random mark in the head for the latest change that it has seen. Whatever loses the change loses the mark.

use std::collections::{HashMap, HashSet};

use redis::cmd;

use super::commands::{CommandError, Commands};
use crate::decide::KeyPrefix;

const LOGGED_CHANGES: u64 = 10_000;
/// A replica this far behind reads everything again. Marks take turns in as many places, so older ones are gone.
const FAR_BEHIND: u64 = LOGGED_CHANGES / 2;
const PAGE: usize = 1_000;

pub struct SharedMap {
    commands: Commands,
    values: Vec<u8>,
    log: Vec<u8>,
    head: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Position {
    /// Every change up to this one has been read.
    changes: u64,
    /// The head after the reading, which may have met later changes too.
    seen: Head,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Head {
    /// Random, and new whenever Redis is found to have lost changes.
    lineage: Option<String>,
    changes: u64,
    /// The mark of the latest change, unless Redis could not store one.
    mark: Option<String>,
}

struct Look {
    head: Head,
    /// Whether Redis still has all that it had at the look before.
    is_intact: bool,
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

    /// What has changed since `known`, and the fields in `doubted` whether they have changed or not.
    pub async fn read_since(
        &self,
        known: Option<&Position>,
        doubted: &HashSet<String>,
    ) -> Result<Update, CommandError> {
        match self.try_read_since(known, doubted).await? {
            (update, true) => Ok(update),
            // Only once more, so that connections that keep breaking cannot keep the map from being read.
            (_, false) => Ok(self.try_read_since(known, doubted).await?.0),
        }
    }

    /// Also says whether all of it came from one server that lost nothing meanwhile.
    async fn try_read_since(
        &self,
        known: Option<&Position>,
        doubted: &HashSet<String>,
    ) -> Result<(Update, bool), CommandError> {
        // The head is read first, so a change made during the rest is read again next time.
        let before = self.look(known.map_or(&Head::default(), |known| &known.seen)).await?;
        let connects = self.commands.connects();
        let changes = before.head.changes;
        let near = known.filter(|known| before.is_intact && changes < known.changes + FAR_BEHIND);
        let fields = match near {
            Some(known) if known.changes == changes && doubted.is_empty() => {
                let position = Position { changes, seen: before.head };
                return Ok((Update { position, is_whole: false, fields: Vec::new() }, true));
            }
            Some(known) => self.read_changed(known.changes, doubted).await?,
            None => self.read_all().await?,
        };
        let after = self.look(&before.head).await?;
        // One server's cursor skips fields on another.
        let is_sound = after.is_intact && self.commands.connects() == connects;
        // After a loss the earlier head is kept, so that the next reading finds the loss too.
        let seen = if after.is_intact { after.head } else { before.head };
        Ok((Update { position: Position { changes, seen }, is_whole: near.is_none(), fields }, is_sound))
    }

    /// One plain read while nothing changes.
    async fn look(&self, seen: &Head) -> Result<Look, CommandError> {
        let place = format!("mark:{}", seen.changes % FAR_BEHIND);
        let (lineage, changes, mark): (_, Option<u64>, _) =
            self.commands.run(cmd("HMGET").arg(&self.head).arg("lineage").arg("changes").arg(place)).await?;
        let head = Head { lineage, changes: changes.unwrap_or(0), mark };
        if head == *seen || head.changes == 0 {
            return Ok(Look { is_intact: head == *seen, head });
        }
        let mut command = cmd("EVAL");
        command.arg(include_str!("lua/admin/mark_shared.lua")).arg(1).arg(&self.head);
        command
            .arg(seen.lineage.as_deref().unwrap_or_default())
            .arg(seen.changes)
            .arg(seen.mark.as_deref().unwrap_or_default())
            .arg(FAR_BEHIND)
            .arg(fastrand::u64(..));
        let (lineage, changes, mark, is_lost): (_, _, _, bool) = self.commands.run(&command).await?;
        let is_intact = !is_lost && lineage == seen.lineage && changes >= seen.changes;
        Ok(Look { head: Head { lineage, changes, mark }, is_intact })
    }

    async fn read_changed(
        &self,
        after: u64,
        doubted: &HashSet<String>,
    ) -> Result<Vec<(String, Option<String>)>, CommandError> {
        let mut changed: HashSet<Vec<u8>> =
            self.commands.run(cmd("ZRANGEBYSCORE").arg(&self.log).arg(after + 1).arg("+inf")).await?;
        changed.extend(doubted.iter().map(|field| field.clone().into_bytes()));
        let changed = Vec::from_iter(changed);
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
