//! Starts the binary under the name `ratelimit`, on files that a test lays out for itself.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::support::process::{Process, free_port};
use crate::support::weir::{BINARY, Weir};

/// Adds only loopback hosts and free ports to `env`, and does not wait for them.
pub fn spawn(env: &[(&str, &str)]) -> Weir {
    let folder = tempfile::tempdir().unwrap();
    symlink(BINARY, folder.path().join("ratelimit")).unwrap();
    let mut command = Command::new(folder.path().join("ratelimit"));
    let (grpc_port, http_port, admin_port) = (free_port(), free_port(), free_port());
    let ports = [("GRPC_PORT", grpc_port), ("PORT", http_port), ("DEBUG_PORT", admin_port)];
    command.env_clear().envs(ports.map(|(name, port)| (name, port.to_string())));
    command.envs([("HOST", "127.0.0.1"), ("GRPC_HOST", "127.0.0.1")]).envs(env.iter().copied());
    Weir { process: Process::start(command, folder), grpc_port, http_port, admin_port }
}

pub fn start(env: &[(&str, &str)]) -> Weir {
    let mut weir = spawn(env);
    weir.process.wait_for_port(weir.http_port);
    weir
}

/// With no Redis and no StatsD.
pub fn standalone(env: &[(&str, &str)]) -> Weir {
    start(&[STANDALONE, env].concat())
}

/// What it says as it refuses to start.
pub async fn refusal(env: &[(&str, &str)]) -> String {
    let mut weir = spawn(&[STANDALONE, env].concat());
    assert!(weir.process.exit().await.code().is_some_and(|code| code != 0));
    weir.process.log()
}

const STANDALONE: &[(&str, &str)] = &[("BACKEND_TYPE", "memory"), ("USE_STATSD", "false")];

/// Points a link elsewhere in one step.
pub fn relink(link: &Path, target: impl AsRef<Path>) {
    let temporary = link.with_file_name("..link_tmp");
    symlink(target, &temporary).unwrap();
    fs::rename(temporary, link).unwrap();
}

/// Writes or updates a ConfigMap or Secret volume in the steps that the kubelet takes.
pub fn mount(volume: &Path, version: &str, files: &[(&str, &str)]) {
    let (data, current) = (volume.join("..data"), format!("..{version}"));
    fs::create_dir_all(volume.join(&current)).unwrap();
    files.iter().for_each(|(name, text)| fs::write(volume.join(&current).join(name), text).unwrap());
    let previous = fs::read_link(&data);
    relink(&data, current);
    for (name, _) in files.iter().filter(|(name, _)| !volume.join(name).is_symlink()) {
        symlink(Path::new("..data").join(name), volume.join(name)).unwrap();
    }
    let entries = volume.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|path| !path.exists()).for_each(|dangling| fs::remove_file(dangling).unwrap());
    if let Ok(previous) = previous {
        fs::remove_dir_all(volume.join(previous)).unwrap();
    }
}
