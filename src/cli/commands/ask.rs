//! `weir ask`: a real call.

use clap::Args;
use reqwest::Method;

use super::client::Server;
use super::printout::seconds;
use super::{Failure, Printout, subject};
use crate::server::admin::api::subjects::{Call, CallAnswer, StatusView};

const EXAMPLES: &str = "\
Examples:
  weir ask shop user=42
  weir ask shop user=42 remote_address=10.0.0.1 --cost 5
  weir ask shop user=42 --cost 0      # would it pass? Charges nothing

It exits with 1 if the call is refused.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Ask {
    /// The `domain` of the limits file
    domain: String,
    /// Each such as user=42,path=/x. In a value, \, is a comma and \xff a byte
    #[arg(required = true, value_parser = subject::descriptor, value_name = "DESCRIPTOR")]
    descriptors: Vec<String>,
    /// The units to charge for each descriptor
    #[arg(long, default_value_t = 1, value_name = "UNITS")]
    cost: u64,
    /// Give the cost back. A refund of 1 counts only on a limit that sets `charge`
    #[arg(long)]
    refund: bool,
    /// A limit in place of the rules', as Envoy can send, such as 100/minute
    #[arg(long = "override", value_parser = subject::rate, value_name = "LIMIT")]
    imposed: Option<String>,
    #[command(flatten)]
    server: Server,
}

impl Ask {
    pub fn run(self) -> Result<Printout, Failure> {
        let Self { domain, descriptors, cost, refund, imposed, server } = self;
        let call = Call { domain, descriptors, cost: Some(cost), refund, imposed };
        let reply: CallAnswer = server.client()?.call(Method::POST, "/api/calls", &call)?;
        let mut printout = Printout::new(&reply);
        printout.line(match (reply.admitted, reply.retry_after_seconds) {
            (true, _) => "Admitted.".into(),
            (false, None) => "Refused.".into(),
            (false, Some(wait)) => format!("Refused. Try again in {}.", seconds(wait)),
        });
        reply.message.iter().flat_map(|message| message.lines()).for_each(|line| printout.line(format!("> {line}")));
        printout.line("");
        printout.table(["DESCRIPTOR", "STATUS", "REMAINING", "RESET", "WHY"], reply.statuses.into_iter().map(row));
        Ok(printout.yes_if(reply.admitted))
    }
}

fn row(status: StatusView) -> [String; 5] {
    [
        status.descriptor,
        if status.over_limit { "over" } else { "ok" }.into(),
        status.remaining.map_or("-".into(), |remaining| remaining.to_string()),
        status.reset_seconds.map_or("-".into(), seconds),
        status.summary,
    ]
}
