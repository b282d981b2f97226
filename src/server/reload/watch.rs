//! Follows limits files as they change.
//!
//! It polls, because that sees through swapped links and works on every filesystem.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::LiveConfig;
use crate::config::fault::Report;
use crate::config::files::{Files, Listing, Version, read_bytes};
use crate::config::{ConfigError, Fault, Loaded, Source, parse};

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
    in_force: Option<Contents>,
    /// It parses, but has not been accepted. A change to another file may yet let it in.
    candidate: Option<Candidate>,
    faults: Vec<Fault>,
    /// The cause may pass with no change to the file, as when file descriptors run out.
    unreadable: bool,
}

/// It is parsed again when another file changes, since its parsed form would take five times the memory.
struct Contents {
    name: Arc<str>,
    bytes: Vec<u8>,
    domains: BTreeSet<String>,
}

struct Candidate {
    contents: Contents,
    source: Source,
}

impl Candidate {
    fn parse(name: &str, bytes: Vec<u8>) -> Result<Self, ConfigError> {
        let source = parse(name, &bytes)?;
        let mut unread = Report::default();
        let domains = source.documents.iter().filter_map(|document| document.open(&mut unread).domain.as_ref());
        let domains = domains.map(|domain| domain.value.to_string()).collect();
        Ok(Self { contents: Contents { name: source.name.clone(), bytes, domains }, source })
    }
}

/// Which files to read.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Take {
    /// Those that have changed and then settled.
    Settled,
    /// Also those that seem not to have changed.
    Steady,
    All,
}

impl Watcher {
    pub fn new(files: Files, live: Arc<LiveConfig>) -> Self {
        Self { files, live, known: BTreeMap::new() }
    }

    /// The first load, at which any fault is fatal.
    pub fn load(&mut self) -> Result<(), ConfigError> {
        self.take_changes(self.files.list()?, Instant::now(), Take::All);
        let compiled = self.compile(false);
        let mut faults = self.faults();
        faults.extend(compiled.as_ref().err().into_iter().flat_map(|error| error.faults.clone()));
        if !faults.is_empty() {
            return Err(ConfigError { faults });
        }
        self.accept(compiled?);
        Ok(())
    }

    /// Runs until the sender is dropped. A message reads every file again, as soon as it has settled.
    pub fn follow(mut self, reread: &Receiver<()>) {
        loop {
            match reread.recv_timeout(POLL_PERIOD) {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => self.poll(Instant::now(), Take::Settled),
                Ok(()) => self.poll(Instant::now(), Take::Steady),
            }
        }
    }

    fn poll(&mut self, now: Instant, take: Take) {
        match self.files.list() {
            Err(error) => self.live.report(error.faults),
            Ok(listing) => {
                let known_before = self.known.values().filter(|known| known.in_force.is_some()).count();
                if self.take_changes(listing, now, take) {
                    self.reload(known_before);
                }
                self.live.report(self.faults());
            }
        }
    }

