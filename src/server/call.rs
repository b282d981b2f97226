//! One call, whichever interface it came by: decided, timed, traced and now and then logged.

use hyper::HeaderMap;
use tokio::time::Instant;
use tracing::{Level, debug, enabled};

use super::Service;
use crate::clock::Clock;
use crate::limiter::{CallError, Decision, Request, Status};
use crate::telemetry::logs::excerpt;
use crate::telemetry::traces::CallSpan;
use crate::telemetry::{CallResult, Interface, Sampler};

impl Service {
    pub fn is_healthy(&self) -> bool {
        self.health.is_ok()
    }

    pub fn begin_span(&self, headers: &HeaderMap) -> Option<CallSpan> {
        self.tracer.as_ref()?.begin(headers)
    }

    pub async fn decide(
        &self,
        request: &Request,
        interface: Interface,
        span: Option<CallSpan>,
    ) -> Result<Decision, CallError> {
        let start = Instant::now();
        let result = self.limiter.check_from(request, start).await;
        let (metrics, hold) =
            (self.limiter.metrics(), result.as_ref().map(|decision| decision.delay).unwrap_or_default());
        metrics.call_durations[interface as usize].observe_duration(start.elapsed().saturating_sub(hold));
        metrics.calls[CallResult::of(&result) as usize].inc();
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
        debug!("{} {}: {answer}", excerpt(&request.domain), request.describe());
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
