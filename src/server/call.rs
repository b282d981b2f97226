//! One call, whichever interface it came by: decided, timed, traced and now and then logged.

use std::net::IpAddr;

use hyper::HeaderMap;
use tracing::{Level, debug, enabled, warn};

use super::Service;
use crate::decide::Plan;
use crate::limiter::Caller;
use crate::model::{CallError, Clock, Decision, Request, Status};
use crate::telemetry::logs::{self, excerpt};
use crate::telemetry::traces::CallSpan;
use crate::telemetry::{Interface, Reporter};
use crate::throttle::Sampler;

/// Carries the peer's address through a router, as an extension of the request.
#[derive(Clone, Copy)]
pub struct ClientAddress(pub IpAddr);

impl Service {
    pub fn is_healthy(&self) -> bool {
        self.health.is_ok()
    }

    pub fn begin_span(&self, headers: &HeaderMap) -> Option<CallSpan> {
        self.tracer.as_ref()?.begin(headers)
    }

    pub fn note_shed_call(&self) {
        let metrics = &self.app.metrics;
        metrics.shed_calls.inc();
        if metrics.shed_reports.allows() {
            warn!(
                "calls come faster than a worker can answer them, so some are turned away; \
                 add replicas or CPU, and see weir_shed_calls_total"
            );
        }
    }

    pub async fn decide(
        &self,
        request: &Request,
        caller: Caller,
        interface: Interface,
        span: Option<CallSpan>,
    ) -> Result<Decision, CallError> {
        let app = &*self.app;
        let in_force = app.config.in_force();
        let observe = |plan: &Plan<'_>, statuses: &[Status]| {
            if let Some(in_force) = &in_force {
                Reporter { metrics: &app.metrics, index: &in_force.series, request }.count(plan, statuses);
                app.sightings.see_call(request, plan, statuses);
            }
        };
        let rules = in_force.as_ref().map(|in_force| &in_force.rules);
        let decided = self.engine.decide(rules, request, caller, observe).await;
        // A held call must not keep replaced rules alive.
        drop(in_force);
        let result = match decided {
            Ok((decision, hold)) => {
                app.metrics.count_call(interface, Ok(&decision), caller.start.elapsed());
                hold.wait().await;
                Ok(decision)
            }
            Err(error) => {
                app.metrics.count_call(interface, Err(error), caller.start.elapsed());
                Err(error)
            }
        };
        if let Some(span) = span {
            span.end(request, &result);
        }
        if enabled!(Level::DEBUG) {
            log_a_sample(request, &result);
        }
        result
    }
}

fn log_a_sample(request: &Request, result: &Result<Decision, CallError>) {
    static SAMPLER: Sampler = Sampler::new();
    if SAMPLER.picks(Clock::default().now()) {
        let answer = result.as_ref().map_or_else(ToString::to_string, |decision| {
            let statuses: Vec<_> = decision.statuses.iter().take(8).map(describe).collect();
            format!("{} ({})", if decision.admitted { "admitted" } else { "refused" }, statuses.join("; "))
        });
        debug!("{} {}: {answer}", excerpt(&request.domain), logs::describe(request));
    }
}

fn describe(status: &Status) -> String {
    match &status.limit {
        Some(limit) if status.over_limit => format!("over {}", limit.requests_per_unit),
        Some(limit) => format!("{} of {} left", limit.remaining, limit.requests_per_unit),
        None if status.unlimited => "unlimited".into(),
        None => "no limit".into(),
    }
}
