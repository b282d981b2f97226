//! `weir serve`: from settings to a running server.

use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;

use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::warn;

use super::Failure;
use super::secrets::hide_credentials;
use super::settings::{ConfigSource, Persona, Settings, warn_of_unused_variables};
use crate::server::reload::{LiveConfig, Watcher, xds};
use crate::server::{self, App};
use crate::telemetry::compat::{Statistics, StatsdExporter};
use crate::telemetry::logs;

pub fn run(settings: Settings, persona: Persona, stray_arguments: &[String]) -> ExitCode {
    let Ok(log) = logs::start(settings.log_level(persona), settings.log_format) else {
        eprintln!("error: cannot start a thread");
        return ExitCode::FAILURE;
    };
    if !stray_arguments.is_empty() {
        warn!("ignoring the arguments {stray_arguments:?}");
    }
    match serve(settings, persona) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            log.print(&hide_credentials(&format!("error: {failure}")));
            ExitCode::FAILURE
        }
    }
}

fn serve(settings: Settings, persona: Persona) -> Result<(), Failure> {
    warn_of_unused_variables();
    let runtime = single_threaded_runtime()?;
    let _in_runtime = runtime.enter();

    let app = App::new(settings.limiter(persona)?, settings.rules.defaults(), settings.statistics.counting(persona));
    let statistics = Arc::new(Statistics { metrics: app.metrics.clone(), tags: settings.statistics.tags()? });
    let options = settings.server(persona, statistics.clone())?;
    let mut hangups = signal(SignalKind::hangup())?;
    let reread = follow_config(&settings, persona, &app.config)?;
    runtime.spawn(async move {
        while hangups.recv().await.is_some() {
            let _ = reread.send(());
        }
    });
    let statsd = settings.statistics.statsd(persona)?;
    let _statsd = statsd.map(|options| StatsdExporter::start(options, statistics)).transpose()?;
    Ok(runtime.block_on(server::serve(&app, options))?)
}

/// Starts the thread that keeps the limits up to date. A message makes it read the files again.
fn follow_config(settings: &Settings, persona: Persona, live: &Arc<LiveConfig>) -> Result<mpsc::Sender<()>, Failure> {
    let (reread, requests) = mpsc::channel();
    let thread = thread::Builder::new().name("config".into());
    match settings.source.config_source(persona)? {
        ConfigSource::Xds(options) => {
            let runtime = single_threaded_runtime()?;
            let live = live.clone();
            thread.spawn(move || runtime.block_on(xds::follow(&options, &live)))?;
        }
        ConfigSource::Files(files) => {
            let listing = files.list();
            if persona == Persona::Weir
                && listing.as_ref().is_ok_and(|found| found.is_empty())
                && !settings.source.starts_without_config()
            {
                return Err(format!("{} holds no limits files", files.path.display()).into());
            }
            let mut watcher = Watcher::new(files, live.clone());
            if listing.is_ok() || !settings.source.starts_without_config() {
                watcher.load()?;
            }
            thread.spawn(move || watcher.follow(&requests))?;
        }
    }
    Ok(reread)
}

fn single_threaded_runtime() -> std::io::Result<Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}