    /// Returns whether a file has gone, or has a new candidate.
    fn take_changes(&mut self, listing: Listing, now: Instant, take: Take) -> bool {
        let mut awaits_newcomer = false;
        for (path, &version) in &listing {
            let known = self.known.entry(path.clone()).or_default();
            awaits_newcomer |= known.taken.is_none() && !known.has_settled(Some(version), now, SETTLING_TIME);
        }
        let mut changed = false;
        self.known.retain(|path, known| {
            let Some(&version) = listing.get(path) else {
                // A new file may be this one under another name, and its limits must not lapse in between.
                let wait = if awaits_newcomer { 2 * SETTLING_TIME } else { SETTLING_TIME };
                let gone = known.has_settled(None, now, wait);
                changed |= gone;
                return !gone && known.taken.is_some();
            };
            let settled = known.has_settled(Some(version), now, SETTLING_TIME);
            let again = known.changing.is_none() && (take == Take::Steady || known.unreadable);
            if !(settled || again || take == Take::All) {
                return true;
            }
            let bytes = read_bytes(path);
            // It was written to while it was read, so wait for it to settle again.
            if take != Take::All && Version::of(path) != Some(version) {
                return true;
            }
            known.taken = Some(version);
            known.changing = None;
            known.unreadable = bytes.is_err();
            (known.candidate, known.faults) =
                match bytes.and_then(|bytes| Candidate::parse(&path.to_string_lossy(), bytes)) {
                    Ok(candidate) => (Some(candidate), Vec::new()),
                    Err(error) => (None, error.faults),
                };
            changed |= known.candidate.is_some();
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
                    |fault: &&Fault| known.candidate.as_ref().is_some_and(|new| new.source.name == fault.source);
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

    /// With `blaming`, the files that changed most come last, so that a clash is laid at their door.
    fn compile(&self, blaming: bool) -> Result<Loaded, ConfigError> {
        let mut files: Vec<&Known> = self.known.values().collect();
        if blaming {
            files.sort_by_cached_key(|known| (known.claims_new_domain(), known.candidate.is_some()));
        }
        let parse_again = |known: &&Known| {
            let unchanged = known.in_force.as_ref().filter(|_| known.candidate.is_none());
            unchanged.map(|contents| parse(&contents.name, &contents.bytes)).transpose()
        };
        let unchanged: Vec<Option<Source>> = files.iter().map(parse_again).collect::<Result<_, _>>()?;
        let changed = files.iter().map(|known| known.candidate.as_ref().map(|new| &new.source));
        self.live.compile(changed.zip(&unchanged).filter_map(|(changed, unchanged)| changed.or(unchanged.as_ref())))
    }

    fn accept_if_new(&mut self, loaded: Loaded, in_force_before: usize) {
        let in_force = self.known.values().filter(|known| known.in_force.is_some()).count();
        if in_force < in_force_before || self.known.values().any(|known| known.candidate.is_some()) {
            self.accept(loaded);
        }
    }

    fn accept(&mut self, loaded: Loaded) {
        for known in self.known.values_mut().filter(|known| known.candidate.is_some()) {
            known.in_force = known.candidate.take().map(|new| new.contents);
            known.faults.clear();
        }
        self.live.publish(loaded, &self.files.path.to_string_lossy());
    }

    fn faults(&self) -> Vec<Fault> {
        self.known.values().flat_map(|known| known.faults.clone()).collect()
    }
}

impl Known {
    fn has_settled(&mut self, version: Option<Version>, now: Instant, wait: Duration) -> bool {
        match self.changing {
            _ if version == self.taken => self.changing = None,
            Some((seen, since)) if seen == version => return now - since >= wait,
            _ => self.changing = Some((version, now)),
        }
        false
    }

    fn claims_new_domain(&self) -> bool {
        let had = |domain| self.in_force.as_ref().is_some_and(|contents| contents.domains.contains(domain));
        self.candidate.as_ref().is_some_and(|new| !new.contents.domains.iter().all(had))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::config::files::Namesakes;
    use crate::server::App;

    struct Folder {
        folder: tempfile::TempDir,
        watcher: Watcher,
        app: Arc<App>,
        now: Instant,
    }

    impl Folder {
        fn with(files: &[(&str, &str)]) -> Self {
            let folder = tempfile::tempdir().unwrap();
            let app = App::new(Default::default(), Default::default(), Default::default());
            files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
            let files = Files { path: folder.path().into(), namesakes: Namesakes::Never, ignore_dotfiles: true };
            let mut watcher = Watcher::new(files, app.config.clone());
            watcher.load().unwrap();
            Self { folder, watcher, app, now: Instant::now() }
        }

        fn path(&self, name: &str) -> PathBuf {
            self.folder.path().join(name)
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.path(name), text).unwrap();
        }

        /// The domains in force and the number of faults, so many milliseconds later.
        fn after(&mut self, millis: u64) -> (String, usize) {
            self.watcher.poll(self.now, Take::Settled);
            self.now += Duration::from_millis(millis);
            self.watcher.poll(self.now, Take::Settled);
            let mut domains: Vec<_> = self
                .app
                .config
                .in_force()
                .unwrap()
                .rules
                .domains
                .keys()
                .map(|name| name.escape_ascii().to_string())
                .collect();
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
            assert_eq!((folder.app.metrics.config_loads.get(), folder.app.metrics.config_rejections.get()), (3, 1));
        }
    }

    #[test]
    fn a_newcomer_that_clashes_is_at_fault_until_the_clash_ends() {
        let mut folder = Folder::with(&[("b", "domain: x")]);
        folder.write("a", "domain: x\n---\ndomain: y");
        assert_eq!(folder.after(700), ("x".into(), 1));
        assert!(folder.watcher.live.state().faults[0].source.ends_with("/a"));
        fs::remove_file(folder.path("b")).unwrap();
        assert_eq!(folder.after(700), ("x y".into(), 0));
    }

    #[test]
    fn a_clash_is_not_laid_at_the_door_of_a_file_that_kept_its_domain() {
        let mut folder = Folder::with(&[("a", "domain: a"), ("b", "domain: b")]);
        folder.write("a", "domain: b\n");
        folder.write("b", "domain: b\n");
        assert_eq!(folder.after(700), ("a b".into(), 1));
        assert!(folder.watcher.live.state().faults[0].source.ends_with("/a"));
    }

    #[test]
    fn a_reread_waits_for_a_file_that_is_being_written() {
        let mut folder = Folder::with(&[("a", "domain: a"), ("b", "domain: b")]);
        folder.write("a", "domain: half");
        folder.watcher.poll(folder.now, Take::Steady);
        assert_eq!((folder.after(600), folder.app.metrics.config_loads.get()), (("a b".into(), 0), 2));
        assert_eq!(folder.after(100), ("b half".into(), 0));
    }

    #[test]
    fn limits_do_not_lapse_when_a_file_goes_just_before_its_successor_comes() {
        let mut folder = Folder::with(&[("old", "domain: x")]);
        fs::remove_file(folder.path("old")).unwrap();
        assert_eq!(folder.after(300), ("x".into(), 0));
        folder.write("new", "domain: x\n---\ndomain: y");
        assert_eq!(folder.after(600), ("x".into(), 0));
        assert_eq!(folder.after(100), ("x y".into(), 0));
    }

    #[test]
    fn a_second_link_to_a_file_is_no_second_file() {
        let mut folder = Folder::with(&[("b", "domain: x")]);
        symlink("b", folder.path("a")).unwrap();
        assert_eq!(folder.after(700), ("x".into(), 0));
        folder.write("b", "domain: edited");
        assert_eq!(folder.after(700), ("edited".into(), 0));
    }

    #[test]
    fn odd_entries_do_not_hold_up_the_files() {
        let mut folder = Folder::with(&[("a", "domain: a")]);
        let _socket = UnixListener::bind(folder.path("socket")).unwrap();
        for (link, target) in [("dangling", "nothing"), ("here", "."), ("circle", "circle")] {
            symlink(target, folder.path(link)).unwrap();
        }
        folder.write("a", "domain: edited");
        assert_eq!(folder.after(700), ("edited".into(), 1));
        assert!(folder.watcher.live.state().faults[0].source.ends_with("/circle"));
    }
}
