//! Finds and reads limits files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_saphyr::Location;
use walkdir::WalkDir;

use super::yaml::Source;
use super::{ConfigError, Defaults, Fault, Loaded, compile, parse};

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

impl Files {
    pub fn load(&self, defaults: &Defaults) -> Result<Loaded, ConfigError> {
        let (mut sources, mut faults) = (Vec::new(), Vec::new());
        for path in self.list().map_err(|error| fault(&self.path, &error))? {
            match read(&path) {
                Ok(source) => sources.push(source),
                Err(error) => faults.extend(error.faults),
            }
        }
        match compile(&sources, defaults) {
            Ok(loaded) if faults.is_empty() => return Ok(loaded),
            Ok(_) => {}
            Err(error) => faults.extend(error.faults),
        }
        Err(ConfigError { faults })
    }

    /// In order of name, and each once however many links lead to it.
    fn list(&self) -> io::Result<Vec<PathBuf>> {
        let mut seen = HashSet::new();
        let mut files = Vec::new();
        for root in self.roots()? {
            let walk = WalkDir::new(root).follow_links(true).sort_by(|a, b| a.file_name().cmp(b.file_name()));
            for entry in walk.into_iter().filter_entry(|entry| entry.depth() == 0 || !self.is_hidden(entry.path())) {
                let entry = entry?;
                if !entry.file_type().is_dir()
                    && seen.insert(fs::canonicalize(entry.path()).unwrap_or(entry.path().into()))
                {
                    files.push(entry.path().to_owned());
                }
            }
        }
        Ok(files)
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

fn read(path: &Path) -> Result<Source, ConfigError> {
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
