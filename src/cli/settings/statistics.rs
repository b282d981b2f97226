//! Where envoyproxy/ratelimit's statistics go.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs, io};

use clap::Args;
use tracing::warn;

use super::{Failure, Persona, Switch, pairs};
use crate::config::parse_duration;
use crate::server::{Endpoint, PrometheusPort};
use crate::telemetry::StatisticsOptions;
use crate::telemetry::compat::{Dialect, Mapper, Mogrifier, StatsdOptions};

#[derive(Debug, Args)]
#[command(next_help_heading = "Statistics")]
pub struct Statistics {
    /// Send to StatsD over TCP [default: true under the name `ratelimit`, unless another sink is on]
    #[arg(long, env = "USE_STATSD")]
    use_statsd: Option<Switch>,
    /// Send to DogStatsD over UDP instead
    #[arg(long, env = "USE_DOG_STATSD")]
    use_dog_statsd: Option<Switch>,
    /// Each needs `DOG_STATSD_MOGRIFIER_<NAME>_PATTERN` and _NAME, and may have _TAGS
    #[arg(long, env = "USE_DOG_STATSD_MOGRIFIERS", value_delimiter = ',', value_name = "NAME,...")]
    use_dog_statsd_mogrifiers: Vec<String>,
    #[arg(long, env = "STATSD_HOST", default_value = "localhost", value_name = "HOST")]
    statsd_host: String,
    #[arg(long, env = "STATSD_PORT", default_value = "8125", value_name = "PORT")]
    statsd_port: String,
    #[arg(long, env = "STATS_FLUSH_INTERVAL", default_value = "10s", value_parser = parse_duration, value_name = "DURATION")]
    stats_flush_interval: Duration,
    #[arg(long, env = "EXTRA_TAGS", value_name = "NAME:VALUE,...")]
    extra_tags: Option<String>,
    /// Serve them to Prometheus on a port of their own
    #[arg(long, env = "USE_PROMETHEUS")]
    use_prometheus: Option<Switch>,
    /// With no host, the same default as for the other ports
    #[arg(long, env = "PROMETHEUS_ADDR", default_value = ":9090", value_name = "HOST:PORT")]
    prometheus_addr: String,
    #[arg(long, env = "PROMETHEUS_PATH", default_value = "/metrics", value_name = "PATH")]
    prometheus_path: String,
    /// A statsd_exporter mapping file
    #[arg(long, env = "PROMETHEUS_MAPPER_YAML", value_name = "FILE")]
    prometheus_mapper_yaml: Option<PathBuf>,
    #[arg(long, env = "PROMETHEUS_RESPONSE_TIME_AS_MILLISECONDS")]
    prometheus_response_time_as_milliseconds: Option<Switch>,
    /// Turn all the sinks above off. /metrics on the HTTP port stays
    #[arg(long, env = "DISABLE_STATS")]
    disable_stats: Option<Switch>,
    /// The share of a limit above which it counts as near
    #[arg(long, env = "NEAR_LIMIT_RATIO", default_value_t = 0.8, value_name = "SHARE")]
    near_limit_ratio: f32,
    /// Replace dots in request values with _ in names
    #[arg(long, env = "SANITIZE_DESCRIPTOR_METRIC_DOTS")]
    sanitize_descriptor_metric_dots: Option<Switch>,
    /// How many statistics may be named after request values
    #[arg(long, env = "WEIR_MAX_VALUE_SERIES", default_value = "10000", value_name = "COUNT")]
    max_value_series: NonZeroUsize,
}

impl Statistics {
    fn is_on(&self, sink: Option<Switch>) -> bool {
        sink == Some(Switch::On) && self.disable_stats != Some(Switch::On)
    }

    fn sends(&self, persona: Persona) -> bool {
        let by_default = (persona == Persona::Ratelimit && !self.is_on(self.use_prometheus)).then_some(Switch::On);
        self.is_on(self.use_dog_statsd) || self.is_on(self.use_statsd.or(by_default))
    }

