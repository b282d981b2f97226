//! Follows limits files as they change.
//!
//! It polls, because that sees through swapped links and works on every filesystem.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::files::{Files, Listing, Version, read};
use super::live::LiveConfig;
use super::yaml::Source;
use super::{ConfigError, Fault, Loaded, compile};

const POLL_PERIOD: Duration = Duration::from_millis(100);

/// A half-written file is often a valid one with fewer limits, so a change waits this long for the next.
const SETTLING_TIME: Duration = Duration::from_millis(700);

pub struct Watcher {
    files: Files,
    live: Arc<LiveConfig>,
    known: BTreeMap<PathBuf, Known>,
}

#[derive(Default)]
struct Known {
    /// The version that was last read.
    taken: Option<Version>,
    /// A different one, or the file's absence, and since when.
    changing: Option<(Option<Version>, Instant)>,
    in_force: Option<Source>,
    /// It parses, but has not been accepted. A change to another file may yet let it in.
    candidate: Option<Source>,
    faults: Vec<Fault>,
}

impl Watcher {
    pub fn new(files: Files, live: Arc<LiveConfig>) -> Self {
        Self { files, live, known: BTreeMap::new() }
    }

    /// The first load, at which any fault is fatal.
    pub fn load(&mut self) -> Result<(), ConfigError> {
        self.take_changes(self.files.list()?, Instant::now(), true);
        let compiled = self.compile(false);
        let mut faults = self.faults();
        faults.extend(compiled.as_ref().err().into_iter().flat_map(|error| error.faults.clone()));
        if !faults.is_empty() {
            return Err(ConfigError { faults });
        }
        self.accept(compiled?);
        Ok(())
    }

    /// Runs until the sender is dropped. A message reads every file again at once.
    pub fn follow(mut self, reread: &Receiver<()>) {
        loop {
            match reread.recv_timeout(POLL_PERIOD) {
                Err(RecvTimeoutError::Disconnected) => return,
                asked => self.poll(Instant::now(), asked.is_ok()),
            }
        }
    }

    fn poll(&mut self, now: Instant, forced: bool) {
        match self.files.list() {
            Err(error) => self.live.report(error.faults),
            Ok(listing) => {
                let known_before = self.known.values().filter(|known| known.in_force.is_some()).count();
                if self.take_changes(listing, now, forced) {
                    self.reload(known_before);
                }
                self.live.report(self.faults());
            }
        }
    }

    /// Reads the files that have changed and then settled. Returns whether there were any.
    fn take_changes(&mut self, listing: Listing, now: Instant, forced: bool) -> bool {
        for path in listing.keys() {
            self.known.entry(path.clone()).or_default();
        }
        let mut changed = false;
        self.known.retain(|path, known| {
            let version = listing.get(path).copied();
            if !known.has_settled(version, now) && !forced {
                return version.is_some() || known.taken.is_some();
            }
            let parsed = version.map(|_| read(path));
            // It was written to while it was read, so wait for it to settle again.
            if !forced && Version::of(path) != version {
                return true;
            }
            changed = true;
            (known.taken, known.changing) = (version, None);
            (known.candidate, known.faults) = match parsed {
                None => return false,
                Some(Ok(source)) => (Some(source), Vec::new()),
                Some(Err(error)) => (None, error.faults),
            };
            true
        });
        changed
    }

    /// Sets aside the candidates that are at fault until the rest compile.
    fn reload(&mut self, in_force_before: usize) {
        let mut rejected = Vec::new();
        while let Err(error) = self.compile(false).map(|loaded| self.accept_if_new(loaded, in_force_before)) {
            let faults = self.compile(true).err().unwrap_or(error).faults;
            let count = rejected.len();
            for (path, known) in &mut self.known {
                let is_own =
                    |fault: &&Fault| known.candidate.as_ref().is_some_and(|source| source.name == fault.source);
                let own: Vec<Fault> = faults.iter().filter(is_own).cloned().collect();
                if !own.is_empty() {
                    known.faults = own;
                    rejected.push((path.clone(), known.candidate.take()));
                }
            }
            if rejected.len() == count {
                break;
            }
        }
        for (path, candidate) in rejected {
            self.known.entry(path).and_modify(|known| known.candidate = candidate);
        }
    }

