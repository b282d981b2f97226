//! `weir top`: who is refused, who is busy, and what matches nothing.

use clap::Args;
use reqwest::Method;

use super::client::Server;
use super::{Answer, Failure};
use crate::admin::api::subjects::{TopQuery, TopSubjects, Unmatched};
use crate::limiter::sightings::Sighting;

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
    pub fn run(self) -> Result<Answer, Failure> {
        let query = TopQuery { limit: Some(self.limit) };
        let top: TopSubjects = self.server.client()?.call(Method::GET, "/api/subjects", &query)?;
        let mut answer = Answer::new(&top);
        answer.line("This replica alone, over the last 5 to 10 minutes. Under load, counts are estimates.");
        for (title, sightings) in [("Most refused", top.refused), ("Busiest", top.busiest)] {
            heading(&mut answer, title, sightings.is_empty());
            answer.table(["COUNT", "DOMAIN", "DESCRIPTOR"], sightings.into_iter().map(row));
        }
        heading(&mut answer, "Matched nothing", top.unmatched.is_empty());
        let explained = |Unmatched { sighting, reason }| {
            let [count, domain, descriptor] = row(sighting);
            [count, domain, descriptor, reason]
        };
        answer.table(["COUNT", "DOMAIN", "DESCRIPTOR", "WHY"], top.unmatched.into_iter().map(explained));
        Ok(answer)
    }
}

fn heading(answer: &mut Answer, title: &str, is_empty: bool) {
    answer.line("");
    answer.line(format!("{title}:{}", if is_empty { " none" } else { "" }));
}

fn row(Sighting { count, domain, descriptor, truncated, .. }: Sighting) -> [String; 3] {
    [count.to_string(), domain, if truncated { format!("{descriptor} (cut short)") } else { descriptor }]
}
