//! The command line.

mod choices;
mod commands;
mod serve;
mod settings;

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::ExitCode;

use clap::{Args, Command, CommandFactory, FromArgMatches, Parser, Subcommand};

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
    let result = if Path::new(&program).file_name().is_some_and(|name| name == "ratelimit") {
        run_as_ratelimit()
    } else {
        match parse(command(), env::args_os()) {
            Cli { action: Action::Serve(settings) } => serve::run(*settings, Persona::Weir, &[]),
            Cli { action: Action::Other(command) } => return command.run(),
        }
    };
    result.map_or_else(
        |failure| {
            eprintln!("error: {failure}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn command() -> Command {
    tidy_flags(Cli::command())
}

/// envoyproxy/ratelimit reads no arguments, so deployments pass it all sorts. Weir's own flags still count.
fn run_as_ratelimit() -> Result<(), Failure> {
    let command = Settings::augment_args(Command::new("ratelimit").version(env!("CARGO_PKG_VERSION")));
    let mut command = tidy_flags(command);
    command.build();
    let mut arguments = env::args_os();
    let (mut kept, mut stray) = (Vec::from_iter(arguments.next()), Vec::new());
    while let Some(argument) = arguments.next() {
        let text = argument.to_string_lossy().into_owned();
        let (name, value) = text.split_once('=').map_or((&*text, None), |(name, value)| (name, Some(value)));
        match command
            .get_arguments()
            .find(|flag| flag.get_long().is_some() && flag.get_long() == name.strip_prefix("--"))
        {
            Some(flag) => {
                kept.push(argument);
                if value.is_none() && flag.get_num_args().is_some_and(|count| count.min_values() > 0) {
                    kept.extend(arguments.next());
                }
            }
            None => stray.push(name.to_owned()),
        }
    }
    serve::run(parse(command, kept), Persona::Ratelimit, &stray)
}

fn parse<T: FromArgMatches>(command: Command, arguments: impl IntoIterator<Item = std::ffi::OsString>) -> T {
    T::from_arg_matches(&command.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

/// An empty variable counts as unset, as charts often leave them. `--help` shows no variable's value.
fn tidy_flags(command: Command) -> Command {
    command.mut_subcommands(tidy_flags).mut_args(allow_bare).mut_args(|flag| {
        match flag.get_env().and_then(env::var_os) {
            Some(value) if value.is_empty() => flag.env(None),
            _ => flag.hide_env_values(true),
        }
    })
}
