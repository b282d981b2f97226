//! What replies carry beside the verdict.

use clap::Args;
use hyper::header::HeaderName;

use super::{Persona, Switch};
use crate::server::{LimitHeaders, ReplyOptions};

#[derive(Debug, Args)]
#[command(next_help_heading = "Replies")]
pub struct Reply {
    /// Have Envoy add three headers that describe the tightest limit
    #[arg(long, env = "LIMIT_RESPONSE_HEADERS_ENABLED")]
    limit_response_headers_enabled: Option<Switch>,
    #[arg(long, env = "LIMIT_LIMIT_HEADER", default_value = "RateLimit-Limit", value_parser = header_name, value_name = "NAME")]
    limit_limit_header: String,
    #[arg(long, env = "LIMIT_REMAINING_HEADER", default_value = "RateLimit-Remaining", value_parser = header_name, value_name = "NAME")]
    limit_remaining_header: String,
    #[arg(long, env = "LIMIT_RESET_HEADER", default_value = "RateLimit-Reset", value_parser = header_name, value_name = "NAME")]
    limit_reset_header: String,
    /// Return the descriptors, and the `metadata` of the rules that passed, as dynamic metadata
    #[arg(long, env = "RESPONSE_DYNAMIC_METADATA")]
    response_dynamic_metadata: Option<Switch>,
    /// Send `unit_multiplier`, so that an Envoy that knows it (1.40 does) prints w=600 for ten minutes
    #[arg(long, env = "WEIR_SEND_UNIT_MULTIPLIER")]
    send_unit_multiplier: Option<Switch>,
}

impl Reply {
    pub fn options(&self, persona: Persona) -> ReplyOptions {
        ReplyOptions {
            headers: (self.limit_response_headers_enabled == Some(Switch::On)).then(|| LimitHeaders {
                limit: self.limit_limit_header.clone(),
                remaining: self.limit_remaining_header.clone(),
                reset: self.limit_reset_header.clone(),
            }),
            dynamic_metadata: self.response_dynamic_metadata == Some(Switch::On),
            unit_multiplier: self.send_unit_multiplier == Some(Switch::On),
            corrects_retry_after: persona == Persona::Weir,
        }
    }
}

/// Checks a name and keeps its letter case.
fn header_name(text: &str) -> Result<String, hyper::header::InvalidHeaderName> {
    HeaderName::try_from(text).map(|_| text.to_owned())
}
