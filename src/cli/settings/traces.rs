//! Whether and how calls are traced.

use clap::Args;

use super::Switch;
use crate::telemetry::traces::{TraceOptions, TraceProtocol};

#[derive(Debug, Args)]
#[command(next_help_heading = "Traces")]
pub struct Tracing {
    /// Send a span for each call to OTEL_EXPORTER_OTLP_ENDPOINT
    #[arg(long, env = "TRACING_ENABLED")]
    tracing_enabled: Option<Switch>,
    #[arg(
        long,
        env = "TRACING_EXPORTER_PROTOCOL",
        ignore_case = true,
        default_value = "http",
        value_name = "PROTOCOL"
    )]
    tracing_exporter_protocol: TraceProtocol,
    /// The share of calls to trace, of those that come with no trace
    #[arg(long, env = "TRACING_SAMPLING_RATE", default_value_t = 1.0, value_name = "SHARE")]
    tracing_sampling_rate: f64,
    #[arg(long, env = "TRACING_SERVICE_NAME", default_value = "RateLimit", value_name = "NAME")]
    tracing_service_name: String,
    #[arg(long, env = "TRACING_SERVICE_NAMESPACE", value_name = "NAME")]
    tracing_service_namespace: Option<String>,
    /// [default: a random one]
    #[arg(long, env = "TRACING_SERVICE_INSTANCE_ID", value_name = "ID")]
    tracing_service_instance_id: Option<String>,
}

impl Tracing {
    pub fn options(&self) -> Option<TraceOptions> {
        (self.tracing_enabled == Some(Switch::On)).then(|| TraceOptions {
            protocol: self.tracing_exporter_protocol,
            sampling_rate: self.tracing_sampling_rate,
            service_name: self.tracing_service_name.clone(),
            namespace: self.tracing_service_namespace.clone(),
            instance: self.tracing_service_instance_id.clone(),
        })
    }
}
