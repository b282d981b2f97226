//! Finds and reads limits files.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::located::Location;
use super::yaml::Source;
use super::{ConfigError, Fault, parse};

/// Room for a million rules.
const MAX_FILE_BYTES: u64 = 128 << 20;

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
        let file = match fs::metadata(path) {
            // A link to nothing, as there is while Kubernetes removes a ConfigMap's key.
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            // A link that cannot be followed stands for itself, and reading it gives the fault.
            followed => followed.or_else(|_| fs::symlink_metadata(path)).ok()?,
        };
        Some(Self { inode: (file.dev(), file.ino()), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) })
    }
}

pub type Listing = BTreeMap<PathBuf, Version>;

impl Files {
    /// Each file once, however many links lead to it.
    pub fn list(&self) -> Result<Listing, ConfigError> {
        let (mut listing, mut seen) = (Listing::new(), HashSet::new());
        for root in self.roots().map_err(|error| fault(&self.path, &error))? {
            let is_required = root == self.path;
            let walk = WalkDir::new(root).follow_links(true).sort_by(|a, b| a.file_name().cmp(b.file_name()));
            for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !self.is_hidden(entry.path())) {
                let path = match &entry {
                    Ok(entry) if entry.file_type().is_dir() => continue,
                    // Opening a pipe that nobody writes to would never return.
                    Ok(entry) if entry.depth() > 0 && !entry.file_type().is_file() => continue,
                    Ok(entry) => entry.path(),
                    Err(error) => {
                        let (path, Some(cause)) = (error.path().unwrap_or(&self.path), error.io_error()) else {
                            // A link back to a folder above, whose files are listed already.
                            continue;
                        };
                        if (error.depth() == 0 && is_required) || path.is_dir() {
                            return Err(fault(path, cause).into());
                        }
                        if self.is_hidden(path) {
                            continue;
                        }
                        path
                    }
                };
                let version = Version::of(path).filter(|version| seen.insert(version.inode));
                listing.extend(version.map(|version| (path.to_owned(), version)));
            }
        }
        Ok(listing)
    }

    fn roots(&self) -> io::Result<Vec<PathBuf>> {
        let exists = self.path.try_exists()?;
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
    parse(&path.to_string_lossy(), &read_bytes(path)?)
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let too_large = || io::Error::other("a limits file may be at most 128 MiB");
    let contents = File::open(path).and_then(|file| {
        if file.metadata()?.len() > MAX_FILE_BYTES {
            return Err(too_large());
        }
        // A pipe has no length.
        let mut bytes = Vec::new();
        let length = file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        if length as u64 > MAX_FILE_BYTES { Err(too_large()) } else { Ok(bytes) }
    });
    contents.map_err(|error| fault(path, &error).into())
}

fn fault(path: &Path, cause: &dyn ToString) -> Fault {
    Fault::new(&path.to_string_lossy().into(), Location::UNKNOWN, cause.to_string())
}
