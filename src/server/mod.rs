//! The network service: listeners, workers, and an orderly exit.

pub mod admin;
mod app;
mod call;
pub mod codec;
mod connection;
mod console;
mod direct;
mod grpc;
mod health;
mod http;
mod http1;
mod intake;
mod json;
mod listener;
pub mod pages;
mod peers;
mod proto;
pub mod reload;
mod reply;
mod request;
mod tls;
mod upload;
mod worker;

use std::io;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

pub use app::App;
pub use connection::Transport;
pub use health::HealthOptions;
pub use listener::{Endpoint, Listener};
pub use pages::PrometheusPort;
pub use reply::{LimitHeaders, ReplyOptions};
pub use tls::{ServerTls, TlsOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{interval, sleep, timeout};
use tracing::{error, info};

use self::admin::{Admin, Gate};
use self::connection::{Protocol, serve_port};
use self::health::Health;
use self::peers::{Peers, room_for_connections};
use self::worker::Workers;
use crate::limiter::Engine;
use crate::store::redis::Secret;
use crate::telemetry::compat::Statistics;
use crate::telemetry::logs;
use crate::telemetry::traces::Tracer;

/// How often expired counters are swept, and certificates and gRPC health are brought up to date.
const UPKEEP_PERIOD: Duration = Duration::from_millis(100);

const EXCEPTIONS_AT_START: Duration = Duration::from_secs(2);

pub struct ServerOptions {
    pub grpc: Endpoint,
    pub transport: Arc<Transport>,
    pub http: Endpoint,
    pub admin: Endpoint,
    pub admin_token: Option<Secret>,
    pub statistics: Arc<Statistics>,
    pub prometheus: Option<PrometheusPort>,
    pub tracer: Option<Tracer>,
    pub workers: NonZeroUsize,
    pub max_connections: NonZeroUsize,
    /// How long to keep serving after SIGTERM, while load balancers notice.
    pub drain: Duration,
    pub health: HealthOptions,
    pub reply: ReplyOptions,
}

/// What the handlers of one worker share.
pub struct Service {
    pub app: Arc<App>,
    pub engine: Engine,
    tracer: Option<Tracer>,
    health: Arc<Health>,
    transport: Arc<Transport>,
    reply: ReplyOptions,
}

/// Serves until SIGTERM or SIGINT, and then until the calls in flight are answered.
pub async fn serve(app: &Arc<App>, options: ServerOptions) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let peers = Peers::new(room_for_connections(options.max_connections.get()));
    let health = Arc::new(Health::new(app.clone(), options.health));
    let service = || Service {
        app: app.clone(),
        engine: app.engine.fork(),
        tracer: options.tracer.clone(),
        health: health.clone(),
        transport: options.transport.clone(),
        reply: options.reply.clone(),
    };
    let workers = Workers::start(options.workers, service).await?;
    health.publish().await;

    // So that a restart does not unblock anybody. If Redis is slow or down, they follow when it answers.
    let _ = timeout(EXCEPTIONS_AT_START, app.exceptions.catch_up()).await;
    // Now, while a cluster's seeds can still name its other nodes.
    let admin_service = service();
    admin_service.engine.connect().await;
    let admin = |listener: &Listener| {
        let gate = Gate { on_loopback: listener.is_on_loopback(), token: options.admin_token.clone() };
        admin::router(Admin { service: admin_service, statistics: options.statistics.clone(), gate })
    };
    serve_aside(&options.admin, "administration", &peers, admin).await;
    if let Some(port) = options.prometheus {
        serve_aside(&port.endpoint.clone(), "Prometheus", &peers, |_| port.router(options.statistics.clone())).await;
    }
    // So that whoever finds the ports open also finds the warnings of the start.
    spawn_blocking(logs::flush).await?;
    let grpc = options.grpc.bind("gRPC").await?;
    let http = options.http.bind("HTTP").await?;
    let upkeep = async {
        let mut period = interval(UPKEEP_PERIOD);
        loop {
            period.tick().await;
            app.tidy();
            options.transport.tls.iter().for_each(ServerTls::refresh);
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
        () = grpc.accept_all(&peers, |accepted| workers.adopt(Protocol::Grpc, accepted)) => {}
        () = http.accept_all(&peers, |accepted| workers.adopt(Protocol::Http, accepted)) => {}
        () = peers.watch() => {}
        () = upkeep => {}
        () = app.exceptions.follow() => {}
        () = drain => {}
        _ = interrupt.recv() => {}
    }
    health.start_draining().await;
    workers.stop().await;
    if let Some(tracer) = options.tracer {
        spawn_blocking(move || tracer.stop()).await?;
    }
    Ok(())
}

/// Limiting goes on without such a port, as it does in envoyproxy/ratelimit.
async fn serve_aside(
    endpoint: &Endpoint,
    purpose: &str,
    peers: &Arc<Peers>,
    router: impl FnOnce(&Listener) -> axum::Router,
) {
    match endpoint.bind(purpose).await {
        Ok(listener) => {
            let router = router(&listener);
            tokio::spawn(serve_port(listener, peers.clone(), router));
        }
        Err(error) => error!("{error}"),
    }
}
