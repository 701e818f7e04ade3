//! Drives Chromium by its DevTools protocol, and sees a page as its user does.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use garoa_harness::until;
use serde_json::{Value, json};
use tungstenite::WebSocket;

use crate::Running;

/// With its profile in `folder`, and no way to anything but loopback.
pub fn chromium(folder: &Path) -> Result<Command> {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1");
    chromium.args((folder.metadata()?.uid() == 0).then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", folder.join("profile").display())).stderr(Stdio::null());
    Ok(chromium)
}

pub struct Browser {
    socket: WebSocket<TcpStream>,
    /// Of its one tab.
    session: Option<String>,
    /// Uncaught exceptions, and whatever the page's security policy has stopped.
    pub complaints: Vec<Value>,
    _process: Running,
}

impl Browser {
    pub fn open(folder: &Path, url: &str) -> Result<Browser> {
        // It has not been given the deployment's authority.
        let flags =
            ["--remote-debugging-port=0", "--ignore-certificate-errors", "--force-prefers-reduced-motion"];
        let _process = Running(chromium(folder)?.args(flags).spawn()?);
        let read = || fs::read_to_string(folder.join("profile/DevToolsActivePort"));
        until("Chromium", || Ok(read()?.contains("/devtools/")))?;
        let text = read()?;
        let (port, path) = text.split_once('\n').context("no port")?;
        let stream = TcpStream::connect(format!("127.0.0.1:{port}"))?;
        stream.set_read_timeout(Some(Duration::from_secs(90)))?;
        let (socket, _) = tungstenite::client(format!("ws://127.0.0.1:{port}{path}"), stream)
            .map_err(|error| anyhow!("{error}"))?;

        let mut browser = Browser { socket, session: None, complaints: Vec::new(), _process };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        let attached =
            browser.call("Target.attachToTarget", json!({ "targetId": tab["targetId"], "flatten": true }))?;
        browser.session = attached["sessionId"].as_str().map(Into::into);
        browser.call("Runtime.enable", json!({}))?;
        browser.call("Log.enable", json!({}))?;
        browser.look(1280, "light")?;
        browser.call("Page.navigate", json!({ "url": url })).map(|_| browser)
    }

    fn call(&mut self, method: &str, params: Value) -> Result<Value> {
        let mut request = json!({ "id": 1, "method": method, "params": params });
        if let Some(session) = &self.session {
            request["sessionId"] = session.as_str().into();
        }
        self.socket.send(request.to_string().into())?;
        loop {
            let mut message: Value = serde_json::from_str(self.socket.read()?.to_text()?)?;
            if message["id"] == 1 {
                ensure!(message["error"].is_null(), "{method}: {message}");
                return Ok(message["result"].take());
            }
            if message["method"] == "Runtime.exceptionThrown"
                || message["params"]["entry"]["source"] == "security"
            {
                self.complaints.push(message);
            }
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let mut outcome =
            self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))?;
        ensure!(outcome["exceptionDetails"].is_null(), "{}", outcome["result"]["description"]);
        Ok(outcome["result"]["value"].take())
    }

    /// Waits until an element that matches has these words.
    pub fn sees(&mut self, selector: &str, words: &str) -> Result<()> {
        let texts =
            format!("[...document.querySelectorAll({selector:?})].map((it) => it.textContent).join('\\n')");
        until(&format!("{words:?} in {selector}"), || {
            let found = self.evaluate(&texts)?;
            ensure!(found.as_str().is_some_and(|text| text.contains(words)), "it has {found}");
            Ok(true)
        })
    }

    /// Waits until an expression is true.
    pub fn finds(&mut self, expression: &str) -> Result<()> {
        until(expression, || Ok(self.evaluate(expression)? == true))
    }

    /// Focuses an element, types, and presses Enter.
    pub fn enter(&mut self, selector: &str, text: &str) -> Result<()> {
        self.evaluate(&format!("document.querySelector({selector:?}).focus()"))?;
        self.call("Input.insertText", json!({ "text": text }))?;
        self.call(
            "Input.dispatchKeyEvent",
            json!({ "type": "keyDown", "key": "Enter", "text": "\r", "windowsVirtualKeyCode": 13 }),
        )?;
        self.call("Input.dispatchKeyEvent", json!({ "type": "keyUp", "key": "Enter" })).map(drop)
    }

    /// Sets the window's width, and the system's theme.
    pub fn look(&mut self, width: u32, theme: &str) -> Result<()> {
        let screen = json!({ "width": width, "height": 2000, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen)?;
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": theme }] });
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    /// Into the folder that `GAROA_SCREENSHOTS` names, if any.
    pub fn screenshot(&mut self, name: &str) -> Result<()> {
        let Some(folder) = std::env::var_os("GAROA_SCREENSHOTS") else { return Ok(()) };
        let taken = self.call("Page.captureScreenshot", json!({}))?;
        let png = STANDARD.decode(taken["data"].as_str().context("no picture")?)?;
        Ok(fs::write(Path::new(&folder).join(format!("{name}.png")), png)?)
    }
}
