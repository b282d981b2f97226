//! Changes exceptions, and with Redis follows the changes that other replicas make.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use tokio::time::{MissedTickBehavior, interval};
use tracing::warn;

use crate::model::subject::{escape, write_entries};
use crate::model::{Clock, Exception, ExceptionTable, Subject};
use crate::store::redis::{CommandError, Position, SharedMap, Update};
use crate::throttle::Throttle;

const POLL_PERIOD: Duration = Duration::from_millis(500);
/// Expired exceptions stop applying at once. This many polls pass between clearing them away.
const POLLS_PER_CLEARING: u32 = 20;
const CLEARED_AT_ONCE: usize = 500;

pub struct Keeper {
    table: Arc<ExceptionTable>,
    clock: Clock,
    stored: Option<SharedMap>,
    /// Its lock also makes changes take turns.
    progress: Mutex<Progress>,
}

/// How far the table has followed the stored set.
#[derive(Default)]
struct Progress {
    position: Option<Position>,
    /// The fields changed here since. They are read back, because Redis may lose them before the next poll.
    written: HashSet<String>,
}

impl Keeper {
    pub fn new(table: Arc<ExceptionTable>, clock: Clock, stored: Option<SharedMap>) -> Self {
        Self { table, clock, stored, progress: Mutex::default() }
    }

    /// Whether exceptions survive a restart and reach other replicas.
    pub fn is_shared(&self) -> bool {
        self.stored.is_some()
    }

    /// Sets or removes a subject's exception. It is in force here when this returns.
    pub async fn change(&self, subject: Subject, exception: Option<Exception>) -> Result<(), CommandError> {
        let mut progress = self.progress.lock().await;
        if let Some(stored) = &self.stored {
            let field = field(&subject);
            stored.write(&field, exception.as_ref().map(to_json).as_deref(), None).await?;
            progress.written.insert(field);
        }
        self.table.change(vec![(subject, exception)]);
        Ok(())
    }

    /// Never ends. While Redis is down, the exceptions already here stay in force.
    pub async fn follow(&self) {
        let log = Throttle::default();
        let mut polls = interval(POLL_PERIOD);
        polls.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for poll in (0..POLLS_PER_CLEARING).cycle() {
            polls.tick().await;
            let result = match self.catch_up().await {
                Ok(()) if poll == 0 => self.clear_expired().await,
                result => result,
            };
            // An outage is already reported by those whose calls it fails.
            if let Err(CommandError::Refused(cause)) = result
                && log.allows()
            {
                warn!("cannot follow the exceptions in Redis: {cause}");
            }
        }
    }

    pub async fn catch_up(&self) -> Result<(), CommandError> {
        let Some(stored) = &self.stored else { return Ok(()) };
        let mut progress = self.progress.lock().await;
        let Update { position, is_whole, fields } =
            stored.read_since(progress.position.as_ref(), &progress.written).await?;
        if progress.position.is_none() {
            // In one step, so that the start cannot stop waiting once Redis has answered.
            self.table.change(changes(&self.table, is_whole, fields));
        } else if is_whole || !fields.is_empty() {
            // Parsing 100,000 takes a while, and by now this thread also accepts connections.
            let table = self.table.clone();
            let changes = spawn_blocking(move || changes(&table, is_whole, fields)).await;
            self.table.change(changes.map_err(|error| CommandError::Unavailable(error.to_string()))?);
        }
        *progress = Progress { position: Some(position), written: HashSet::new() };
        Ok(())
    }

    async fn clear_expired(&self) -> Result<(), CommandError> {
        let _turn = self.progress.lock().await;
        // Well past their expiry, in case this replica's clock is ahead.
        let now = self.clock.now().saturating_sub(60_000);
        for row in self.table.rows().iter().filter(|row| !row.exception.is_live(now)).take(CLEARED_AT_ONCE) {
            let Some(stored) = &self.stored else {
                self.table.change(vec![(row.subject.clone(), None)]);
                continue;
            };
            // Another replica may renew it at any moment, so only the very text that has expired is removed.
            let field = field(&row.subject);
            let text = stored.get(&field).await?;
            if text.as_deref().and_then(|text| read(&field, text)).is_some_and(|(_, exception)| !exception.is_live(now))
            {
                stored.write(&field, None, text.as_deref()).await?;
            }
        }
        Ok(())
    }
}

/// What makes the table agree with these stored fields.
fn changes(
    table: &ExceptionTable,
    is_whole: bool,
    fields: Vec<(String, Option<String>)>,
) -> Vec<(Subject, Option<Exception>)> {
    let mut changes = Vec::new();
    if is_whole {
        let kept: HashSet<&str> = fields.iter().map(|(field, _)| field.as_str()).collect();
        let gone = table.rows().into_iter().filter(|row| !kept.contains(field(&row.subject).as_str()));
        changes.extend(gone.map(|row| (row.subject.clone(), None)));
        if !changes.is_empty() {
            warn!("Redis no longer holds {} exceptions that were in force", changes.len());
        }
    }
    let mut unreadable = 0;
    for (name, value) in fields {
        match value.as_deref().and_then(|text| read(&name, text)) {
            Some((subject, exception)) => changes.push((subject, Some(exception))),
            None => {
                unreadable += usize::from(value.is_some());
                let subject = name.split_once('\n').and_then(|(domain, entries)| Subject::parse(domain, entries).ok());
                changes.extend(subject.filter(|subject| field(subject) == name).map(|subject| (subject, None)));
            }
        }
    }
    if unreadable > 0 {
        warn!("ignoring {unreadable} exceptions in Redis that cannot be read");
    }
    changes
}

fn field(subject: &Subject) -> String {
    format!("{}\n{}", escape(&subject.domain, ""), write_entries(&subject.entries))
}

fn to_json(exception: &Exception) -> String {
    serde_json::to_string(exception).expect("text and numbers always serialize")
}

/// Nothing, unless the field is its subject's own. Under another spelling it could never be removed.
fn read(field: &str, text: &str) -> Option<(Subject, Exception)> {
    let mut exception: Exception = serde_json::from_str(text).ok()?;
    let subject = exception.normalize().ok()?;
    (field.split_once('\n') == Some((&exception.domain, &exception.descriptor))).then_some((subject, exception))
}
