//! `weir schema`: the JSON Schema of limits files.

use clap::Args;

use super::{Failure, Printout};
use crate::config::json_schema;

const EXAMPLES: &str = "\
Example:
  weir schema > limits.schema.json

Then start a limits file with this line:
  # yaml-language-server: $schema=limits.schema.json";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Schema {
    /// The schema is always JSON
    #[arg(long, hide = true)]
    json: bool,
}

impl Schema {
    pub fn run(self) -> Result<Printout, Failure> {
        Ok(Printout::new(&json_schema()))
    }
}
