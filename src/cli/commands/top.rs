//! `weir top`: who is refused, who is busy, and what matches nothing.

use clap::Args;
use reqwest::Method;

use super::client::Server;
use super::{Failure, Printout};
use crate::operate::sightings::Sighting;
use crate::server::admin::api::subjects::{TopQuery, TopSubjects, Unmatched};

const EXAMPLES: &str = "\
Examples:
  weir top
  weir top --limit 1 --json | jq -r '.refused[].descriptor'";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Top {
    /// The length of each list
    #[arg(long, short = 'n', default_value_t = 10, value_name = "COUNT")]
    limit: usize,
    #[command(flatten)]
    server: Server,
}

impl Top {
    pub fn run(self) -> Result<Printout, Failure> {
        let query = TopQuery { limit: Some(self.limit) };
        let top: TopSubjects = self.server.client()?.call(Method::GET, "/api/subjects", &query)?;
        let mut printout = Printout::new(&top);
        printout.line("This replica alone, over the last 5 to 10 minutes. Under load, counts are estimates.");
        for (title, sightings) in [("Most refused", top.refused), ("Busiest", top.busiest)] {
            heading(&mut printout, title, sightings.is_empty());
            printout.table(["COUNT", "DOMAIN", "DESCRIPTOR"], sightings.into_iter().map(row));
        }
        heading(&mut printout, "Matched nothing", top.unmatched.is_empty());
        let explained = |Unmatched { sighting, reason }| {
            let [count, domain, descriptor] = row(sighting);
            [count, domain, descriptor, reason]
        };
        printout.table(["COUNT", "DOMAIN", "DESCRIPTOR", "WHY"], top.unmatched.into_iter().map(explained));
        Ok(printout)
    }
}

fn heading(printout: &mut Printout, title: &str, is_empty: bool) {
    printout.line("");
    printout.line(format!("{title}:{}", if is_empty { " none" } else { "" }));
}

fn row(Sighting { count, domain, descriptor, truncated, .. }: Sighting) -> [String; 3] {
    [count.to_string(), domain, if truncated { format!("{descriptor} (cut short)") } else { descriptor }]
}
