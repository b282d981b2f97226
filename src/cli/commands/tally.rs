//! `weir tally`: a tally's totals, and their changed marks.

use clap::{Args, Subcommand};
use reqwest::Method;

use super::client::Server;
use super::printout::plural;
use super::{Failure, Printout};
use crate::server::admin::api::tallies::{
    Acknowledged, ChangedPage, ChangedQuery, Deleted, NewTotal, Saved, Total, TotalQuery,
};

const TOTAL_PATH: &str = "/api/tallies/total";

const EXAMPLES: &str = "\
Examples:
  weir tally get blog reads 7
  weir tally set blog reads 7 1200
  weir tally delete blog reads 7
  weir tally changed blog reads --json
  weir tally acknowledge blog reads 7 1200 8 31";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Tally {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    server: Server,
}

#[derive(Args)]
struct Named {
    domain: String,
    /// The tally's name
    name: String,
}

#[derive(Subcommand)]
enum Verb {
    /// Print one total
    #[command(after_help = EXAMPLES)]
    Get {
        #[command(flatten)]
        tally: Named,
        value: String,
    },
    /// Set one total, and mark it as changed
    #[command(after_help = EXAMPLES)]
    Set {
        #[command(flatten)]
        tally: Named,
        value: String,
        total: u64,
    },
    /// Delete one total. It exits with 1 if there is none
    #[command(after_help = EXAMPLES)]
    Delete {
        #[command(flatten)]
        tally: Named,
        value: String,
    },
    /// List a page of the totals that are marked as changed
    #[command(after_help = EXAMPLES)]
    Changed {
        #[command(flatten)]
        tally: Named,
        /// Start after this value
        #[arg(long, value_name = "VALUE")]
        after: Option<String>,
        /// The page's length, at most 1000
        #[arg(long, short = 'n', default_value_t = 1_000, value_name = "COUNT")]
        limit: usize,
    },
    /// Clear the mark of each total that still is what you saved
    #[command(after_help = EXAMPLES)]
    Acknowledge {
        #[command(flatten)]
        tally: Named,
        /// Each value, followed by its saved total
        #[arg(required = true, value_name = "VALUE TOTAL")]
        saved: Vec<String>,
    },
}

impl Tally {
    pub fn run(self) -> Result<Printout, Failure> {
        let client = self.server.client()?;
        Ok(match self.verb {
            Verb::Get { tally: Named { domain, name }, value } => {
                total(&client.call(Method::GET, TOTAL_PATH, &TotalQuery { domain, name, value })?)
            }
            Verb::Set { tally: Named { domain, name }, value, total: new } => {
                total(&client.call(Method::PUT, TOTAL_PATH, &NewTotal { domain, name, value, total: new })?)
            }
            Verb::Delete { tally: Named { domain, name }, value } => {
                let reply: Deleted = client.call(Method::DELETE, TOTAL_PATH, &TotalQuery { domain, name, value })?;
                let mut printout = Printout::new(&reply).yes_if(reply.deleted);
                printout.line(if reply.deleted { "Deleted." } else { "There is no such total." });
                printout
            }
            Verb::Changed { tally: Named { domain, name }, after, limit } => {
                let query = ChangedQuery { domain, name, after, limit };
                page(client.call(Method::GET, "/api/tallies/changed", &query)?)
            }
            Verb::Acknowledge { tally: Named { domain, name }, saved } => {
                let saved = Saved { domain, name, totals: saved.chunks(2).map(pair).collect::<Result<_, _>>()? };
                let reply: Acknowledged = client.call(Method::POST, "/api/tallies/acknowledge", &saved)?;
                let mut printout = Printout::new(&reply);
                printout.line(format!("Cleared {} of {}.", reply.cleared, plural(saved.totals.len(), "mark")));
                printout
            }
        })
    }
}

fn pair(words: &[String]) -> Result<Total, Failure> {
    let total = words.get(1).and_then(|total| total.parse().ok());
    let total = total.ok_or_else(|| Failure::Usage(format!("{:?} must be followed by its total", words[0])))?;
    Ok(Total { value: words[0].clone(), total })
}

fn total(reply: &Total) -> Printout {
    let mut printout = Printout::new(reply);
    printout.line(reply.total.to_string());
    printout
}

fn page(reply: ChangedPage) -> Printout {
    let mut printout = Printout::new(&reply);
    if reply.totals.is_empty() {
        printout.line("No total has changed.");
    }
    printout.table(["VALUE", "TOTAL"], reply.totals.into_iter().map(|row| [row.value, row.total.to_string()]));
    if reply.next.is_some() {
        printout.line("There may be more: give the last value as --after.");
    }
    printout
}
