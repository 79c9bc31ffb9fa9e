//! Headless Chromium, and what a person does in it.

use std::{os::unix::fs::MetadataExt, panic::AssertUnwindSafe, process::Stdio};

use axum::http::Method;
use fantoccini::{Client, ClientBuilder, Locator, elements::Element, wd::WebDriverCompatibleCommand};
use futures_util::FutureExt;
use hyper_util::client::legacy::connect::HttpConnector;
use jobgate::testing::eventually;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};
use url::{ParseError, Url};

use crate::http::Site;

pub struct Browser(pub Client);

/// Runs `steps` in a browser, and closes it even if they panic.
pub async fn in_chromium(steps: impl AsyncFnOnce(&Browser)) {
    let mut driver = Command::new("chromedriver");
    driver.arg("--port=0").stdout(Stdio::piped()).kill_on_drop(true);
    let mut driver = driver.spawn().expect("chromedriver is on the PATH: install Chromium and its driver");
    let mut lines = BufReader::new(driver.stdout.take().unwrap()).lines();
    let port = loop {
        let line = lines.next_line().await.unwrap().expect("chromedriver starts");
        if let Some((_, port)) = line.split_once("started successfully on port ") {
            break port.trim_end_matches('.').to_owned();
        }
    };
    let profile = tempfile::tempdir().unwrap();
    let mut flags = format!(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900 --user-data-dir={}",
        profile.path().display()
    );
    // Chromium's sandbox does not start as root.
    if profile.path().metadata().unwrap().uid() == 0 {
        flags += " --no-sandbox";
    }
    let options = json!({ "goog:chromeOptions": { "args": Vec::from_iter(flags.split(' ')) } });
    let mut builder = ClientBuilder::new(HttpConnector::new());
    builder.capabilities(options.as_object().unwrap().clone());
    let browser = Browser(builder.connect(&format!("http://127.0.0.1:{port}")).await.unwrap());
    let outcome = AssertUnwindSafe(steps(&browser)).catch_unwind().await;
    browser.0.close().await.unwrap();
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

/// A command of Chromium's own protocol, and its parameters.
#[derive(Debug)]
struct DevTools(&'static str, Value);

impl WebDriverCompatibleCommand for DevTools {
    fn endpoint(&self, driver: &Url, session: Option<&str>) -> Result<Url, ParseError> {
        driver.join(&format!("session/{}/goog/cdp/execute", session.unwrap()))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(json!({ "cmd": self.0, "params": self.1 }).to_string()))
    }
}

impl Browser {
    pub async fn open(&self, site: &Site, path: &str) {
        self.0.goto(&format!("http://{}{path}", site.host)).await.unwrap();
    }

    /// Gives the screen this size. A window cannot be made as narrow as a phone.
    pub async fn resize(&self, width: u32, height: u32) {
        let size = json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.0.issue_cmd(DevTools("Emulation.setDeviceMetricsOverride", size)).await.unwrap();
    }

    /// Adds these headers to every request from now on.
    pub async fn send_headers(&self, headers: &[(&str, &str)]) {
        let headers = Value::from_iter(headers.iter().copied());
        self.0.issue_cmd(DevTools("Network.enable", json!({}))).await.unwrap();
        self.0.issue_cmd(DevTools("Network.setExtraHTTPHeaders", json!({ "headers": headers }))).await.unwrap();
    }

    /// Where a side of an element is on the screen, or its width or height.
    pub async fn measure(&self, selector: &str, side: &str) -> f64 {
        self.evaluate(&format!("document.querySelector('{selector}').getBoundingClientRect().{side}"))
            .await
            .as_f64()
            .unwrap()
    }

    async fn find(&self, selector: &str) -> Element {
        self.0.wait().for_element(Locator::Css(selector)).await.expect(selector)
    }

    /// What is visible of an element's text.
    pub async fn text(&self, selector: &str) -> Option<String> {
        self.0.find(Locator::Css(selector)).await.ok()?.text().await.ok()
    }

    /// Waits until the element is visible with this in its text.
    pub async fn sees(&self, selector: &str, wanted: &str) {
        let shows = async || self.text(selector).await.is_some_and(|text| text.contains(wanted));
        eventually(&format!("{selector} shows {wanted:?}"), shows).await;
    }

    pub async fn click(&self, selector: &str) {
        self.find(selector).await.click().await.unwrap();
    }

    /// Unfolds the form that sends this control.
    pub async fn unfold(&self, control: &str) {
        self.click(&format!("details:has(#{control}-form) summary")).await;
    }

    /// Replaces a field's text. A line break is the Enter key.
    pub async fn fill(&self, selector: &str, text: &str) {
        let field = self.find(selector).await;
        field.clear().await.unwrap();
        field.send_keys(text).await.unwrap();
    }

    pub async fn value(&self, selector: &str) -> String {
        self.find(selector).await.prop("value").await.unwrap().unwrap()
    }

    /// Presses Enter on whatever has the focus.
    pub async fn enter(&self) {
        self.0.active_element().await.unwrap().send_keys("\u{e007}").await.unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.0.execute(&format!("return {expression}"), Vec::new()).await.unwrap()
    }
}
