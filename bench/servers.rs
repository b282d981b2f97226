//! Starts the servers of one round on free loopback ports, and reads what they use.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::Outcome;
use crate::envoy::start_envoy;
use crate::workloads::{Protocol, RULES, Store, Workload};

const LOOPBACK: &str = "127.0.0.1";

pub enum Contender {
    Weir(PathBuf),
    EarlierWeir(PathBuf),
    Ratelimit(PathBuf),
    Limitador(PathBuf),
    /// An Envoy that asks nobody.
    NoFilter,
}

pub struct Server {
    child: Child,
    pub folder: TempDir,
    /// A store's port, or a service's for gRPC.
    pub port: u16,
    pub http_port: u16,
}

pub fn free_ports<const N: usize>() -> Outcome<[u16; N]> {
    let held = (0..N).map(|_| TcpListener::bind((LOOPBACK, 0))).collect::<Result<Vec<_>, _>>()?;
    Ok(held.iter().map(|listener| Ok(listener.local_addr()?.port())).collect::<Outcome<Vec<_>>>()?[..].try_into()?)
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> Outcome<bool>) -> Outcome<()> {
    let start = Instant::now();
    while !holds()? {
        if start.elapsed() > Duration::from_secs(60) {
            return Err(format!("gave up waiting until {what}").into());
        }
        sleep(Duration::from_millis(2));
    }
    Ok(())
}

impl Server {
    pub fn start(command: &mut Command, folder: TempDir, port: u16, http_port: u16) -> Outcome<Self> {
        let log = File::create(folder.path().join("log"))?;
        let child = command.current_dir(&folder).stdout(log.try_clone()?).stderr(log).spawn();
        let mut server = Self {
            child: child.map_err(|error| format!("{:?}: {error}", command.get_program()))?,
            folder,
            port,
            http_port,
        };
        wait_until("the server listens", || match server.child.try_wait()? {
            Some(_) => Err(fs::read_to_string(server.folder.path().join("log"))?.into()),
            None => Ok(TcpStream::connect((LOOPBACK, port)).is_ok()),
        })?;
        Ok(server)
    }

    pub fn address(&self) -> String {
        format!("{LOOPBACK}:{}", self.port)
    }

    pub fn redis(&self) -> Outcome<redis::Connection> {
        Ok(redis::Client::open(format!("redis://{}", self.address()))?.get_connection()?)
    }

    pub fn cpu_time(&self) -> Outcome<Duration> {
        cpu_time(&self.child.id().to_string())
    }

    /// `VmHWM` is the peak, and `VmRSS` the present.
    pub fn megabytes(&self, field: &str) -> Outcome<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).ok_or("no memory figure")?;
        Ok(line.split_whitespace().nth(1).unwrap_or_default().parse::<f64>()? * 1_024.0 / 1e6)
    }

    /// In one step, as a ConfigMap changes.
    pub fn replace_limits(&self, text: &str) -> Outcome<()> {
        fs::write(self.folder.path().join("next"), text)?;
        Ok(fs::rename(self.folder.path().join("next"), self.folder.path().join("config/limits.yaml"))?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// User and system time, which the kernel gives in hundredths of a second.
pub fn cpu_time(process: &str) -> Outcome<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields: Vec<_> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
    Ok(Duration::from_millis(10 * (fields[11].parse::<u64>()? + fields[12].parse::<u64>()?)))
}

pub fn start_store(store: Store) -> Outcome<Vec<Server>> {
    let start = |program: &str, arguments: &str| {
        let [port, bus] = free_ports()?;
        let arguments = arguments.replace("PORT", &port.to_string()).replace("BUS", &bus.to_string());
        Server::start(Command::new(program).args(arguments.split(' ')), tempfile::tempdir()?, port, bus)
    };
    let redis = format!("--bind {LOOPBACK} --port PORT --save ");
    match store {
        Store::Embedded => Ok(Vec::new()),
        Store::Redis => Ok(vec![start("redis-server", &redis)?]),
        Store::Memcached => Ok(vec![start("memcached", &format!("-l {LOOPBACK} -p PORT -u nobody -m 1024"))?]),
        Store::Cluster => {
            let nodes =
                (0..3).map(|_| start("redis-server", &format!("{redis} --cluster-enabled yes --cluster-port BUS")));
            form_cluster(nodes.collect::<Outcome<_>>()?)
        }
    }
}

fn form_cluster(nodes: Vec<Server>) -> Outcome<Vec<Server>> {
    for (index, node) in nodes.iter().enumerate() {
        let slots: Vec<usize> = (index * 16_384 / nodes.len()..(index + 1) * 16_384 / nodes.len()).collect();
        redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.redis()?)?;
        redis::cmd("CLUSTER")
            .arg("MEET")
            .arg(LOOPBACK)
            .arg(nodes[0].port)
            .arg(nodes[0].http_port)
            .exec(&mut node.redis()?)?;
    }
    for node in &nodes {
        wait_until("the cluster forms", || {
            Ok(redis::cmd("CLUSTER").arg("INFO").query::<String>(&mut node.redis()?)?.contains("state:ok"))
        })?;
    }
    Ok(nodes)
}

