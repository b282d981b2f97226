//! The subcommands other than `serve`. Each makes a [`Printout`].

mod ask;
mod check;
mod client;
mod completions;
mod counter;
mod exception;
mod explain;
mod limits;
mod printout;
mod schema;
mod snippet;
mod subject;
mod tally;
mod top;

use std::process::ExitCode;

use clap::{Args, Subcommand};

use self::printout::{Failure, Printout, finish};

pub const EXIT_CODES: &str = "\
Exit codes:
  0  Fine
  1  The answer is no: there are faults, the call is refused, or nothing matches
  2  The command is written wrongly
  3  The server cannot be reached, or the command failed";

#[derive(Subcommand)]
pub enum Command {
    /// Find the faults and likely mistakes in limits files, and where they and Envoy disagree
    Check(Printed<check::Check>),
    /// Show how a descriptor is matched, without a server
    Explain(Printed<explain::Explain>),
    /// Make a real call to a running server. It is charged
    Ask(Printed<ask::Ask>),
    /// Read or reset one subject's counters
    Counter(Printed<counter::Counter>),
    /// Change, block or exempt one subject, without editing a file
    Exception(Printed<exception::Exceptions>),
    /// Read, set and drain a tally's totals
    Tally(Printed<tally::Tally>),
    /// List a replica's most refused and busiest subjects, and descriptors that matched nothing
    Top(Printed<top::Top>),
    /// Print the JSON Schema of limits files, for editors
    Schema(schema::Schema),
    /// Print a shell's completion script
    Completions(completions::Completions),
}

#[derive(Args)]
pub struct Printed<T: Args> {
    /// Print the answer as JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    command: T,
}

impl Command {
    pub fn run(self) -> ExitCode {
        match self {
            Self::Check(Printed { command, json }) => finish(command.run(), json),
            Self::Explain(Printed { command, json }) => finish(command.run(), json),
            Self::Ask(Printed { command, json }) => finish(command.run(), json),
            Self::Counter(Printed { command, json }) => finish(command.run(), json),
            Self::Exception(Printed { command, json }) => finish(command.run(), json),
            Self::Tally(Printed { command, json }) => finish(command.run(), json),
            Self::Top(Printed { command, json }) => finish(command.run(), json),
            Self::Schema(command) => finish(command.run(), true),
            Self::Completions(command) => finish(command.run(), false),
        }
    }
}
