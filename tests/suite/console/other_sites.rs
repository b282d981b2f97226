//! A page from another origin, in the operator's browser.

use axum::Router;
use axum::response::Html;
use axum::routing::get;
use serde_json::json;
use tokio::net::TcpListener;

use super::browser::Browser;
use super::{LIMITS, admin_get, call_as};
use crate::support::process::free_port;
use crate::support::weir::Weir;

/// Says which ways of reading and driving the admin port seemed to work.
const ATTEMPTS: &str = "
    const [admin] = arguments;
    const send = (path, options) => fetch(admin + path, options).then((response) => response.ok, () => false);
    const embed = (tag, src) => new Promise((resolve) => {
        const made = Object.assign(document.createElement(tag), {src, onerror: () => resolve()});
        made.onload = () => resolve(made);
        document.body.append(made);
    });
    const headers = {'content-type': 'application/json'};
    const call = JSON.stringify({domain: 'd', descriptors: ['user=bob']});
    const exception = JSON.stringify({domain: 'd', descriptor: 'user=ann', action: 'exempt'});
    const worked = {
        page: await send('/'),
        subjects: await send('/api/subjects'),
        rules: await send('/rlconfig'),
        image: Boolean(await embed('img', admin + '/icon.svg')),
        call: await send('/api/calls', {method: 'POST', headers, body: call}),
        unasked_call: await send('/api/calls', {method: 'POST', mode: 'no-cors', headers, body: call}),
        reset: await send('/api/counters?domain=d&descriptor=user%3Dann', {method: 'DELETE'}),
        exception: await send('/api/exceptions', {method: 'PUT', headers, body: exception}),
    };
    await embed('iframe', admin + '/');
    return Object.keys(worked).filter((way) => worked[way]);";

#[tokio::test]
async fn another_origin_can_neither_read_nor_drive_nor_frame_the_admin_port() {
    let (weir, site_port) = (Weir::serve(LIMITS, &[]), free_port());
    let admin = format!("http://127.0.0.1:{}", weir.admin_port);
    let site = Router::new().route("/", get(Html(format!("<a href='{admin}/'>Console</a>"))));
    tokio::spawn(axum::serve(TcpListener::bind(("127.0.0.1", site_port)).await.unwrap(), site).into_future());
    assert_eq!(call_as(&weir, "user", "ann", 2).await, 2);

    let browser = Browser::open(site_port).await;
    assert_eq!(browser.run(ATTEMPTS, &[json!(admin)]).await, json!([]));
    browser.client.enter_frame(0).await.unwrap();
    assert_eq!(browser.run("return document.querySelector('#refused')", &[]).await, json!(null));
    browser.client.enter_parent_frame().await.unwrap();
    assert_eq!(admin_get(&weir, "/api/status").await["calls"]["admitted"], 2);
    assert_eq!(call_as(&weir, "user", "ann", 1).await, 0);

    // A link still opens the console, from where the same attempts work.
    browser.click("a").await;
    browser.shows("#refused", "user=ann").await;
    let all = json!(["page", "subjects", "rules", "image", "call", "reset", "exception"]);
    assert_eq!(browser.run(ATTEMPTS, &[json!(admin)]).await, all);
    assert_eq!(call_as(&weir, "user", "ann", 3).await, 3);
}
