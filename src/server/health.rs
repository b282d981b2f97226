//! Whether this replica should get calls, for `/healthcheck` and the gRPC health service alike.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use super::App;

/// The whole server, envoyproxy/ratelimit's name for it, and the service's own.
const SERVICE_NAMES: [&str; 3] = ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"];

#[derive(Clone, Copy, Debug)]
pub struct HealthOptions {
    pub needs_rules: bool,
    /// Whether an empty set of rules is not enough.
    pub needs_domain: bool,
    /// Off by default, because the same URL is often a liveness probe, and a restart does not mend Redis.
    pub needs_store: bool,
}

pub struct Health {
    app: Arc<App>,
    options: HealthOptions,
    draining: AtomicBool,
    reporter: HealthReporter,
    published: Mutex<Option<bool>>,
}

impl Health {
    pub fn new(app: Arc<App>, options: HealthOptions) -> Self {
        Self {
            app,
            options,
            draining: AtomicBool::new(false),
            reporter: HealthReporter::new(),
            published: Mutex::default(),
        }
    }

    pub fn is_ok(&self) -> bool {
        let in_force = self.app.config.in_force();
        !self.draining.load(Ordering::Relaxed)
            && (!self.options.needs_rules || in_force.is_some())
            && (!self.options.needs_domain || in_force.is_some_and(|in_force| !in_force.rules.domains.is_empty()))
            && (!self.options.needs_store || self.app.engine.is_store_up())
    }

    pub async fn start_draining(&self) {
        self.draining.store(true, Ordering::Relaxed);
        self.publish().await;
    }

    /// Brings the gRPC service up to date. Watchers hear only of changes.
    pub async fn publish(&self) {
        let ok = self.is_ok();
        if self.published.lock().replace(ok) != Some(ok) {
            for name in SERVICE_NAMES {
                self.reporter
                    .set_service_status(name, if ok { ServingStatus::Serving } else { ServingStatus::NotServing })
                    .await;
            }
        }
    }

    pub fn grpc_service(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.reporter.clone()))
    }
}
