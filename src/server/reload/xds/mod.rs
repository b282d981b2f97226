//! Takes the limits from an xDS server: one state-of-the-world ADS stream, reopened for as long as Weir runs.

mod channel;
mod convert;

use std::error::Error;
use std::time::Duration;

pub use channel::XdsServer;
use prost_types::Struct;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};
use tokio_stream::wrappers::ReceiverStream;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tracing::warn;

use super::LiveConfig;
use crate::config::ConfigError;
use crate::server::proto::xds::{
    AggregatedDiscoveryServiceClient, DiscoveryRequest, DiscoveryResponse, Node, RpcStatus,
};
use crate::throttle::Throttle;

const TYPE_URL: &str = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig";

/// The wait after a stream that had been working, as when the server is restarted.
const FIRST_PAUSE: Duration = Duration::from_millis(500);

/// A stream that lasted this long had been working. A snapshot is no proof, since a server may fail after each.
const STEADY_STREAM: Duration = Duration::from_secs(10);

/// Common servers answer a NACK with the same version at once, which would spin both sides.
const REPEATED_NACK_PAUSE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct XdsOptions {
    pub server: XdsServer,
    pub node_id: String,
    pub node_metadata: Vec<(String, String)>,
    pub headers: MetadataMap,
    pub max_message_bytes: usize,
    /// The wait after a failure to connect.
    pub connect_pause: Duration,
    /// The wait after a stream that failed quickly. It doubles each time, up to `max_pause`.
    pub initial_pause: Duration,
    pub max_pause: Duration,
    /// Each wait is off by up to this share of itself, so that replicas do not return together.
    pub jitter: f64,
}

/// Never ends. It blocks while it compiles, so it needs a thread of its own.
pub async fn follow(options: &XdsOptions, live: &LiveConfig) {
    let log = Throttle::default();
    let mut backoff = None;
    loop {
        let (pause, cause) = match options.server.connect().await {
            Err(cause) => (options.connect_pause, cause),
            Ok(channel) => {
                let opened = Instant::now();
                let cause =
                    subscribe(channel, options, live).await.err().unwrap_or_else(|| "it ended the stream".into());
                let pause = backoff.filter(|_| opened.elapsed() < STEADY_STREAM);
                backoff = Some(
                    pause
                        .map_or(options.initial_pause, |pause: Duration| pause.saturating_mul(2))
                        .min(options.max_pause),
                );
                (pause.unwrap_or(FIRST_PAUSE.min(options.initial_pause)), cause)
            }
        };
        if log.allows() {
            let causes: Vec<String> =
                std::iter::successors(Some(&*cause), |&cause| cause.source()).map(ToString::to_string).collect();
            warn!(
                "no limits are coming from the xDS server {}, so any loaded ones stay: {}",
                options.server,
                causes.join(": ")
            );
        }
        sleep(pause.mul_f64(1.0 + options.jitter * (2.0 * fastrand::f64() - 1.0))).await;
    }
}

async fn subscribe(channel: Channel, options: &XdsOptions, live: &LiveConfig) -> Result<(), Box<dyn Error>> {
    let fields = options.node_metadata.iter().map(|(name, value)| (name.clone(), value.clone().into())).collect();
    let node = Node { id: options.node_id.clone(), metadata: Some(Struct { fields }), user_agent_name: "weir".into() };
    // No version, even after a reconnect: a restarted server may reuse its numbers for other limits.
    let mut request = DiscoveryRequest { node: Some(node), type_url: TYPE_URL.into(), ..DiscoveryRequest::default() };
    let (requests, outgoing) = mpsc::channel(1);
    requests.send(request.clone()).await?;

    let call =
        tonic::Request::from_parts(options.headers.clone(), tonic::Extensions::new(), ReceiverStream::new(outgoing));
    let mut client =
        AggregatedDiscoveryServiceClient::new(channel).max_decoding_message_size(options.max_message_bytes);
    let mut responses = client.stream_aggregated_resources(call).await?.into_inner();
    let mut rejected_version = None;
    while let Some(response) = responses.message().await? {
        // With one subscription, a response that names no type can only be for it.
        if ![TYPE_URL, ""].contains(&&*response.type_url) {
            continue;
        }
        let version = response.version_info.clone();
        let nonce = response.nonce.clone();
        match apply(response, live) {
            Ok(()) => {
                request.version_info = version;
                request.error_detail = None;
                rejected_version = None;
            }
            Err(error) => {
                request.error_detail =
                    Some(RpcStatus { code: tonic::Code::InvalidArgument.into(), message: error.to_string() });
                live.report(error.faults);
                if rejected_version.replace(version.clone()) == Some(version) {
                    sleep(REPEATED_NACK_PAUSE).await;
                }
            }
        }
        request.response_nonce = nonce;
        requests.send(request.clone()).await?;
    }
    Ok(())
}

fn apply(response: DiscoveryResponse, live: &LiveConfig) -> Result<(), ConfigError> {
    let sources = response.resources.into_iter().map(convert::to_source).collect::<Result<Vec<_>, _>>()?;
    live.publish(live.compile(&sources)?, &format!("xDS version {:?}", response.version_info));
    live.report(Vec::new());
    Ok(())
}
