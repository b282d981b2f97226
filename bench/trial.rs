//! One round: fresh servers, a warm-up, and the measurement.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, RootCertStore};

use crate::Outcome;
use crate::cores::Cores;
use crate::envoy::start_envoy;
use crate::load::{Account, Load};
use crate::servers::{Contender, Server, cpu_time, start_store, wait_until};
use crate::workloads::{Extra, Protocol, Workload};

pub struct Round {
    pub per_second: f64,
    /// Under overload, `per_second` as a share of the rate without.
    pub share_of_capacity: f64,
    /// Microseconds for each call.
    pub service_cpu: f64,
    pub store_cpu: f64,
    pub load_cpu: f64,
    pub p50: f64,
    pub p99: f64,
    /// Peaks, in megabytes.
    pub service_memory: f64,
    pub store_memory: f64,
    pub failed: u64,
    /// Seconds until the service listened, or for a scrape or a reload where the workload has them.
    pub chore: f64,
}

pub fn run(contender: &Contender, workload: &Workload, length: Duration) -> Outcome<Round> {
    let cores = workload.overload.map(|_| Cores::new()).transpose()?;
    cores.iter().try_for_each(Cores::use_first)?;
    let store = start_store(workload.store)?;
    cores.iter().filter(|_| !store.is_empty()).try_for_each(Cores::use_others)?;
    let certificates = tempfile::tempdir()?;
    let mut variables = Vec::new();
    let tls = (workload.protocol == Protocol::GrpcOverTls)
        .then(|| set_up_tls(certificates.path(), &mut variables))
        .transpose()?;
    match workload.extra {
        Extra::Exceptions(count) => seed_exceptions(&store[0], count)?,
        Extra::Collector => variables.push(("OTEL_EXPORTER_OTLP_ENDPOINT", start_collector()?)),
        _ => {}
    }
    let starting = Instant::now();
    let service = contender.start(workload, &store, &variables)?;
    let start_time = starting.elapsed();
    cores.iter().try_for_each(Cores::use_others)?;

    let needs_envoy = workload.protocol == Protocol::ThroughEnvoy && !matches!(contender, Contender::NoFilter);
    let envoy = needs_envoy.then(|| start_envoy(Some(&service))).transpose()?;
    let front = envoy.as_ref().unwrap_or(&service);
    let port = if workload.protocol.is_http1() { front.http_port } else { front.port };
    wait_until("the port is open", || Ok(TcpStream::connect(("127.0.0.1", port)).is_ok()))?;
    let mut load = Load::connect(workload, port, tls.as_ref())?;
    if !workload.once_each {
        load.run(length / 2)?;
    }
    if needs_envoy && redis::cmd("DBSIZE").query::<u64>(&mut store[0].redis()?)? == 0 {
        return Err("Envoy has not asked the service".into());
    }
    let mut capacity = f64::NAN;
    if let Some(multiple) = workload.overload {
        capacity = load.run(length)?.per_second();
        load = Load::overload(workload, port, capacity * multiple)?;
    }
    let cpu = || {
        Outcome::Ok([service.cpu_time()?, store.iter().map(Server::cpu_time).sum::<Outcome<_>>()?, cpu_time("self")?])
    };
    let before = cpu()?;
    let (account, chore) = with_chores(&service, workload, || load.run(length))?;
    let per_second = account.per_second();
    let (after, Account { answered, failed, latency, .. }) = (cpu()?, account);
    let [service_cpu, store_cpu, load_cpu] =
        [0, 1, 2].map(|at| (after[at] - before[at]).as_secs_f64() * 1e6 / answered as f64);
    Ok(Round {
        per_second,
        share_of_capacity: per_second / capacity,
        service_cpu,
        store_cpu,
        load_cpu,
        p50: latency.value_at_quantile(0.5) as f64,
        p99: latency.value_at_quantile(0.99) as f64,
        service_memory: service.megabytes("VmHWM")?,
        store_memory: store.iter().map(|server| server.megabytes("VmHWM")).sum::<Outcome<f64>>()?.abs(),
        failed,
        chore: chore.unwrap_or(start_time).as_secs_f64(),
    })
}

