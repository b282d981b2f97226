//! What a job does with a tally: read the changed totals, save them elsewhere, and acknowledge them.

use redis::cmd;

use super::commands::{CommandError, Commands};
use crate::decide::TallyKeys;

pub struct Totals<'a> {
    pub commands: &'a Commands,
    pub keys: TallyKeys,
}

impl Totals<'_> {
    pub async fn exists(&self) -> Result<bool, CommandError> {
        Ok(self.commands.run::<u64>(cmd("HLEN").arg(self.keys.totals.as_bytes())).await? > 0)
    }

    /// A total that is missing or unreadable is 0.
    pub async fn get(&self, values: &[String]) -> Result<Vec<u64>, CommandError> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let totals: Vec<Option<Vec<u8>>> =
            self.commands.run(cmd("HMGET").arg(self.keys.totals.as_bytes()).arg(values)).await?;
        Ok(totals
            .into_iter()
            .map(|total| total.and_then(|digits| str::from_utf8(&digits).ok()?.parse().ok()).unwrap_or(0))
            .collect())
    }

    /// In order of their text, which stays put while traffic goes on, so that paging skips nothing.
    pub async fn changed(&self, after: Option<&str>, count: usize) -> Result<Vec<String>, CommandError> {
        let from = after.map_or("-".to_owned(), |value| format!("({value}"));
        self.commands
            .run(cmd("ZRANGEBYLEX").arg(self.keys.changed.as_bytes()).arg(from).arg("+").arg("LIMIT").arg(0).arg(count))
            .await
    }

    /// Returns how many marks it cleared.
    pub async fn acknowledge(&self, saved: &[(&str, u64)]) -> Result<usize, CommandError> {
        self.commands.run(self.script(include_str!("lua/admin/acknowledge.lua")).arg(saved)).await
    }

    /// Sets a total, or deletes it. Returns whether it existed.
    pub async fn set(&self, value: &str, total: Option<u64>) -> Result<bool, CommandError> {
        self.commands.run(self.script(include_str!("lua/admin/set_total.lua")).arg(value).arg(total)).await
    }

    fn script(&self, source: &str) -> redis::Cmd {
        cmd("EVAL").arg(source).arg(2).arg(self.keys.totals.as_bytes()).arg(self.keys.changed.as_bytes()).take()
    }
}
