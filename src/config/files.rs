//! Finds and reads limits files.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_saphyr::Location;
use walkdir::WalkDir;

use super::yaml::Source;
use super::{ConfigError, Fault, parse};

/// Room for about half a million rules.
const MAX_FILE_BYTES: u64 = 64 << 20;

#[derive(Clone, Debug)]
pub struct Files {
    /// A file, or a folder whose files are all read.
    pub path: PathBuf,
    /// Whether `path.*` beside it is read too, as envoyproxy/ratelimit reads `config.yaml` beside `config/`.
    pub namesakes: Namesakes,
    pub ignore_dotfiles: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Namesakes {
    Never,
    IfMissing,
    Always,
}

/// Changes whenever the file's contents may have, also when a link comes to lead elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    inode: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Version {
    pub fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        Some(Self { inode: (file.dev(), file.ino()), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

pub type Listing = BTreeMap<PathBuf, Version>;

impl Files {
    /// Each file once, however many links lead to it.
    pub fn list(&self) -> Result<Listing, ConfigError> {
        let (mut listing, mut seen) = (Listing::new(), HashSet::new());
        for root in self.roots().map_err(|error| fault(&self.path, &error))? {
            let walk = WalkDir::new(root).follow_links(true).sort_by(|a, b| a.file_name().cmp(b.file_name()));
            for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !self.is_hidden(entry.path())) {
                match entry {
                    Ok(entry) if entry.file_type().is_dir() => {}
                    Ok(entry) => {
                        let version = Version::of(entry.path()).filter(|version| seen.insert(version.inode));
                        listing.extend(version.map(|version| (entry.path().to_owned(), version)));
                    }
                    // A link to nothing, as there is while Kubernetes removes a ConfigMap's key.
                    Err(error)
                        if error.depth() > 0
                            && error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => {}
                    Err(error) => {
                        return Err(fault(
                            error.path().unwrap_or(&self.path),
                            error.io_error().map_or(&error, |cause| cause),
                        )
                        .into());
                    }
                }
            }
        }
        Ok(listing)
    }

    fn roots(&self) -> io::Result<Vec<PathBuf>> {
        let exists = self.path.exists();
        if self.namesakes == Namesakes::Never || (self.namesakes == Namesakes::IfMissing && exists) {
            return Ok(vec![self.path.clone()]);
        }
        let stem = format!("{}.", self.path.file_name().unwrap_or_default().display());
        let mut roots = Vec::from_iter(exists.then(|| self.path.clone()));
        for entry in fs::read_dir(self.path.parent().unwrap_or(Path::new(".")))? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with(&stem) {
                roots.push(entry.path());
            }
        }
        roots.sort();
        Ok(roots)
    }

    /// Kubernetes keeps a ConfigMap's versions in `..data` and `..2026_01_01`, and links to the current files.
    fn is_hidden(&self, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        name.starts_with(if self.ignore_dotfiles { b"." } else { b".." })
    }
}

pub fn read(path: &Path) -> Result<Source, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| fault(path, &error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(fault(path, &"a limits file may be at most 64 MiB").into());
    }
    parse(&path.to_string_lossy(), &bytes)
}

fn fault(path: &Path, cause: &dyn ToString) -> Fault {
    Fault::new(&path.to_string_lossy().into(), Location::UNKNOWN, cause.to_string())
}
