//! Help, completions, wrong arguments and closed pipes.

use std::io;
use std::process::Command;

use super::run;
use crate::support::process::{free_port, tool};
use crate::support::weir::BINARY;

#[test]
fn each_command_has_examples_and_never_shows_the_token() {
    run("--help", &[], &[]).assert(0, &["Exit codes"]);
    let commands = "check,explain,ask,counter,counter get,counter reset,exception,exception set,exception list,exception remove,top,schema,completions";
    for command in commands.split(',') {
        let ran = run(&format!("{command} --help"), &[], &[("WEIR_ADMIN_TOKEN", "s3cret")]);
        ran.assert(0, &["Example", &format!("weir {command} ")]);
        assert!(!ran.stdout.contains("s3cret"), "{command}");
    }
}

#[test]
fn wrong_arguments_exit_with_2_before_any_call() {
    let nowhere = format!("http://127.0.0.1:{}", free_port());
    for (arguments, cause) in [
        ("check", "<PATH>"),
        ("explain l d user", "expected a descriptor"),
        ("ask d", "<DESCRIPTOR>"),
        ("ask d user=a --override 5", "100/minute"),
        ("counter", "Usage"),
        ("top --admin ftp://127.0.0.1", "--admin takes a URL"),
        ("exception set d user=a", "--block"),
        ("exception set d user=a --block --exempt", "cannot be used with"),
        ("exception set d user=a --block --limit 1/day", "cannot be used with"),
        ("exception set d user=a --limit 1/fortnight", "100/minute"),
        ("exception set d user=a --block --for 1h --until 2999-01-01", "cannot be used with"),
        ("exception set d user=a --block --for 99999years", "too long"),
        ("exception set d user=a --block --until 2999-01-01T09:00", "with its offset"),
    ] {
        run(arguments, &[], &[("WEIR_ADMIN_URL", &nowhere)]).assert(2, &[cause]);
    }
}

#[test]
fn completions_complete() {
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        run(&format!("completions {shell}"), &[], &[]).assert(0, &["exempt"]);
    }
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(weir exception set --bl); COMP_CWORD=3
        _weir weir --bl set; echo "${COMPREPLY[@]}""#;
    assert_eq!(Command::new(tool("bash")).args(["-c", script, BINARY]).output().unwrap().stdout, b"--block\n");
}

#[test]
fn a_closed_pipe_changes_nothing() {
    for (arguments, code) in
        [("schema", 0), ("completions bash", 0), ("check /absent", 1), ("explain /absent d a=b --json", 3)]
    {
        let (_, closed) = io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let mut command = Command::new(BINARY);
        command.args(arguments.split(' ')).env_clear().stdout(closed.try_clone().unwrap()).stderr(closed);
        assert_eq!(command.status().unwrap().code(), Some(code), "{arguments}");
    }
}
