//! The arguments that name a subject. They are checked here, so that a slip shows without a server.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use crate::model::subject::{Subject, parse_rate};
use crate::server::admin::api::subjects::SubjectQuery;

#[derive(Args)]
pub struct SubjectArgs {
    /// The `domain` of the limits file
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    pub domain: String,
    /// Its entries in order, such as user=42,path=/x. In a value, \, is a comma and \xff a byte
    #[arg(value_parser = descriptor)]
    pub descriptor: String,
}

/// A subject as Envoy sends it.
#[derive(Args)]
pub struct SentSubject {
    #[command(flatten)]
    subject: SubjectArgs,
    /// The limit that Envoy sends with it, if any, such as 100/minute
    #[arg(long = "override", value_parser = rate, value_name = "LIMIT")]
    imposed: Option<String>,
}

impl From<SentSubject> for SubjectQuery {
    fn from(SentSubject { subject: SubjectArgs { domain, descriptor }, imposed }: SentSubject) -> Self {
        Self { domain, descriptor, imposed }
    }
}

pub fn descriptor(text: &str) -> Result<String, String> {
    Subject::parse("any", text).map(|_| text.to_owned())
}

pub fn rate(text: &str) -> Result<String, String> {
    parse_rate(text).map(|_| text.to_owned())
}
