//! An operator's day, through the real binary, Redis, Envoy and the browser.

use std::fs;
use std::process::Command;

use super::browser::Browser;
use crate::support::envoy::{Envoy, FAIL_CLOSED};
use crate::support::process::eventually;
use crate::support::redis::Redis;
use crate::support::weir::{BINARY, Weir};

const LIMITS: &str = "domain: demo
descriptors:
  - key: user
    rate_limit: {unit: year, unit_multiplier: 10, requests_per_unit: 2}
  - key: remote_address
    rate_limit: {unlimited: true}
";
const SLIP: (&str, &str) = ("descriptor_key: user", "descriptor_key: usr");

#[tokio::test]
async fn a_refused_customer_is_let_through_for_a_while_and_a_mistyped_key_is_diagnosed() {
    let redis = Redis::start();
    let [first, second] = [(); 2].map(|()| Weir::serve_on(&redis, LIMITS, &[]));
    let [at_first, at_second] = [&first, &second].map(|weir| Envoy::demo(weir.grpc_port, &[FAIL_CLOSED]));
    let browser = Browser::open(first.admin_port).await;

    // A customer is refused, and the console shows them on top.
    assert_eq!(at_first.statuses("ann", 3).await, [200, 200, 429]);
    assert_eq!(at_first.statuses("zoe", 5).await, [200, 200, 429, 429, 429]);
    assert_eq!(at_second.get_as("zoe").await.status, 429);
    browser.shows("#refused tbody tr", "user=zoe demo 0 left · 2 per 10 years 3").await;

    // An exception set there lets them, and only them, through on the other replica.
    browser.click("#refused tbody tr [aria-label^=Exception]").await;
    browser.shows("dialog", "user=zoe").await;
    browser.fill("#limit-0", "1000000").await;
    browser.fill("#exception-note", "launch day").await;
    browser.click("dialog [type=submit]").await;
    browser.shows("#exceptions", "user=zoe demo launch day 1,000,000 per 10 years expires in").await;
    browser.shows("#exceptions-scope", "All replicas").await;
    eventually("the other replica admits her", async || at_second.get_as("zoe").await.status == 200).await;
    assert_eq!(at_second.statuses("zoe", 3).await, [200; 3]);
    assert_eq!(at_second.get_as("ann").await.status, 429);

    // It expires. It is cut short only now, so that nothing above races the clock.
    browser.click("#exceptions [aria-label^=Edit]").await;
    browser.shows("dialog", "now 1,000,000").await;
    browser.click("#expiry-unit [value=second]").await;
    browser.fill("#expiry-count", "4").await;
    browser.click("dialog [type=submit]").await;
    browser.shows("#exceptions", "None.").await;
    eventually("the other replica refuses her again", async || at_second.get_as("zoe").await.status == 429).await;

    // With a mistyped key nobody is limited, and the console, `explain` and `check` each say why.
    let mistyped = Envoy::demo(first.grpc_port, &[FAIL_CLOSED, SLIP]);
    assert_eq!(mistyped.statuses("zoe", 3).await, [200; 3]);
    browser.shows("#unmatched", "usr=zoe demo No rule at the top level has the key usr. Did you mean user?").await;

    let folder = first.process.folder.path();
    fs::write(folder.join("envoy.yaml"), include_str!("../../../envoy/envoy.yaml").replace(SLIP.0, SLIP.1)).unwrap();
    for command in ["explain limits.yaml demo usr=zoe", "check limits.yaml --envoy envoy.yaml"] {
        let output = Command::new(BINARY).env_clear().current_dir(folder).args(command.split(' ')).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(said.contains("has the key `usr`. Did you mean `user`?"), "weir {command} said:\n{said}");
    }
}
