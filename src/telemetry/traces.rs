//! A span for each call, sent over OTLP, in the caller's trace.

use std::error::Error;

use clap::ValueEnum;
use hyper::HeaderMap;
use opentelemetry::propagation::{Extractor, TextMapPropagator};
use opentelemetry::trace::{
    Span as _, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId, TraceState, Tracer as _,
    TracerProvider,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{Sampler, SdkTracer, SdkTracerProvider, Span};

use super::logs::{describe, excerpt};
use super::otlp;
use crate::model::{CallError, Decision, Request};

const SPAN_NAME: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum TraceProtocol {
    Http,
    Grpc,
}

pub struct TraceOptions {
    pub protocol: TraceProtocol,
    /// The share of calls to trace, of those that come with no trace.
    pub sampling_rate: f64,
    pub service_name: String,
    pub namespace: Option<String>,
    pub instance: Option<String>,
}

#[derive(Clone)]
pub struct Tracer {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
}

impl Tracer {
    /// The endpoint comes from the standard `OTEL_EXPORTER_OTLP_*` variables. gRPC needs the current runtime to keep running.
    pub fn start(options: TraceOptions) -> Result<Self, Box<dyn Error>> {
        let exporter = match options.protocol {
            TraceProtocol::Grpc => otlp::over_grpc()?,
            TraceProtocol::Http => otlp::over_http()?,
        };
        let instance = options.instance.unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
        let resource = Resource::builder()
            .with_service_name(options.service_name)
            .with_attribute(KeyValue::new("service.instance.id", instance))
            .with_attributes(options.namespace.map(|namespace| KeyValue::new("service.namespace", namespace)));
        let provider = SdkTracerProvider::builder()
            .with_sampler(Sampler::ParentBased(Box::new(Sampler::TraceIdRatioBased(options.sampling_rate))))
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        Ok(Self { tracer: provider.tracer("weir"), provider })
    }

    /// Blocks until the last spans are sent.
    pub fn stop(&self) {
        let _ = self.provider.shutdown();
    }

    /// Nothing, if the call is not sampled.
    pub fn begin(&self, headers: &HeaderMap) -> Option<CallSpan> {
        let parent = match b3_parent(headers).filter(|_| !headers.contains_key("traceparent")) {
            Some(parent) => Context::new().with_remote_span_context(parent),
            None => TraceContextPropagator::new().extract_with_context(&Context::new(), &Headers(headers)),
        };
        let span =
            self.tracer.span_builder(SPAN_NAME).with_kind(SpanKind::Server).start_with_context(&self.tracer, &parent);
        span.is_recording().then(|| CallSpan(Box::new(span)))
    }
}

pub struct CallSpan(Box<Span>);

impl CallSpan {
    pub fn end(mut self, request: &Request, result: &Result<Decision, CallError>) {
        self.0.set_attribute(KeyValue::new("domain", excerpt(&request.domain)));
        self.0.set_attribute(KeyValue::new("ratelimit.descriptors", describe(request)));
        match result {
            Ok(decision) => self.0.set_attribute(KeyValue::new("ratelimit.admitted", decision.admitted)),
            Err(error) => self.0.set_status(Status::error(error.to_string())),
        }
    }
}

struct Headers<'a>(&'a HeaderMap);

impl Extractor for Headers<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(|name| name.as_str()).collect()
    }
}

/// Zipkin's headers, which Istio's Envoys send.
fn b3_parent(headers: &HeaderMap) -> Option<SpanContext> {
    let headers = Headers(headers);
    let (trace, span, sampled) = match headers.get("b3").map(|single| single.split('-')) {
        Some(mut fields) => (fields.next()?, fields.next()?, fields.next()),
        None => {
            let sampled = headers.get("x-b3-flags").filter(|debug| *debug == "1").or(headers.get("x-b3-sampled"));
            (headers.get("x-b3-traceid")?, headers.get("x-b3-spanid")?, sampled)
        }
    };
    let flags = TraceFlags::default().with_sampled(matches!(sampled, Some("1" | "d" | "true")));
    Some(SpanContext::new(TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?, flags, true, TraceState::NONE))
}
