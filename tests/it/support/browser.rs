//! Headless Chromium, driven as a person would drive it, over the DevTools protocol on a pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use super::need;
use super::project::wait_until;

/// Only there to turn a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(300);

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1000,900",
];

/// One tab. Closed when dropped.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    events: Vec<Value>,
    session: Option<String>,
    calls: u64,
    downloads: PathBuf,
    _home: tempfile::TempDir,
}

impl Browser {
    /// `None` if there is no Chromium, and the test should return.
    pub fn start() -> Option<Self> {
        let (program, home) = (need("chromium")?, tempfile::tempdir().unwrap());
        let mut command = Command::new("sh");
        // Chromium reads descriptor 3 and writes descriptor 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#]).arg(program).args(FLAGS);
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        command.arg(format!("--user-data-dir={}/profile", home.path().display()));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", home.path());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            output.split(0).map_while(Result::ok).try_for_each(|it| sender.send(serde_json::from_slice(&it).ok()?).ok())
        });
        let downloads = home.path().join("downloads");
        let mut browser = Self { child, messages, events: Vec::new(), session: None, calls: 0, downloads, _home: home };

        browser.call("Browser.setDownloadBehavior", json!({"behavior": "allow", "downloadPath": browser.downloads}));
        browser.call(
            "Browser.grantPermissions",
            json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
        );
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached = browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = attached["sessionId"].as_str().map(str::to_owned);
        for part in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{part}.enable"), json!({}));
        }
        browser.call("Emulation.setFocusEmulationEnabled", json!({"enabled": true}));
        Some(browser)
    }

    fn send(&mut self, mut message: Value) -> std::io::Result<()> {
        self.calls += 1;
        message["id"] = self.calls.into();
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes())
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let mut message = json!({"method": method, "params": params});
        self.session.iter().for_each(|session| message["sessionId"] = session.as_str().into());
        self.send(message).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(PATIENCE).expect("Chromium answers");
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            assert_ne!(message["method"], "Page.javascriptDialogOpening", "{message}");
            self.events.push(message);
        }
    }

    pub fn open(&mut self, file: &Path) {
        let page = self.call("Page.navigate", json!({"url": format!("file://{}", file.display())}));
        assert!(page["errorText"].is_null(), "{}: {page}", file.display());
        self.wait_for("location.protocol == 'file:' && document.readyState == 'complete'");
    }

    /// The value of a JavaScript expression, or of its promise.
    pub fn eval(&mut self, expression: &str) -> Value {
        let params = json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer}");
        answer["result"]["value"].take()
    }

    pub fn wait_for(&mut self, expression: &str) {
        wait_until(expression, || self.eval(expression) == true);
    }

    /// What a person can read in the first element that matches.
    pub fn text(&mut self, selector: &str) -> String {
        self.eval(&format!("document.querySelector({}).innerText", json!(selector))).as_str().unwrap().to_owned()
    }

    /// With the mouse, in the middle of the first element that matches.
    pub fn click(&mut self, selector: &str) {
        let middle = self.eval(&format!(
            "{{ const it = document.querySelector({}); it.scrollIntoView({{block: 'center'}});
               const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector)
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// `Tab`, `Enter`, `Space` or `ArrowDown`.
    pub fn press(&mut self, name: &str) {
        let (key, code, text) = match name {
            "Tab" => (name, 9, ""),
            "Enter" => (name, 13, "\r"),
            "Space" => (" ", 32, " "),
            "ArrowDown" => (name, 40, ""),
            _ => panic!("no key {name}"),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "code": name, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Presses Tab until an element that matches has the focus.
    pub fn tab_to(&mut self, selector: &str) {
        let reached = (0..100).any(|_| {
            self.press("Tab");
            self.eval(&format!("document.activeElement.matches({})", json!(selector))) == true
        });
        assert!(reached, "Tab never reaches {selector}");
    }

    /// `light` or `dark`.
    pub fn prefer(&mut self, scheme: &str) {
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn set_width(&mut self, pixels: u32) {
        let metrics = json!({"width": pixels, "height": 900, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Waits for the download, which gets its name only once it is whole.
    pub fn downloaded(&self, name: &str) -> Vec<u8> {
        let file = self.downloads.join(name);
        wait_until(name, || file.metadata().is_ok_and(|file| file.len() > 0));
        std::fs::read(file).unwrap()
    }

    /// Every script error, blocked load, and request for anything but the page itself.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint = |event: &&Value| match event["method"].as_str() {
            Some("Runtime.exceptionThrown" | "Log.entryAdded") => true,
            Some("Network.requestWillBeSent") => event["params"]["type"] != "Document",
            _ => false,
        };
        self.events.iter().filter(is_complaint).map(Value::to_string).collect()
    }

    /// Saves the whole page as `NAME.png` in the folder that `SCREENSHOTS` names, if it names one.
    pub fn screenshot(&mut self, name: &str) {
        let Some(folder) = std::env::var_os("SCREENSHOTS") else { return };
        let picture = self.call("Page.captureScreenshot", json!({"captureBeyondViewport": true}));
        let bytes = self.eval(&format!("Array.from(atob({}), (letter) => letter.charCodeAt(0))", picture["data"]));
        let bytes: Vec<u8> = serde_json::from_value(bytes).unwrap();
        std::fs::write(Path::new(&folder).join(format!("{name}.png")), bytes).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if self.send(json!({"method": "Browser.close"})).is_ok() {
            while self.messages.recv_timeout(PATIENCE).is_ok() {}
        }
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
