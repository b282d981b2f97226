//! The network service: listeners, workers, and an orderly exit.

pub mod codec;
mod connection;
mod grpc;
mod health;
mod http;
mod json;
mod listener;
mod reply;
mod request;
mod worker;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub use health::HealthOptions;
pub use listener::Endpoint;
pub use reply::{LimitHeaders, ReplyOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{interval, sleep};
use tracing::info;

use self::connection::Protocol;
use self::health::Health;
use self::worker::Workers;
use crate::limiter::Limiter;

/// How often expired counters are swept and gRPC health is brought up to date.
const UPKEEP_PERIOD: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct ServerOptions {
    pub grpc: Endpoint,
    pub http: Endpoint,
    pub workers: NonZeroUsize,
    /// How long to keep serving after SIGTERM, while load balancers notice.
    pub drain: Duration,
    pub health: HealthOptions,
    pub reply: ReplyOptions,
}

/// What the handlers of one worker share.
pub struct Service {
    limiter: Limiter,
    health: Arc<Health>,
    reply: ReplyOptions,
}

/// Serves until SIGTERM or SIGINT, and then until the calls in flight are answered.
pub async fn serve(limiter: &Limiter, options: ServerOptions) -> io::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let health = Arc::new(Health::new(limiter.fork(), options.health));
    let service = || Service { limiter: limiter.fork(), health: health.clone(), reply: options.reply.clone() };
    let workers = Workers::start(options.workers, service).await?;
    health.publish().await;

    let (grpc, http) = (options.grpc.bind("gRPC").await?, options.http.bind("HTTP").await?);
    let upkeep = async {
        let mut period = interval(UPKEEP_PERIOD);
        loop {
            period.tick().await;
            limiter.sweep();
            health.publish().await;
        }
    };
    let drain = async {
        terminate.recv().await;
        info!("draining for {}", humantime::format_duration(options.drain));
        health.start_draining().await;
        sleep(options.drain).await;
    };
    tokio::select! {
        () = grpc.accept_all(|socket| workers.adopt(Protocol::Grpc, socket)) => {}
        () = http.accept_all(|socket| workers.adopt(Protocol::Http, socket)) => {}
        () = upkeep => {}
        () = drain => {}
        _ = interrupt.recv() => {}
    }
    health.start_draining().await;
    workers.stop().await;
    Ok(())
}
