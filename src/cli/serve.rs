//! `weir serve`: from settings to a running server.

use tracing::{info, warn};

use super::Failure;
use super::settings::{Persona, Settings};
use crate::config::{Fault, Loaded};
use crate::limiter::Limiter;
use crate::server;
use crate::telemetry::logs;

pub fn run(settings: Settings, persona: Persona, stray_arguments: &[String]) -> Result<(), Failure> {
    logs::start(settings.log_level(persona), settings.log_format);
    if !stray_arguments.is_empty() {
        warn!("ignoring the arguments {stray_arguments:?}");
    }
    let limiter = Limiter::new(settings.limiter(persona)?);

    let files = settings.source.files(persona)?;
    let Loaded { rules, warnings } = files.load(&settings.rules.defaults())?;
    Fault::summarize(&warnings).for_each(|warning| warn!("{warning}"));
    match (rules.domains.len(), persona) {
        (0, Persona::Weir) => return Err(format!("{} holds no limits files", files.path.display()).into()),
        (0, Persona::Ratelimit) => warn!("{} holds no limits files, so nothing is limited", files.path.display()),
        (count, _) => info!("loaded {count} domains from {}", files.path.display()),
    }
    limiter.set_rules(rules);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(server::serve(&limiter, settings.server(persona)))?)
}
