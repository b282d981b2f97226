//! Settings that are given wrongly neither leak a password nor leave it in plaintext unnoticed.

use std::process::Command;

use super::ample_limits;
use crate::support::certificates::Authority;
use crate::support::process::{Process, free_port};
use crate::support::weir::{BINARY, Weir};

#[test]
fn no_value_of_a_stray_argument_is_logged() {
    let arguments = [
        &["--redis-password", "hunter2"][..],
        &["--redis-password=hunter2"],
        &["--redis-password", "--hunter2"],
        &["--redis-password hunter2"],
        &["-p", "hunter2"],
        &["-phunter2"],
        &["redis://user:hunter2@127.0.0.1"],
        &["hunter2=="],
        &["--redis-auth", "--hunter2"],
    ];
    let env = [("BACKEND_TYPE", "memory"), ("RUNTIME_ROOT", ".")];
    let weir = Weir::as_ratelimit(&[("config/limits.yaml", &ample_limits())], &arguments.concat(), &env);
    let log = weir.process.log();
    assert!(log.contains(r#"ignoring the arguments ["--redis-password", "<hidden>", "#), "{log}");
    assert!(!log.contains("hunter2"), "{log}");
}

#[tokio::test]
async fn no_error_at_the_start_shows_a_password() {
    for arguments in [
        "serve limits.yaml --redis-password hunter2",
        "serve limits.yaml --redis-password=hunter2",
        "serve limits.yaml --redis-auth user hunter2",
        "serve limits.yaml --redis-auth --hunter2 --port x",
        "serve limits.yaml --redis-auth hunter2 --redis-auth hunter2",
        "serve limits.yaml redis://:hunter2@127.0.0.1",
        "serve limits.yaml --redis-type redis://:hunter2@127.0.0.1",
        "serve limits.yaml --redis-timeout redis://127.0.0.1?password=hunter2",
        "serve redis://:hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1",
    ] {
        let mut command = Command::new(BINARY);
        command.env_clear().args(arguments.split(' '));
        let mut process = Process::start(command, tempfile::tempdir().unwrap());
        assert!(!process.exit().await.success());
        let log = process.log();
        assert!(log.contains("error: ") && !log.contains("hunter2"), "{arguments}: {log}");
    }
}

#[test]
fn certificates_for_redis_draw_one_warning_only_if_no_redis_uses_them() {
    let authority = Authority::new();
    let address = format!("127.0.0.1:{}", free_port());
    let secure_url = format!("rediss://{address}");
    let per_second = ("REDIS_PERSECOND", "true");
    for (env, warnings) in [
        (&[][..], 1),
        (&[per_second], 1),
        (&[("REDIS_PERSECOND_TLS", "true")], 1),
        (&[("REDIS_TLS", "true")], 0),
        (&[("REDIS_URL", &secure_url)], 0),
        (&[per_second, ("REDIS_TLS", "true")], 0),
        (&[per_second, ("REDIS_PERSECOND_TLS", "true")], 0),
        (&[per_second, ("REDIS_PERSECOND_URL", &secure_url)], 0),
    ] {
        let shared =
            [("REDIS_URL", &*address), ("REDIS_PERSECOND_URL", &address), ("REDIS_TLS_CACERT", &authority.certificate)];
        let log = Weir::serve(&ample_limits(), &[&shared, env].concat()).process.log();
        assert_eq!(log.matches("plaintext: REDIS_TLS is not true").count(), warnings, "{env:?}: {log}");
        assert_eq!(log.matches("plaintext").count(), warnings, "{env:?}: {log}");
    }
}
