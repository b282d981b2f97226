//! Runs what a manifest describes as plain processes: on free loopback ports, with a folder for a root.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::{items, named, text};
use crate::support::envoy::Envoy;
use crate::support::http;
use crate::support::process::{Process, free_port};
use crate::support::weir::BINARY;

pub struct Container {
    pub process: Process,
    pub grpc_port: u16,
    pub http_port: u16,
}

impl Container {
    /// `files` are by their absolute paths in the container.
    pub fn start(command: &Value, mut env: BTreeMap<String, String>, files: &[(String, String)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let rooted =
            |text: &str| if text.starts_with('/') { format!("{}{text}", root.path().display()) } else { text.into() };
        for file in files.iter().map(|(file, _)| file).chain(env.get("GRPC_UDS")) {
            fs::create_dir_all(Path::new(&rooted(file)).parent().unwrap()).unwrap();
        }
        files.iter().for_each(|(file, text)| fs::write(rooted(file), text).unwrap());

        // In a container, a listener on loopback would be out of reach.
        assert_eq!(env.remove("HOST").unwrap(), "0.0.0.0");
        assert!(env.contains_key("GRPC_UDS") || env.remove("GRPC_HOST").unwrap() == "0.0.0.0");
        let (grpc_port, http_port) = (free_port(), free_port());
        let ports = [("GRPC_PORT", grpc_port), ("PORT", http_port), ("DEBUG_PORT", free_port())];
        env.extend(ports.map(|(name, port)| (name.into(), port.to_string())));
        env.insert("REDIS_TIMEOUT".into(), "30s".into());

        assert_eq!(command[0], "weir");
        let mut weir = Command::new(BINARY);
        weir.args(items(command).skip(1).map(|argument| rooted(text(argument))));
        weir.env_clear().envs(env.iter().map(|(name, value)| (name, rooted(value))));
        let mut process = Process::start(weir, root);
        process.wait_for_port(http_port);
        Self { process, grpc_port, http_port }
    }

    /// A container of a pod, given the `data` of its limits' ConfigMap and of its Secret. Returns once its probe passes.
    pub async fn of_pod(spec: &Value, limits: &Value, secret: &Value) -> Self {
        let value = |variable: &Value| {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let value = variable.get("value").or_else(|| secret.get(text(&source["key"])));
            assert!(value.is_some() || source["optional"] == true, "{variable}");
            Some((text(&variable["name"]).to_owned(), text(value?).to_owned()))
        };
        let env: BTreeMap<_, _> = items(&spec["env"]).filter_map(value).collect();
        let probe = &spec["startupProbe"]["httpGet"];
        let probed = &named(&spec["ports"], text(&probe["port"]))["containerPort"];
        assert_eq!(probed.to_string(), env.get("PORT").map_or("8080", String::as_str));

        let folder = text(&named(&spec["volumeMounts"], "limits")["mountPath"]);
        let file = |(name, limits): (&String, &Value)| (format!("{folder}/{name}"), text(limits).to_owned());
        let files: Vec<_> = limits.as_object().unwrap().iter().map(file).collect();
        let container = Self::start(&spec["command"], env, &files);
        assert_eq!(http::get(container.http_port, text(&probe["path"]), &[]).await.status, 200);
        container
    }
}

/// An example's Envoy, with these ports in place of others. A slow or failed call cannot pass for a verdict.
pub fn envoy(config: &Value, ports: &[(u16, u16)]) -> Envoy {
    let (mut config, front) = (config.to_string(), free_port());
    for (fixed, free) in ports.iter().chain(&[(10_000, front), (10_001, free_port())]) {
        config = config.replace(&format!(r#""port_value":{fixed}}}"#), &format!(r#""port_value":{free}}}"#));
    }
    for host in ["0.0.0.0", "weir"] {
        config = config.replace(&format!(r#""address":"{host}""#), r#""address":"127.0.0.1""#);
    }
    assert!(config.contains(r#""timeout":"0.1s""#));
    Envoy::start(&config.replace(r#""timeout":"0.1s""#, r#""timeout":"20s","failure_mode_deny":true"#), front)
}
