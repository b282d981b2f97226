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

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use rand::prelude::*;

    use super::*;

    /// How many of many random texts the parser accepts. Each piece is also tried in a run as long as an argument can be.
    fn accepted(pieces: &[&str], parse: fn(&str) -> Result<String, String>) -> usize {
        for piece in pieces {
            let start = Instant::now();
            let _ = parse(&piece.repeat((128 << 10) / piece.len()));
            assert!(start.elapsed() < Duration::from_secs(5), "{piece}");
        }
        let mut random = StdRng::seed_from_u64(1);
        let mut text =
            || (0..random.random_range(0..7)).map(|_| *pieces.choose(&mut random).unwrap()).collect::<String>();
        (0..50_000).filter(|_| parse(&text()).is_ok()).count()
    }

    #[test]
    fn no_descriptor_makes_the_parser_panic_or_run_long() {
        let pieces = ["a", "=", ",", "a=b,", "\\", "\\x", "\\xf", "f", "+", "é", "\u{1f600}", "\0", " "];
        assert!(accepted(&pieces, descriptor) > 1_000);
    }

    #[test]
    fn no_rate_makes_the_parser_panic_or_run_long() {
        let pieces = ["0", "5", "5/", "4294967295", "18446744073709551616", "/", "year", "s", "-", " ", "İ", "٣"];
        assert!(accepted(&pieces, rate) > 50);
    }
}
