//! Awkward values, the keyboard, and the token.

use fantoccini::key::Key;
use serde_json::json;

use super::browser::Browser;
use super::{LIMITS, admin_get, call_as};
use crate::support::weir::Weir;

#[tokio::test]
async fn markup_in_values_stays_text() {
    let markup = "<img src=x class=made>\"'`a`&amp;</td><i class=made>";
    let weir = Weir::serve(&format!("{LIMITS}  - {{key: path, value: {}}}", json!(markup)), &[]);
    call_as(&weir, "user", markup, 3).await;
    call_as(&weir, "path", &format!("{markup}\u{202e}"), 1).await;
    call_as(&weir, "user", &markup.repeat(100), 1).await;
    let (browser, subject) = (Browser::open(weir.admin_port).await, format!("user={markup}"));
    browser.shows("#refused", &subject).await;
    browser.shows("#rules", &format!("path={markup}")).await;
    browser.shows("#unmatched .cause", &format!("{markup}\\xe2\\x80\\xae")).await;
    browser.shows("#busiest tbody tr + tr", "cut short").await;
    assert_eq!(browser.text("#busiest tbody tr + tr .actions").await, "");

    browser.click("#unmatched button").await;
    browser.shows("#trial-result", markup).await;
    browser.click("#refused [aria-label^=Exception]").await;
    browser.shows("dialog", &subject).await;
    browser.click("#action-exempt").await;
    browser.fill("#exception-note", markup).await;
    browser.click("dialog [type=submit]").await;
    browser.shows("#toast", &subject).await;
    browser.shows("#exceptions", &format!("{subject} d {markup} Exempt")).await;
    assert_eq!(call_as(&weir, "user", markup, 1).await, 1);

    assert_eq!(browser.run("return document.querySelectorAll('.made').length", &[]).await, 0);
    browser.client.set_window_size(380, 800).await.unwrap();
    let overflow = "return document.documentElement.scrollWidth - document.documentElement.clientWidth";
    assert_eq!(browser.run(overflow, &[]).await, 0);
}

#[tokio::test]
async fn the_keyboard_is_enough_and_polling_disturbs_neither_focus_nor_selection() {
    let weir = Weir::serve(LIMITS, &[]);
    call_as(&weir, "user", "ann", 4).await;
    call_as(&weir, "user", "bob", 3).await;
    let browser = Browser::open(weir.admin_port).await;
    browser.shows("#refused", "user=bob").await;

    // Bob overtakes Ann, and then others push her off the list.
    let reset = "#refused [aria-label='Reset user=ann']";
    browser.tab_to(reset).await;
    let select = "const text = document.querySelector('#busiest tbody tr + tr code').firstChild;
        getSelection().setBaseAndExtent(text, 5, text, 8)";
    browser.run(select, &[]).await;
    call_as(&weir, "user", "bob", 20).await;
    for user in ["c", "d", "e", "f", "g"] {
        call_as(&weir, "user", user, 9).await;
    }
    browser.shows("#refused tbody tr", "user=bob d 0 left · 2 per 10 years 21").await;
    browser.shows("#busiest tbody tr", "user=bob d 0 left · 2 per 10 years 23").await;
    browser.shows("#refused tbody tr:nth-child(6)", "user=ann").await;
    assert!(browser.has_focus(reset).await);
    assert_eq!(browser.run("return getSelection().toString()", &[]).await, "bob");

    browser.press(&Key::Enter).await;
    browser.shows("#toast", "Reset 1 counter of user=ann").await;
    assert_eq!(call_as(&weir, "user", "ann", 1).await, 1);

    browser.press(&format!("{}{}", Key::Tab, Key::Enter)).await;
    browser.shows("dialog", "user=ann").await;
    browser.press(&Key::Enter).await;
    browser.shows("dialog", "Fill in at least one limit.").await;
    browser.press(&Key::Right.repeat(2)).await;
    browser.tab_to("#expiry-unit").await;
    browser.press(&format!("u{}abuse{}", Key::Tab, Key::Enter)).await;
    browser.shows("#toast", "last until it restarts").await;
    assert!(browser.has_focus("#refused [aria-label='Exception user=ann']").await);
    let blocked = json!([{"domain": "d", "descriptor": "user=ann", "action": "block", "note": "abuse"}]);
    assert_eq!(admin_get(&weir, "/api/exceptions").await["exceptions"], blocked);
    assert_eq!(call_as(&weir, "user", "ann", 1).await, 0);

    browser.shows("#refused", "user=ann d Blocked by an exception").await;
    browser.shows("#exceptions", "Blocked until removed").await;
    browser.tab_to("#exceptions [aria-label^=Remove]").await;
    browser.press(&Key::Enter).await;
    browser.shows("#exceptions", "None.").await;
    assert!(browser.has_focus("#exceptions-section").await);
    assert_eq!(call_as(&weir, "user", "ann", 1).await, 1);
}

#[tokio::test]
async fn subjects_show_only_after_the_right_token() {
    let weir = Weir::serve(LIMITS, &[("WEIR_ADMIN_TOKEN", "sesame")]);
    call_as(&weir, "user", "ann", 3).await;
    let browser = Browser::open(weir.admin_port).await;
    browser.shows("#rules", "2 per 10 years").await;
    browser.shows("#refused", "This needs the admin token.").await;
    assert!(!browser.text("#token").await.contains("did not accept"));

    browser.press(&format!("barley{}", Key::Enter)).await;
    browser.shows("#token", "Weir did not accept that token.").await;
    assert!(!browser.text("body").await.contains("user=ann"));

    browser.press(&format!("sesame{}", Key::Enter)).await;
    browser.shows("#refused", "user=ann").await;
    browser.client.refresh().await.unwrap();
    browser.shows("#refused", "user=ann").await;
    assert_eq!(browser.text("#token").await, "");
}
