//! `weir counter`: one subject's counters.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::client::{Client, Server};
use super::printout::{plural, seconds};
use super::subject::SentSubject;
use super::{Failure, Printout};
use crate::operate::counters::CounterView;
use crate::server::admin::api::subjects::{Counters, Reset, SubjectQuery};

const PATH: &str = "/api/counters";

const EXAMPLES: &str = "\
Examples:
  weir counter get shop user=42
  weir counter reset shop user=42

Both exit with 1 if no limit counts the subject.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Counter {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    server: Server,
}

#[derive(Subcommand)]
enum Verb {
    /// Show what is used and what remains of each limit. It charges nothing
    #[command(after_help = EXAMPLES)]
    Get(SentSubject),
    /// Make the subject's counters unused, on every replica that shares them
    #[command(after_help = EXAMPLES)]
    Reset(SentSubject),
}

impl Counter {
    pub fn run(self) -> Result<Printout, Failure> {
        let client = self.server.client()?;
        match self.verb {
            Verb::Get(subject) => get(&client, &subject.into()),
            Verb::Reset(subject) => reset(&client, &subject.into()),
        }
    }
}

fn get(client: &Client, subject: &SubjectQuery) -> Result<Printout, Failure> {
    let reply: Counters = client.call(Method::GET, PATH, subject)?;
    let mut printout = Printout::new(&reply).yes_if(!reply.counters.is_empty());
    printout.line(reply.summary);
    let row = |CounterView { counted, used, remaining, reset_ms, .. }| {
        [counted.limit.text, used.to_string(), remaining.to_string(), seconds(reset_ms.div_ceil(1_000)), counted.key]
    };
    printout.table(["LIMIT", "USED", "REMAINING", "RESET", "KEY"], reply.counters.into_iter().map(row));
    Ok(printout)
}

fn reset(client: &Client, subject: &SubjectQuery) -> Result<Printout, Failure> {
    let reply: Reset = client.call(Method::DELETE, PATH, subject)?;
    // Resetting an unused counter is fine, but a mistyped subject is not.
    let is_counted = reply.reset > 0 || !client.call::<Counters>(Method::GET, PATH, subject)?.counters.is_empty();
    let mut printout = Printout::new(&reply).yes_if(is_counted);
    printout.line(match reply.reset {
        0 => format!("No counter was in use. {}", reply.summary),
        count => format!("Reset {}. {}", plural(count, "counter"), reply.summary),
    });
    Ok(printout)
}