impl Contender {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Weir(_) => "Weir",
            Self::EarlierWeir(_) => "earlier Weir",
            Self::NoFilter => "no filter",
            Self::Ratelimit(_) => "ratelimit",
            Self::Limitador(_) => "Limitador",
        }
    }

    pub fn can_run(&self, workload: &Workload) -> bool {
        match self {
            Self::Weir(_) | Self::EarlierWeir(_) => true,
            Self::Ratelimit(_) => workload.for_peers && workload.store != Store::Embedded,
            Self::Limitador(_) => workload.for_peers && workload.store != Store::Cluster,
            Self::NoFilter => workload.protocol == Protocol::ThroughEnvoy,
        }
    }

    pub fn is_peer(&self) -> bool {
        matches!(self, Self::Ratelimit(_) | Self::Limitador(_))
    }

    /// Weir runs with its defaults, and each peer with the best settings known for it.
    pub fn start(&self, workload: &Workload, store: &[Server], variables: &[(&str, String)]) -> Outcome<Server> {
        let (folder, [grpc, http, admin, prometheus]) = (tempfile::tempdir()?, free_ports()?);
        let (Self::Weir(program) | Self::EarlierWeir(program) | Self::Ratelimit(program) | Self::Limitador(program)) =
            self
        else {
            return start_envoy(None);
        };
        let mut command = Command::new(fs::canonicalize(program)?);
        command.env_clear().envs(workload.environment.iter().copied()).envs(variables.iter().cloned());
        command.envs(
            [("GRPC_PORT", grpc), ("PORT", http), ("DEBUG_PORT", admin)].map(|(name, port)| (name, port.to_string())),
        );
        command
            .envs(["GRPC_HOST", "HOST", "DEBUG_HOST"].map(|name| (name, LOOPBACK)))
            .env("PROMETHEUS_ADDR", format!("{LOOPBACK}:{prometheus}"));
        let addresses = store.iter().map(Server::address).collect::<Vec<_>>().join(",");
        let mut limits = workload.limits_file(workload.limit);
        match self {
            Self::Weir(_) | Self::EarlierWeir(_) | Self::NoFilter => {
                command.args(["serve", "config"]).args(match workload.store {
                    Store::Embedded => vec![],
                    Store::Redis => vec!["--redis-url", &addresses],
                    Store::Cluster => vec!["--redis-url", &addresses, "--redis-type", "cluster"],
                    Store::Memcached => vec!["--memcache-host-port", &addresses, "--backend-type", "memcache"],
                });
            }
            Self::Ratelimit(_) => configure_ratelimit(&mut command, workload, &addresses, folder.path()),
            Self::Limitador(_) => {
                command.args(["-b", LOOPBACK, "-B", LOOPBACK, "-p", &grpc.to_string(), "-P", &http.to_string()]);
                command
                    .args(workload.environment.contains(&("LOG_LEVEL", "debug")).then_some("-vvv"))
                    .arg("config/limits.yaml");
                match workload.store {
                    Store::Embedded => command.args(["memory", "-c", "2000000"]),
                    _ => command.args(["redis", &format!("redis://{addresses}")]),
                };
                limits = limitador_limits(workload);
            }
        }
        fs::create_dir(folder.path().join("config"))?;
        fs::write(folder.path().join("config/limits.yaml"), limits)?;
        Server::start(&mut command, folder, grpc, http)
    }
}

fn configure_ratelimit(command: &mut Command, workload: &Workload, redis: &str, folder: &Path) {
    command.env("RUNTIME_ROOT", folder).envs([
        ("RUNTIME_WATCH_ROOT", "false"),
        ("REDIS_SOCKET_TYPE", "tcp"),
        ("REDIS_URL", redis),
    ]);
    command.envs([("REDIS_POOL_SIZE", "2"), ("GOGC", "400"), ("USE_STATSD", "false"), ("DISABLE_STATS", "true")]);
    if workload.store == Store::Cluster {
        command.envs([("REDIS_TYPE", "cluster"), ("REDIS_CLUSTER_PIPELINE_PARALLELISM", "0")]);
    }
    // Waiting for company helps only where calls come at full speed.
    command.envs(
        (workload.in_flight * workload.connections > 1 && workload.pace.is_none())
            .then_some(("REDIS_PIPELINE_WINDOW", "150us")),
    );
    command.envs((workload.name == "flood").then_some(("LOCAL_CACHE_SIZE_IN_BYTES", "10000000")));
}

fn limitador_limits(workload: &Workload) -> String {
    let limit = |(index, (key, _)): (usize, &(&str, &str))| {
        let seconds = RULES.iter().find(|rule| rule.0 == *key).map_or(0, |rule| rule.2);
        let variable = format!("descriptors[{index}].{key}");
        format!(
            "- {{namespace: bench, max_value: {}, seconds: {seconds}, conditions: [], variables: [{variable:?}]}}\n",
            workload.limit
        )
    };
    workload.descriptors.iter().enumerate().map(limit).collect()
}