    pub fn counting(&self, persona: Persona) -> StatisticsOptions {
        let has_sink = self.sends(persona) || self.is_on(self.use_prometheus);
        StatisticsOptions {
            near_limit_ratio: self.near_limit_ratio,
            max_value_series: if has_sink { self.max_value_series.get() } else { 0 },
            replace_dots: self.sanitize_descriptor_metric_dots == Some(Switch::On),
        }
    }

    pub fn tags(&self) -> Result<BTreeMap<String, String>, Failure> {
        let tags = pairs("EXTRA_TAGS", self.extra_tags.as_deref().unwrap_or_default(), &[':'])?;
        Ok(tags.into_iter().filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect())
    }

    pub fn statsd(&self, persona: Persona) -> Result<Option<StatsdOptions>, Failure> {
        if !self.sends(persona) {
            return Ok(None);
        }
        let mogrifiers = self.use_dog_statsd_mogrifiers.iter().map(|name| mogrifier(name.trim()));
        // Kubernetes sets STATSD_PORT=tcp://address:port wherever a Service is named statsd.
        let port = self.statsd_port.rsplit(':').next().and_then(|port| port.parse().ok());
        Ok(Some(StatsdOptions {
            host: self.statsd_host.clone(),
            port: port.ok_or("STATSD_PORT must be a port number")?,
            interval: self.stats_flush_interval.max(Duration::from_millis(10)),
            dialect: if self.is_on(self.use_dog_statsd) {
                Dialect::DogStatsd(mogrifiers.collect::<Result<_, _>>()?)
            } else {
                Dialect::Statsd
            },
            datadog_tags: datadog_tags(),
        }))
    }

    pub fn prometheus(&self, persona: Persona) -> Result<Option<PrometheusPort>, Failure> {
        if !self.is_on(self.use_prometheus) {
            return Ok(None);
        }
        let address = self.prometheus_addr.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = address.ok_or("PROMETHEUS_ADDR must be `host:port` or `:port`")?;
        let host = if host.is_empty() { persona.default_host() } else { host }.to_owned();
        Ok(Some(PrometheusPort {
            endpoint: Endpoint::Tcp { host, port },
            path: self.prometheus_path.clone(),
            mapper: self.mapper()?,
        }))
    }

    fn mapper(&self) -> Result<Mapper, Failure> {
        let standard = || Mapper::standard(self.prometheus_response_time_as_milliseconds == Some(Switch::On));
        let Some(path) = &self.prometheus_mapper_yaml else { return standard() };
        match fs::read_to_string(path) {
            // Envoy Gateway mounts it from a ConfigMap that may not exist.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                warn!("{} does not exist, so the standard mapping applies", path.display());
                standard()
            }
            text => text
                .map_err(Failure::from)
                .and_then(|text| Mapper::parse(&text))
                .map_err(|cause| format!("{}: {cause}", path.display()).into()),
        }
    }
}

/// Datadog's clients add these by themselves, and its dashboards filter by them.
fn datadog_tags() -> Vec<(String, String)> {
    let sources = [
        ("DD_ENTITY_ID", "dd.internal.entity_id"),
        ("DD_ENV", "env"),
        ("DD_SERVICE", "service"),
        ("DD_VERSION", "version"),
    ];
    let tags = sources.into_iter().filter_map(|(variable, tag)| Some((tag.to_owned(), env::var(variable).ok()?)));
    tags.filter(|(_, value)| !value.is_empty()).collect()
}

fn mogrifier(name: &str) -> Result<Mogrifier, Failure> {
    let variable = |part| format!("DOG_STATSD_MOGRIFIER_{}_{part}", name.to_uppercase());
    let required = |part| {
        env::var(variable(part))
            .ok()
            .filter(|text| !text.is_empty())
            .ok_or_else(|| format!("{} is not set", variable(part)))
    };
    let tags = pairs(&variable("TAGS"), &env::var(variable("TAGS")).unwrap_or_default(), &[':'])?;
    Mogrifier::new(&required("PATTERN")?, &required("NAME")?, tags)
        .map_err(|cause| format!("{}: {cause}", variable("PATTERN")).into())
}
