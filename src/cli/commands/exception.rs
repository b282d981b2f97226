//! `weir exception`: sets, lists and removes exceptions.

use clap::{ArgGroup, Args, Subcommand};
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use reqwest::Method;

use super::client::{Client, Server};
use super::printout::plural;
use super::subject::SubjectArgs;
use super::{Failure, Printout};
use crate::config::parse_duration;
use crate::model::Algorithm;
use crate::model::Override;
use crate::model::subject::parse_rate;
use crate::model::{Action, Exception, NewLimit};
use crate::server::admin::api::MAX_PAGE;
use crate::server::admin::api::exceptions::{Changed, ExceptionPage, ExceptionQuery, Removal};

const PATH: &str = "/api/exceptions";

const EXAMPLES: &str = "\
Examples:
  weir exception set shop user=42 --limit 100/minute --for 1h --note 'data import'
  weir exception set shop remote_address=203.0.113.9 --block --until 2030-01-01T09:00:00Z
  weir exception set shop user=monitor --exempt
  weir exception list --search user=42
  weir exception remove shop user=42

An exception beats Envoy's override, which beats the rule.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Exceptions {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    server: Server,
}

#[derive(Subcommand)]
enum Verb {
    /// Set a subject's exception, in place of any that it has
    #[command(after_help = EXAMPLES)]
    Set(Set),
    /// List all the exceptions in force
    #[command(after_help = EXAMPLES)]
    List {
        /// Only those whose domain, descriptor or note holds this text
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
    },
    /// Remove a subject's exception. It exits with 1 if there is none
    #[command(after_help = EXAMPLES)]
    Remove(SubjectArgs),
}

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true))]
struct Set {
    #[command(flatten)]
    subject: SubjectArgs,
    /// A new size for the limit with this window, such as 100/minute or 500/10minutes. Repeat it for several
    #[arg(long, group = "action", value_parser = parse_rate)]
    limit: Vec<Override>,
    /// Refuse all the subject's calls
    #[arg(long, group = "action")]
    block: bool,
    /// Admit all the subject's calls, uncounted
    #[arg(long, group = "action")]
    exempt: bool,
    /// Which limit to change, where several have the same window
    #[arg(long, ignore_case = true, conflicts_with_all = ["block", "exempt"], hide_possible_values = true)]
    algorithm: Option<Algorithm>,
    /// Expire after this long, such as 1h or 7d [default: never]
    #[arg(long = "for", value_parser = parse_lifetime, value_name = "DURATION")]
    lifetime: Option<Timestamp>,
    /// Expire at this time, such as 2030-01-01T09:00:00+01:00, or at the start of this date in UTC
    #[arg(long, conflicts_with = "lifetime", value_parser = parse_time, value_name = "TIME")]
    until: Option<Timestamp>,
    /// Why, for whoever finds it later
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

impl Exceptions {
    pub fn run(self) -> Result<Printout, Failure> {
        let client = self.server.client()?;
        match self.verb {
            Verb::Set(set) => Ok(changed("Set", client.call(Method::PUT, PATH, &Exception::from(set))?)),
            Verb::List { search } => list(&client, search.unwrap_or_default()),
            Verb::Remove(SubjectArgs { domain, descriptor }) => {
                Ok(changed("Removed", client.call(Method::DELETE, PATH, &Removal { domain, descriptor })?))
            }
        }
    }
}

impl From<Set> for Exception {
    fn from(set: Set) -> Self {
        let new_limit = |Override { requests_per_unit, unit, unit_multiplier }| NewLimit {
            requests_per_unit,
            unit,
            unit_multiplier,
            algorithm: set.algorithm,
        };
        Self {
            domain: set.subject.domain,
            descriptor: set.subject.descriptor,
            action: match (set.block, set.exempt) {
                (true, _) => Action::Block,
                (_, true) => Action::Exempt,
                _ => Action::Limit,
            },
            limits: set.limit.into_iter().map(new_limit).collect(),
            expires_at: set.lifetime.or(set.until),
            note: set.note.unwrap_or_default(),
        }
    }
}

fn changed(verb: &str, reply: Changed) -> Printout {
    let mut printout = Printout::new(&reply);
    let [domain, descriptor, effect, expiry, _] = row(reply.exception);
    printout.line(format!("{verb} the exception of {domain} {descriptor}: {effect}, expires {expiry}."));
    printout.line(reply.summary);
    reply.notices.iter().for_each(|notice| printout.line(format!("note: {notice}")));
    printout
}

fn list(client: &Client, search: String) -> Result<Printout, Failure> {
    let (mut query, mut exceptions) = (ExceptionQuery { search, offset: 0, limit: MAX_PAGE }, Vec::new());
    loop {
        let page: ExceptionPage = client.call(Method::GET, PATH, &query)?;
        query.offset += page.exceptions.len();
        let is_last = page.exceptions.is_empty() || query.offset >= page.total;
        exceptions.extend(page.exceptions);
        if is_last {
            break;
        }
    }
    // One that is set meanwhile pushes another onto the next page too.
    exceptions.dedup();
    let all = ExceptionPage { total: exceptions.len(), exceptions };
    let mut printout = Printout::new(&all);
    printout.table(["DOMAIN", "DESCRIPTOR", "EFFECT", "EXPIRES", "NOTE"], all.exceptions.into_iter().map(row));
    printout.line(format!("{}.", plural(all.total, "exception")));
    Ok(printout)
}

fn row(exception: Exception) -> [String; 5] {
    let rate = |limit: &NewLimit| match limit.unit_multiplier {
        1 => format!("{}/{}", limit.requests_per_unit, limit.unit.name()),
        count => format!("{}/{count}{}s", limit.requests_per_unit, limit.unit.name()),
    };
    let effect = match exception.action {
        Action::Limit => exception.limits.iter().map(rate).collect::<Vec<_>>().join(" and "),
        Action::Block => "block".into(),
        Action::Exempt => "exempt".into(),
    };
    let expiry = exception.expires_at.map_or("never".into(), |time| format!("{time:.0}"));
    [exception.domain, exception.descriptor, effect, expiry, exception.note]
}

fn parse_lifetime(text: &str) -> Result<Timestamp, String> {
    Timestamp::now().checked_add(parse_duration(text)?).map_err(|_| "that is too long; leave it out for never".into())
}

fn parse_time(text: &str) -> Result<Timestamp, String> {
    // A time of day with no offset would mean different things in different places.
    let date = || TimeZone::UTC.to_timestamp(Date::strptime("%F", text).ok()?.at(0, 0, 0, 0)).ok();
    let time = text.parse().ok().or_else(date);
    time.ok_or_else(|| "expected a time with its offset, such as 2030-01-01T09:00:00Z, or a date".into())
}
