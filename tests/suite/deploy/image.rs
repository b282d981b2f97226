//! What can be checked of the Dockerfile with no Docker engine.

use std::fs;

use regex::Regex;
use walkdir::WalkDir;

use super::{path, read};

#[test]
fn the_image_is_built_with_weirs_rust_and_runs_ratelimit_as_a_numbered_user() {
    let dockerfile = read("Dockerfile");
    assert!(dockerfile.contains(&format!("FROM rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
    let last_stage = dockerfile.rsplit_once("\nFROM ").unwrap().1;
    assert!(Regex::new(r"(?m)^USER [1-9]\d*:").unwrap().is_match(last_stage));
    assert!(last_stage.contains(r#"CMD ["/bin/ratelimit"]"#));
}

#[test]
fn the_build_context_holds_every_file_that_the_source_includes() {
    let ignore = read("../.dockerignore");
    let kept = ignore.lines().filter_map(|line| line.strip_prefix('!'));
    let kept: Vec<_> = kept.map(|name| path("..").join(name).canonicalize().unwrap()).collect();
    let include = Regex::new(r#"include_(?:str|bytes)!\(\s*"([^"]+)""#).unwrap();
    let mut needed =
        Vec::from(["Cargo.toml", "Cargo.lock", "build.rs", "proto", "src"].map(|name| path("..").join(name)));
    for file in WalkDir::new(path("../src")).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file.extension().is_some_and(|ending| ending == "rs") {
            let source = fs::read_to_string(&file).unwrap();
            let built = source.split("#[cfg(test)]\nmod tests").next().unwrap();
            needed.extend(include.captures_iter(built).map(|found| file.with_file_name(&found[1])));
        }
    }
    for file in needed.iter().map(|file| file.canonicalize().unwrap()) {
        assert!(kept.iter().any(|kept| file.starts_with(kept)), "add {} to .dockerignore", file.display());
    }
}
