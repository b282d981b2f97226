//! TLS and mutual TLS on the gRPC port.

use std::fs;

use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use super::allowing;
use super::launch::mount;
use crate::support::certificates::{Authority, Identity};
use crate::support::grpc::Client;
use crate::support::process::eventually;
use crate::support::weir::Weir;

const NAME: &str = "weir.test";

fn serve(server: &Identity, env: &[(&str, &str)]) -> Weir {
    let tls = [
        ("GRPC_SERVER_USE_TLS", "true"),
        ("GRPC_SERVER_TLS_CERT", &server.certificate),
        ("GRPC_SERVER_TLS_KEY", &server.key),
    ];
    Weir::serve(&allowing("d", 1_000_000), &[&tls, env].concat())
}

fn read(path: &str) -> String {
    fs::read_to_string(path).unwrap()
}

/// A new connection, if a call on it is answered.
async fn connect(weir: &Weir, trusted: &Authority, identity: Option<&Identity>) -> Option<Client> {
    let mut tls =
        ClientTlsConfig::new().domain_name(NAME).ca_certificate(Certificate::from_pem(read(&trusted.certificate)));
    if let Some(Identity { certificate, key }) = identity {
        tls = tls.identity(tonic::transport::Identity::from_pem(read(certificate), read(key)));
    }
    let endpoint = Channel::from_shared(format!("https://127.0.0.1:{}", weir.grpc_port)).unwrap();
    let client = Client { channel: endpoint.tls_config(tls).unwrap().connect().await.ok()? };
    client.admits("user=a").await.ok().map(|_| client)
}

#[tokio::test]
async fn a_tls_port_serves_no_plaintext() {
    let authority = Authority::new();
    let weir = serve(&authority.issue_rsa(NAME), &[]);
    assert!(connect(&weir, &authority, None).await.is_some());
    let channel = Channel::from_shared(format!("http://127.0.0.1:{}", weir.grpc_port)).unwrap().connect_lazy();
    assert!(Client { channel }.admits("user=a").await.is_err());
    weir.process.until_logged("refused a TLS client").await;
}

#[tokio::test]
async fn only_the_given_authority_is_trusted_for_clients() {
    let (authority, system) = (Authority::new(), Authority::new());
    let env = [("GRPC_CLIENT_TLS_CACERT", &*authority.certificate), ("SSL_CERT_FILE", &system.certificate)];
    let weir = serve(&authority.issue(NAME), &env);
    assert!(connect(&weir, &authority, Some(&authority.issue_rsa("*.envoy-gateway-system"))).await.is_some());
    for stranger in [None, Some(&system.issue("envoy.test")), Some(&system.self_signed("envoy.test", 4000))] {
        assert!(connect(&weir, &authority, stranger).await.is_none());
    }
}

#[tokio::test]
async fn a_client_may_be_its_own_authority_until_it_expires() {
    let authority = Authority::new();
    for (year, accepted) in [(4000, true), (2000, false)] {
        let client = authority.self_signed("envoy.test", year);
        let weir = serve(&authority.issue(NAME), &[("GRPC_CLIENT_TLS_CACERT", &client.certificate)]);
        assert_eq!(connect(&weir, &authority, Some(&client)).await.is_some(), accepted);
    }
}

#[tokio::test]
async fn a_client_needs_the_name_that_is_asked_for() {
    let authority = Authority::new();
    for (wanted, names) in [
        ("envoy.edge.test", &[("envoy.edge.test", true), ("*.edge.test", true), ("other.edge.test", false)][..]),
        ("192.0.2.1", &[("192.0.2.1", true), ("192.0.2.2", false)]),
        ("envoy.edge", &[("envoy.edge", true), ("*.edge", false)]),
    ] {
        let env = [("GRPC_CLIENT_TLS_CACERT", &*authority.certificate), ("GRPC_CLIENT_TLS_SAN", wanted)];
        let weir = serve(&authority.issue(NAME), &env);
        for &(name, accepted) in names {
            assert_eq!(connect(&weir, &authority, Some(&authority.issue(name))).await.is_some(), accepted, "{name}");
        }
    }
}

#[tokio::test]
async fn new_connections_use_a_replaced_authority_and_certificate() {
    let (old, new, volume) = (Authority::new(), Authority::new(), tempfile::tempdir().unwrap());
    let publish = |version, authority: &Authority| {
        let Identity { certificate, key } = authority.issue(NAME);
        let (ca, certificate, key) = (read(&authority.certificate), read(&certificate), read(&key));
        mount(volume.path(), version, &[("ca.crt", &ca), ("tls.crt", &certificate), ("tls.key", &key)]);
    };
    let path = |name| volume.path().join(name).display().to_string();
    publish("1", &old);
    let server = Identity { certificate: path("tls.crt"), key: path("tls.key") };
    let weir = serve(&server, &[("GRPC_CLIENT_TLS_CACERT", &path("ca.crt"))]);
    let (old_client, new_client) = (old.issue("envoy.test"), new.issue("envoy.test"));
    let open = connect(&weir, &old, Some(&old_client)).await.unwrap();
    assert!(connect(&weir, &old, Some(&new_client)).await.is_none());

    publish("2", &new);
    eventually("the new files are in use", async || connect(&weir, &new, Some(&new_client)).await.is_some()).await;
    assert!(connect(&weir, &new, Some(&old_client)).await.is_none());
    assert!(open.admits("user=a").await.unwrap());
}

#[tokio::test]
async fn a_certificate_waits_for_its_key() {
    let (old, new) = (Authority::new(), Authority::new());
    let (server, renewed) = (old.issue(NAME), new.issue(NAME));
    let weir = serve(&server, &[]);
    fs::copy(renewed.certificate, server.certificate).unwrap();
    weir.process.until_logged("keeping the last good TLS certificates").await;
    assert!(connect(&weir, &old, None).await.is_some());
    fs::copy(renewed.key, server.key).unwrap();
    eventually("the new pair is in use", async || connect(&weir, &new, None).await.is_some()).await;
}
