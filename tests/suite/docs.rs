//! Holds the docs to the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use weir::Rules;

use crate::support::weir::BINARY;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn captures(pattern: &str, text: &str) -> BTreeSet<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn every_limits_file_in_the_docs_loads() {
    let pages =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let text: String = pages
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain(["README.md".into()])
        .map(read)
        .collect();
    let examples = captures(r"(?s)```yaml\n(domain:.*?)```", &text);
    assert!(examples.len() >= 6);
    for example in examples {
        Rules::from_yaml(&example).unwrap_or_else(|error| panic!("{error}\n{example}"));
    }
}

#[test]
fn the_settings_page_lists_every_variable() {
    let help =
        String::from_utf8(Command::new(BINARY).env_clear().args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    assert_eq!(captures(r"\[env:\s+(\w+)\]", &help), captures(r"(?m)^\| `([A-Z_]+)` \|", &read("docs/settings.md")));
}
