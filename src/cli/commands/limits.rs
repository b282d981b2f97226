//! Loads limits files as `weir serve` does, but goes on past a faulty one.

use std::collections::HashSet;
use std::path::Path;

use crate::config::files::{self, Files, Namesakes};
use crate::config::{Fault, Loaded, compile};
use crate::model::Defaults;

pub struct Limits {
    pub files: usize,
    pub faults: Vec<Fault>,
    /// From the files that have no fault.
    pub loaded: Option<Loaded>,
}

pub fn load(path: &Path, defaults: &Defaults) -> Limits {
    let listing = match (Files { path: path.into(), namesakes: Namesakes::Never, ignore_dotfiles: true }).list() {
        Ok(listing) => listing,
        Err(error) => return Limits { files: 0, faults: error.faults, loaded: None },
    };
    let (mut sources, mut faults) = (Vec::new(), Vec::new());
    if listing.is_empty() {
        faults.push(Fault {
            source: path.to_string_lossy().into(),
            position: None,
            cause: "it holds no limits files".into(),
        });
    }
    for file in listing.keys() {
        match files::read(file) {
            Ok(source) => sources.push(source),
            Err(error) => faults.extend(error.faults),
        }
    }
    let loaded = compile(&sources, defaults).or_else(|error| {
        let faulty: HashSet<_> = error.faults.iter().map(|fault| fault.source.clone()).collect();
        faults.extend(error.faults);
        compile(sources.iter().filter(|source| !faulty.contains(&source.name)), defaults)
    });
    Limits { files: listing.len(), faults, loaded: loaded.ok() }
}
