//! The exceptions in force on this replica. A call finds its own with one hash and no lock.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwap;
use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::Mutex;

use super::{Entry, Exception, Millis, Subject};

/// A change copies one shard, which is a few hundred pointers among 100,000 exceptions.
const SHARDS: usize = 256;

pub struct ExceptionRow {
    pub subject: Subject,
    pub exception: Exception,
    hash: u64,
}

pub struct ExceptionTable {
    shards: Box<[ArcSwap<HashTable<Arc<ExceptionRow>>>]>,
    hasher: DefaultHashBuilder,
    count: AtomicUsize,
    /// Makes changes take turns.
    changing: Mutex<()>,
}

impl Default for ExceptionTable {
    fn default() -> Self {
        Self {
            shards: (0..SHARDS).map(|_| ArcSwap::default()).collect(),
            hasher: DefaultHashBuilder::default(),
            count: AtomicUsize::new(0),
            changing: Mutex::default(),
        }
    }
}

impl ExceptionTable {
    pub fn is_empty(&self) -> bool {
        self.count.load(Ordering::Relaxed) == 0
    }

    pub fn find(&self, domain: &[u8], entries: &[Entry], now: Millis) -> Option<Arc<ExceptionRow>> {
        if self.is_empty() {
            return None;
        }
        let hash = self.hash(domain, entries);
        self.shard(hash)
            .load()
            .find(hash, |row| row.is_for(domain, entries))
            .filter(|row| row.exception.is_live(now))
            .cloned()
    }

    /// Expired ones too.
    pub fn rows(&self) -> Vec<Arc<ExceptionRow>> {
        self.shards.iter().flat_map(|shard| shard.load().iter().cloned().collect::<Vec<_>>()).collect()
    }

    /// Sets or removes each subject's exception.
    pub fn change(&self, changes: Vec<(Subject, Option<Exception>)>) {
        let _turn = self.changing.lock();
        let mut by_shard: Vec<Vec<_>> = (0..SHARDS).map(|_| Vec::new()).collect();
        for (subject, exception) in changes {
            let hash = self.hash(&subject.domain, &subject.entries);
            by_shard[shard_index(hash)].push((hash, subject, exception));
        }
        for (shard, changes) in self.shards.iter().zip(by_shard).filter(|(_, changes)| !changes.is_empty()) {
            let mut rows = HashTable::clone(&shard.load());
            let before = rows.len();
            for (hash, subject, exception) in changes {
                if let Ok(old) = rows.find_entry(hash, |row| row.is_for(&subject.domain, &subject.entries)) {
                    old.remove();
                }
                if let Some(exception) = exception {
                    rows.insert_unique(hash, Arc::new(ExceptionRow { subject, exception, hash }), |row| row.hash);
                }
            }
            self.count.fetch_add(rows.len().wrapping_sub(before), Ordering::Relaxed);
            shard.store(Arc::new(rows));
        }
    }

    fn hash(&self, domain: &[u8], entries: &[Entry]) -> u64 {
        self.hasher.hash_one((domain, entries))
    }

    fn shard(&self, hash: u64) -> &ArcSwap<HashTable<Arc<ExceptionRow>>> {
        &self.shards[shard_index(hash)]
    }
}

/// From the middle bits, since the table itself uses both ends.
fn shard_index(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

impl ExceptionRow {
    fn is_for(&self, domain: &[u8], entries: &[Entry]) -> bool {
        self.subject.domain == domain && self.subject.entries == entries
    }
}
