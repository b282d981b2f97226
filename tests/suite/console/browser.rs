//! Headless Chromium, which ends when the test does.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::thread;
use std::time::Duration;

use fantoccini::actions::{InputSource, KeyAction, KeyActions};
use fantoccini::elements::Element;
use fantoccini::key::Key;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::support::process::{Process, eventually, free_port, tool};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1600",
    // Chromium quits when this pipe closes, so it ends even if its driver is killed.
    "--remote-debugging-pipe",
];

/// More browsers at once would starve the other tests on a small machine.
static BROWSERS: Semaphore = Semaphore::const_new(2);

pub struct Browser {
    pub client: Client,
    port: u16,
    last_read: Mutex<String>,
    _driver: Process,
    _turn: SemaphorePermit<'static>,
}

impl Browser {
    /// Opens the front page on this loopback port.
    pub async fn open(page_port: u16) -> Self {
        let turn = BROWSERS.acquire().await.unwrap();
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let is_root = folder.path().metadata().unwrap().uid() == 0;
        let mut command = Command::new(tool("chromedriver"));
        command.arg(format!("--port={port}"));
        command.envs(["TMPDIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, folder.path())));
        let mut driver = Process::start(command, folder);
        driver.wait_for_port(port);

        let flags: Vec<_> = FLAGS.into_iter().chain(is_root.then_some("--no-sandbox")).collect();
        let client = ClientBuilder::new(HttpConnector::new())
            .capabilities([("goog:chromeOptions".to_owned(), json!({"args": flags}))].into_iter().collect())
            .connect(&format!("http://127.0.0.1:{port}"))
            .await
            .unwrap();
        let browser = Self { client, port, last_read: Mutex::default(), _driver: driver, _turn: turn };
        browser.visit(page_port).await;
        browser
    }

    pub async fn visit(&self, port: u16) {
        self.client.goto(&format!("http://127.0.0.1:{port}/")).await.unwrap();
    }

    /// Runs the body of an async function.
    pub async fn run(&self, script: &str, arguments: &[Value]) -> Value {
        self.client.execute(&format!("return (async () => {{ {script} }})()"), arguments.to_vec()).await.unwrap()
    }

    /// What the first match shows, with each run of white space as one space. Empty if there is none in view.
    pub async fn text(&self, selector: &str) -> String {
        let script = "const found = document.querySelector(arguments[0]);
            return found?.checkVisibility() ? found.innerText : ''";
        let text = self.run(script, &[selector.into()]).await;
        let text = text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
        self.last_read.lock().clone_from(&text);
        text
    }

    /// Waits until it does.
    pub async fn shows(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), async || self.text(selector).await.contains(text)).await;
    }

    pub async fn find(&self, selector: &str) -> Element {
        eventually(&format!("{selector} is there"), async || self.client.find(Locator::Css(selector)).await.is_ok())
            .await;
        self.client.find(Locator::Css(selector)).await.unwrap()
    }

    pub async fn click(&self, selector: &str) {
        self.find(selector).await.click().await.unwrap();
    }

    pub async fn fill(&self, selector: &str, text: &str) {
        let field = self.find(selector).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    /// Types into whatever has the focus.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|value| [KeyAction::Down { value }, KeyAction::Up { value }]);
        self.client.perform_actions(strokes.fold(KeyActions::new("keyboard".into()), KeyActions::then)).await.unwrap();
    }

    pub async fn has_focus(&self, selector: &str) -> bool {
        self.run("return document.activeElement.matches(arguments[0])", &[selector.into()]).await == true
    }

    pub async fn tab_to(&self, selector: &str) {
        for _ in 0..60 {
            if self.has_focus(selector).await {
                return;
            }
            self.press(&Key::Tab).await;
        }
        panic!("the Tab key does not reach {selector}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- last read from the page: {:?}", self.last_read.lock());
        }
        // The driver answers once the browser has quit.
        let _ = TcpStream::connect(("127.0.0.1", self.port)).and_then(|mut socket| {
            socket.set_read_timeout(Some(Duration::from_secs(20)))?;
            socket.write_all(b"GET /shutdown HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")?;
            socket.read(&mut [0])
        });
    }
}
