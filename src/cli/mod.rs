//! The command line.

mod choices;
mod commands;
mod secrets;
mod serve;
mod settings;

use std::env;
use std::error::Error;
use std::ffi::OsString;
use std::path::Path;
use std::process::{self, ExitCode};

use clap::{Args, Command, CommandFactory, FromArgMatches, Parser, Subcommand};

use self::secrets::{HIDDEN, allow_hyphen, hide_credentials, hide_unknown_argument, is_flag_name};
use self::settings::{Persona, Settings, allow_bare};

type Failure = Box<dyn Error>;

/// An exact, fast rate-limit service for Envoy and Istio.
#[derive(Parser)]
#[command(name = "weir", version, after_help = commands::EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Serve Envoy's RateLimitService over gRPC, and the same decisions at /json
    Serve(Box<Settings>),
    #[command(flatten)]
    Other(Box<commands::Command>),
}

/// Runs the `weir` binary.
pub fn main() -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    if Path::new(&program).file_name().is_some_and(|name| name == "ratelimit") {
        return run_as_ratelimit();
    }
    let is_serving = env::args_os().nth(1).is_some_and(|action| action == "serve");
    match parse(command(), env::args_os(), is_serving) {
        Cli { action: Action::Serve(settings) } => serve::run(*settings, Persona::Weir, &[]),
        Cli { action: Action::Other(command) } => command.run(),
    }
}

fn command() -> Command {
    tidy_flags(Cli::command())
}

/// envoyproxy/ratelimit reads no arguments, so deployments pass it all sorts. Weir's own flags still count.
fn run_as_ratelimit() -> ExitCode {
    let command = Settings::augment_args(Command::new("ratelimit").version(env!("CARGO_PKG_VERSION")));
    let mut command = tidy_flags(command);
    command.build();
    let mut arguments = env::args_os();
    let (mut kept, mut stray) = (Vec::from_iter(arguments.next()), Vec::new());
    let mut may_be_a_value = false;
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        let (name, value) = text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        match command
            .get_arguments()
            .find(|flag| flag.get_long().is_some() && flag.get_long() == name.strip_prefix("--"))
        {
            Some(flag) => {
                may_be_a_value = false;
                kept.push(argument);
                if value.is_none() && flag.get_num_args().is_some_and(|count| count.min_values() > 0) {
                    kept.extend(arguments.next());
                }
            }
            None => {
                stray.push(if is_flag_name(name) && !may_be_a_value { name } else { HIDDEN }.to_owned());
                may_be_a_value = name.starts_with('-') && value.is_none();
            }
        }
    }
    serve::run(parse(command, kept, true), Persona::Ratelimit, &stray)
}

/// A server's errors end up in a log, so they show less than those that somebody reads at a terminal.
fn parse<T: FromArgMatches>(command: Command, arguments: impl IntoIterator<Item = OsString>, is_serving: bool) -> T {
    let parsed = command.try_get_matches_from(arguments).and_then(|matches| T::from_arg_matches(&matches));
    parsed.unwrap_or_else(|mut error| {
        if is_serving {
            hide_unknown_argument(&mut error);
        }
        let message = error.to_string();
        let without_credentials = hide_credentials(&message);
        if !error.use_stderr() || without_credentials == message {
            error.exit();
        }
        eprint!("{without_credentials}");
        process::exit(error.exit_code())
    })
}

/// An empty variable counts as unset, as charts often leave them. `--help` shows no variable's value.
fn tidy_flags(command: Command) -> Command {
    command.mut_subcommands(tidy_flags).mut_args(allow_bare).mut_args(allow_hyphen).mut_args(|flag| {
        match flag.get_env().and_then(env::var_os) {
            Some(value) if value.is_empty() => flag.env(None),
            _ => flag.hide_env_values(true),
        }
    })
}