    /// With `blaming`, candidates come last, so that a clash with a file in force is laid at their door.
    fn compile(&self, blaming: bool) -> Result<Loaded, ConfigError> {
        let mut files: Vec<&Known> = self.known.values().collect();
        files.sort_by_key(|known| blaming && known.candidate.is_some());
        compile(
            files.iter().filter_map(|known| known.candidate.as_ref().or(known.in_force.as_ref())),
            &self.live.defaults,
        )
    }

    fn accept_if_new(&mut self, loaded: Loaded, in_force_before: usize) {
        let in_force = self.known.values().filter(|known| known.in_force.is_some()).count();
        if in_force < in_force_before || self.known.values().any(|known| known.candidate.is_some()) {
            self.accept(loaded);
        }
    }

    fn accept(&mut self, loaded: Loaded) {
        self.live.publish(loaded, &self.files.path.to_string_lossy());
        for known in self.known.values_mut().filter(|known| known.candidate.is_some()) {
            (known.in_force, known.faults) = (known.candidate.take(), Vec::new());
        }
    }

    fn faults(&self) -> Vec<Fault> {
        self.known.values().flat_map(|known| known.faults.clone()).collect()
    }
}

impl Known {
    fn has_settled(&mut self, version: Option<Version>, now: Instant) -> bool {
        match self.changing {
            _ if version == self.taken => self.changing = None,
            Some((seen, since)) if seen == version => return now - since >= SETTLING_TIME,
            _ => self.changing = Some((version, now)),
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::config::Defaults;
    use crate::config::files::Namesakes;
    use crate::limiter::{Limiter, Options};

    struct Folder {
        folder: tempfile::TempDir,
        watcher: Watcher,
        limiter: Limiter,
        now: Instant,
    }

    impl Folder {
        fn with(files: &[(&str, &str)]) -> Self {
            let (folder, limiter) = (tempfile::tempdir().unwrap(), Limiter::new(Options::default()));
            files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            let files = Files { path: folder.path().into(), namesakes: Namesakes::Never, ignore_dotfiles: true };
            let mut watcher = Watcher::new(files, Arc::new(LiveConfig::new(limiter.fork(), Defaults::default())));
            watcher.load().unwrap();
            Self { folder, watcher, limiter, now: Instant::now() }
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.folder.path().join(name), text).unwrap();
        }

        /// The domains in force and the number of faults, so many milliseconds later.
        fn after(&mut self, millis: u64) -> (String, usize) {
            self.watcher.poll(self.now, false);
            self.now += Duration::from_millis(millis);
            self.watcher.poll(self.now, false);
            let mut domains: Vec<_> =
                self.limiter.rules().unwrap().domains.keys().map(|name| name.escape_ascii().to_string()).collect();
            domains.sort();
            (domains.join(" "), self.watcher.live.state().faults.len())
        }
    }

    #[test]
    fn a_change_waits_until_its_own_file_has_stopped_changing() {
        let mut folder = Folder::with(&[("a", "domain: a"), ("b", "domain: b")]);
        folder.write("b", "domain: b2");
        folder.write("a", "domain: half");
        assert_eq!(folder.after(600), ("a b".into(), 0));
        folder.write("a", "domain: half_and_the_rest");
        assert_eq!(folder.after(600), ("a b2".into(), 0));
        assert_eq!(folder.after(100), ("b2 half_and_the_rest".into(), 0));
    }

    #[test]
    fn a_bad_file_keeps_its_last_good_version_while_others_apply() {
        for broken in ["", "domain: [", "domain: x\nunknown: 1"] {
            let mut folder = Folder::with(&[("a", "domain: a"), ("b", "domain: b")]);
            folder.write("a", broken);
            folder.write("b", "domain: b2");
            assert_eq!(folder.after(700), ("a b2".into(), 1), "{broken}");
            folder.write("a", "domain: mended");
            assert_eq!(folder.after(700), ("b2 mended".into(), 0));
            assert_eq!((folder.watcher.live.state().loads, folder.watcher.live.state().rejections), (3, 1));
        }
    }

    #[test]
    fn a_newcomer_that_clashes_is_at_fault_until_the_clash_ends() {
        let mut folder = Folder::with(&[("b", "domain: x")]);
        folder.write("a", "domain: x\n---\ndomain: y");
        assert_eq!(folder.after(700), ("x".into(), 1));
        assert!(folder.watcher.live.state().faults[0].source.ends_with("/a"));
        fs::remove_file(folder.folder.path().join("b")).unwrap();
        assert_eq!(folder.after(700), ("x y".into(), 0));
    }
}
