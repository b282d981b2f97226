//! Sets up logging.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fmt, io, panic, thread};

use clap::ValueEnum;
use serde_json::{Value, json};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{DynFilterFn, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::log_queue::LogQueue;
use crate::model::{Descriptor, Entry, Request};
use crate::throttle::Throttle;

/// How long to wait for a reader of standard error that may never read.
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

static QUEUE: LazyLock<LogQueue> = LazyLock::new(LogQueue::default);

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogLevel {
    Trace,
    Debug,
    Info,
    #[value(alias = "warning")]
    Warn,
    #[value(alias = "fatal", alias = "panic")]
    Error,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Flushes the log when it is dropped.
#[must_use]
pub struct Log;

impl Log {
    /// Adds a line as it is, whatever the level and format.
    pub fn print(&self, line: &str) {
        QUEUE.push(format!("{line}\n").as_bytes());
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        flush();
    }
}

/// Blocks, though not for long.
pub fn flush() {
    QUEUE.flush_within(FLUSH_PATIENCE);
}

pub fn dropped_lines() -> u64 {
    QUEUE.dropped_lines()
}

pub fn start(level: LogLevel, format: LogFormat) -> io::Result<Log> {
    thread::Builder::new().name("log".into()).spawn(|| QUEUE.write_to(io::stderr()))?;
    // The usual hook writes to standard error itself, and could block a worker.
    panic::set_hook(Box::new(|panic| QUEUE.push(describe_panic(panic).as_bytes())));
    let level = match level {
        LogLevel::Trace => LevelFilter::TRACE,
        LogLevel::Debug => LevelFilter::DEBUG,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Error => LevelFilter::ERROR,
    };
    // Libraries log for each frame, so only Weir's own lines are shown.
    // The exception is the trace exporter, whose failures would otherwise be silent.
    let exporter_failures = Throttle::default();
    let wanted = DynFilterFn::new(move |line: &Metadata<'_>, _| {
        line.target().starts_with("weir") || (line.target().starts_with("opentelemetry") && exporter_failures.allows())
    });
    let levels = Targets::new().with_target("weir", level).with_target("opentelemetry", level.min(LevelFilter::WARN));
    let logger = tracing_subscriber::registry().with(levels);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| &*QUEUE).with_target(false);
    match format {
        LogFormat::Text => logger.with(lines.with_filter(wanted)).init(),
        LogFormat::Json => logger.with(lines.event_format(JsonLine).with_filter(wanted)).init(),
    }
    Ok(Log)
}

fn describe_panic(panic: &panic::PanicHookInfo<'_>) -> String {
    let backtrace = Backtrace::capture();
    let frames = if backtrace.status() == BacktraceStatus::Captured { backtrace.to_string() } else { String::new() };
    format!("thread '{}' {panic}\n{frames}", thread::current().name().unwrap_or_default())
}

/// A caller's bytes as short, printable text on one line.
pub fn excerpt(bytes: &[u8]) -> String {
    const LONGEST: usize = 100;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST)]);
    format!("{}{}", text.escape_debug(), if bytes.len() > LONGEST { "..." } else { "" })
}

/// A request's first few descriptors, as short text on one line.
pub fn describe(request: &Request) -> String {
    const SHOWN: usize = 8;
    let describe_entry = |entry: &Entry| format!("{}={}", excerpt(&entry.key), excerpt(&entry.value));
    let describe_descriptor = |descriptor: &Descriptor| {
        let entries: Vec<_> = descriptor.entries.iter().take(SHOWN).map(describe_entry).collect();
        let cost = match (request.cost_of(descriptor), descriptor.refund) {
            (1, false) => String::new(),
            (cost, false) => format!("+{cost}"),
            (cost, true) => format!("-{cost}"),
        };
        format!("[{}]{cost}", entries.join(","))
    };
    request.descriptors.iter().take(SHOWN).map(describe_descriptor).collect::<Vec<_>>().join(" ")
}

/// One object a line, with the field names that pipelines built for envoyproxy/ratelimit expect.
struct JsonLine;

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for JsonLine {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let level = *event.metadata().level();
        let level = if level == Level::WARN { "warning".to_owned() } else { level.as_str().to_lowercase() };
        // The trace exporter's events have a name and no message.
        let mut line = Fields(
            json!({"@timestamp": jiff::Timestamp::now().to_string(), "level": level, "@message": event.metadata().name()}),
        );
        event.record(&mut line);
        writeln!(writer, "{}", line.0)
    }
}

struct Fields(Value);

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, text: &str) {
        self.0[if field.name() == "message" { "@message" } else { field.name() }] = text.into();
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
