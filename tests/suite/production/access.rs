//! Reaching Redis: sockets, passwords and TLS.

use std::fs;

use super::rig::{ample_limits, tls_config, until_serving};
use crate::support::certificates::Authority;
use crate::support::process::free_port;
use crate::support::redis::Redis;
use crate::support::weir::Weir;

#[tokio::test]
async fn by_a_unix_socket() {
    let redis = Redis::start_with("redis-server", "unixsocket redis.sock");
    let path = redis.process.folder.path().join("redis.sock").display().to_string();
    for url in [format!("unix://{path}"), path] {
        until_serving(&Weir::serve(&ample_limits(), &[("REDIS_SOCKET_TYPE", "unix"), ("REDIS_URL", &url)])).await;
    }
}

#[tokio::test]
async fn with_a_login_and_database_in_the_url_or_beside_it() {
    let redis = Redis::start_with("redis-server", "requirepass plain\nuser ann on >p:a/s@s ~* +@all");
    let address = redis.address();
    for (url, auth) in
        [(&address, "plain"), (&address, "ann:p:a/s@s"), (&format!("redis://ann:p:a%2Fs%40s@{address}/3"), "")]
    {
        until_serving(&Weir::serve(&ample_limits(), &[("REDIS_URL", url), ("REDIS_AUTH", auth)])).await;
    }
    assert!(redis.info("db0").starts_with("keys=1,") && redis.info("db3").starts_with("keys=1,"));
}

#[tokio::test]
async fn the_password_file_is_read_again_on_reconnecting() {
    let redis = Redis::start_with("redis-server", "requirepass other\nuser weir on >first ~* +@all");
    let file = redis.process.folder.path().join("password");
    fs::write(&file, "first\n").unwrap();
    let url = format!("redis://weir@{}", redis.address());
    let weir =
        Weir::serve(&ample_limits(), &[("REDIS_URL", &url), ("WEIR_REDIS_PASSWORD_FILE", file.to_str().unwrap())]);
    until_serving(&weir).await;

    redis.run::<()>("ACL SETUSER weir resetpass >second");
    redis.run::<()>("CLIENT KILL USER weir");
    weir.process.until_logged("rejected the user name or password").await;
    fs::write(&file, "second\r\n").unwrap();
    until_serving(&weir).await;
}

#[tokio::test]
async fn over_tls_only_with_the_right_authority_name_and_client_certificate() {
    let (authority, stranger, port) = (Authority::new(), Authority::new(), free_port());
    let _redis = Redis::start_with("redis-server", &tls_config(&authority, "localhost", port));
    let (identity, unknown) = (authority.issue("weir"), stranger.issue("weir"));
    let (by_name, by_address) = (format!("rediss://localhost:{port}"), format!("rediss://127.0.0.1:{port}"));
    let serve = |changes: &[(&str, &str)]| {
        let right = [
            ("REDIS_URL", &*by_name),
            ("REDIS_TLS_CACERT", &authority.certificate),
            ("REDIS_TLS_CLIENT_CERT", &identity.certificate),
            ("REDIS_TLS_CLIENT_KEY", &identity.key),
        ];
        Weir::serve(&ample_limits(), &[&right, changes].concat())
    };
    let any_name = ("REDIS_TLS_SKIP_HOSTNAME_VERIFICATION", "true");
    until_serving(&serve(&[])).await;
    until_serving(&serve(&[("REDIS_URL", &by_address), any_name])).await;

    let plain = format!("localhost:{port}");
    for (changes, cause) in [
        (&[("REDIS_URL", &*by_address)][..], "not valid for name"),
        (&[("REDIS_TLS_CACERT", &stranger.certificate), any_name], "UnknownIssuer"),
        (&[("REDIS_TLS_CLIENT_CERT", ""), ("REDIS_TLS_CLIENT_KEY", "")], "REDIS_TLS_CLIENT_CERT"),
        (
            &[("REDIS_TLS_CLIENT_CERT", &unknown.certificate), ("REDIS_TLS_CLIENT_KEY", &unknown.key)],
            "REDIS_TLS_CLIENT_CERT",
        ),
        (&[("REDIS_URL", &plain)], "REDIS_TLS"),
    ] {
        let weir = serve(changes);
        weir.process.until_logged(cause).await;
        weir.client().await.admits("user=a").await.unwrap_err();
    }
}
