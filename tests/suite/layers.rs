//! Holds the source to its layers.

use std::fs;
use std::path::Path;

use regex::Regex;
use walkdir::WalkDir;

/// Each may import only from those before it.
const FOLDERS: [&str; 11] =
    ["model", "algorithm", "decide", "store", "config", "limiter", "check", "telemetry", "operate", "server", "cli"];

/// The first folders are pure.
const PURE_FOLDERS: usize = 3;
const IMPURE_CRATES: [&str; 8] = ["tokio", "clap", "prometheus", "prost", "prost_types", "tonic", "tracing", "redis"];

/// Loose files that know nothing of limits. They import only one another, and the pure folders do not use them.
const PLUMBING: [&str; 4] = ["instruments", "net", "throttle", "tls"];

/// The top-level modules that a file names. `depth` is how many `super`s lead from it to the crate's root.
fn imports(source: &str, depth: usize) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let root = format!(r"(?:\bcrate::|[^:\w](?:super::){{{depth}}})(\{{[^;]*|\w+)");
    let first_segments = Regex::new(r"(?:^\{?|,)\s*(\w+)").unwrap();
    let code = code.join("\n");
    // Inside a test module, `super` is the file itself.
    let code = code.replace("    use super::", "    use self::");
    let paths: Vec<_> = Regex::new(&root).unwrap().captures_iter(&code).map(|found| found[1].to_owned()).collect();
    paths.iter().flat_map(|path| first_segments.captures_iter(path).map(|found| found[1].to_owned())).collect()
}

/// What is wrong with one file, whose path is from `src/`.
fn faults(path: &Path, source: &str) -> Vec<String> {
    let top = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let rank = FOLDERS.iter().position(|folder| *folder == top);
    if rank.is_none() && !PLUMBING.contains(&top) {
        return vec![format!("{top} is in no layer")];
    }
    let is_pure = rank.is_some_and(|rank| rank < PURE_FOLDERS);
    let is_allowed = |name: &str| {
        rank.is_some_and(|rank| FOLDERS[..=rank].contains(&name)) || (PLUMBING.contains(&name) && !is_pure)
    };
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let mut wrong: Vec<_> = imports(source, depth).into_iter().filter(|name| !is_allowed(name)).collect();
    let names_crate = |name: &&str| Regex::new(&format!(r"[^:\w]{name}::")).unwrap().is_match(source);
    wrong.extend(IMPURE_CRATES.into_iter().filter(|name| is_pure && names_crate(name)).map(str::to_owned));
    wrong.iter().map(|name| format!("{} uses {name}", path.display())).collect()
}

#[test]
fn no_folder_imports_from_a_later_one() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    let mut files = 0;
    for entry in WalkDir::new(&root) {
        let path = entry.unwrap().into_path();
        let relative = path.strip_prefix(&root).unwrap();
        if path.extension().is_some_and(|ending| ending == "rs")
            && !["lib.rs", "main.rs"].map(Path::new).contains(&relative)
        {
            found.extend(faults(relative, &fs::read_to_string(&path).unwrap()));
            files += 1;
        }
    }
    assert!(files > 100 && found.is_empty(), "{found:#?}");
}

#[test]
fn every_way_of_importing_from_a_later_folder_is_noticed() {
    for (path, source, fault) in [
        ("store/mod.rs", "use crate::limiter::Limiter;", "store/mod.rs uses limiter"),
        ("store/a.rs", "use crate::{model::A, server::B};", "store/a.rs uses server"),
        ("store/a.rs", "fn f() { crate::cli::main() }", "store/a.rs uses cli"),
        ("store/a.rs", "\nuse super::super::config::Fault;", "store/a.rs uses config"),
        ("store/mod.rs", "\nuse super::operate;", "store/mod.rs uses operate"),
        ("decide/a.rs", "use crate::Limiter;", "decide/a.rs uses Limiter"),
        ("decide/a.rs", "use crate::instruments::Counter;", "decide/a.rs uses instruments"),
        ("model/a.rs", "use tokio::time::Instant;", "model/a.rs uses tokio"),
        ("net.rs", "use crate::model::Clock;", "net.rs uses model"),
        ("extras/mod.rs", "", "extras is in no layer"),
    ] {
        assert_eq!(faults(Path::new(path), source), [fault]);
    }
}
