//! The subcommands other than `serve`, through the real binary.

mod check;
mod envoy;
mod explain;
mod remote;
mod schema;
mod usage;

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::support::weir::{BINARY, Weir};

#[derive(Debug)]
pub struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    /// It exited with this code, and printed each of these texts.
    #[track_caller]
    fn assert(&self, code: i32, texts: &[&str]) {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert!(self.code == code && texts.iter().all(|text| printed.contains(text)), "exit {}:\n{printed}", self.code);
    }
}

/// In a folder with these files, and with only these variables. Spaces separate the arguments.
fn run(arguments: &str, files: &[(&str, &str)], env: &[(&str, &str)]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let mut command = Command::new(BINARY);
    let output = command.args(arguments.split(' ')).current_dir(&folder).env_clear().envs(env.iter().copied());
    let output = output.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

pub fn remote(weir: &Weir, arguments: &str) -> Ran {
    run(arguments, &[], &[("WEIR_ADMIN_URL", &format!("http://127.0.0.1:{}", weir.admin_port))])
}

pub fn stdout_json(ran: &Ran) -> Value {
    serde_json::from_str(&ran.stdout).unwrap_or_else(|error| panic!("{error}: {ran:?}"))
}

/// `weir check --json` has exactly these warnings in this order, each given by its `file:line` and some of its text.
#[track_caller]
fn assert_warnings(ran: &Ran, expected: &[(&str, &str)]) {
    let checked = stdout_json(ran);
    assert_eq!(checked["faults"], serde_json::json!([]));
    let describe = |found: &Value| {
        (
            format!("{}:{}", found["file"].as_str().unwrap(), found["line"]),
            found["message"].as_str().unwrap().to_owned(),
        )
    };
    let found: Vec<_> = checked["warnings"].as_array().unwrap().iter().map(describe).collect();
    let agree = found.iter().zip(expected).all(|(found, (place, text))| found.0 == *place && found.1.contains(text));
    assert!(agree && found.len() == expected.len(), "{found:#?}");
}