/// Scrapes or reloads, with a second between, for as long as the work takes. Returns how long the slowest took.
pub fn with_chores<T>(
    service: &Server,
    workload: &Workload,
    work: impl FnOnce() -> Outcome<T>,
) -> Outcome<(T, Option<Duration>)> {
    let (stop, stopped) = mpsc::channel::<()>();
    let chores = move || {
        let mut slowest = None;
        for turn in (1..).take_while(|_| matches!(workload.extra, Extra::Scrapes | Extra::Reloads)) {
            let took = if workload.extra == Extra::Scrapes { scrape(service) } else { reload(service, workload, turn) };
            slowest = slowest.max(Some(took.map_err(|error| error.to_string())?));
            if stopped.recv_timeout(Duration::from_secs(1)) != Err(RecvTimeoutError::Timeout) {
                break;
            }
        }
        Ok::<_, String>(slowest)
    };
    thread::scope(|scope| {
        let chores = scope.spawn(chores);
        let result = work();
        drop(stop);
        Ok((result?, chores.join().map_err(|_| "a chore panicked")??))
    })
}

fn scrape(service: &Server) -> Outcome<Duration> {
    let (start, mut socket) = (Instant::now(), TcpStream::connect(("127.0.0.1", service.http_port))?);
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
    io::copy(&mut socket, &mut io::sink())?;
    Ok(start.elapsed())
}

/// From the change of the file to the log line that says it is in force.
fn reload(service: &Server, workload: &Workload, turn: u64) -> Outcome<Duration> {
    let loads =
        || Outcome::Ok(fs::read_to_string(service.folder.path().join("log"))?.matches("loaded 1 domain").count());
    let before = loads()?;
    service.replace_limits(&workload.limits_file(workload.limit + turn))?;
    let start = Instant::now();
    wait_until("the limits are reloaded", || {
        thread::sleep(Duration::from_millis(20));
        Ok(loads()? > before)
    })?;
    Ok(start.elapsed())
}

fn set_up_tls(folder: &std::path::Path, variables: &mut Vec<(&str, String)>) -> Outcome<Arc<ClientConfig>> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    for (variable, pem) in
        [("GRPC_SERVER_TLS_CERT", identity.cert.pem()), ("GRPC_SERVER_TLS_KEY", identity.signing_key.serialize_pem())]
    {
        fs::write(folder.join(variable), pem)?;
        variables.push((variable, folder.join(variable).display().to_string()));
    }
    variables.push(("GRPC_SERVER_USE_TLS", "true".into()));
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    Ok(Arc::new(
        ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth(),
    ))
}

/// For every other subject, so that half of the calls have one.
fn seed_exceptions(redis: &Server, count: usize) -> Outcome<()> {
    let mut commands = redis::pipe();
    for descriptor in (0..count).map(|number| format!("user={}", 2 * number)) {
        let limits = serde_json::json!([{"requests_per_unit": 2_000_000_000_u64, "unit": "hour"}]);
        let exception =
            serde_json::json!({"domain": "bench", "descriptor": descriptor, "action": "limit", "limits": limits});
        commands.hset("w1:{exceptions}values", format!("bench\n{descriptor}"), exception.to_string());
    }
    Ok(commands.exec(&mut redis.redis()?)?)
}

/// Takes the spans of one Weir over HTTP, and throws them away.
fn start_collector() -> Outcome<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let endpoint = format!("http://{}", listener.local_addr()?);
    thread::spawn(move || {
        let mut socket = io::BufReader::new(listener.accept()?.0);
        loop {
            let head = io::BufRead::lines(&mut socket).map_while(Result::ok).take_while(|line| !line.is_empty());
            let Some(length) = head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last()
            else {
                return io::Result::Ok(());
            };
            io::copy(&mut socket.by_ref().take(length), &mut io::sink())?;
            socket.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n")?;
        }
    });
    Ok(endpoint)
}
