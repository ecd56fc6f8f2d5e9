//! One tab of headless Chromium, driven over the DevTools protocol on a pipe. The browser ends when the pipe closes.

use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::harness::*;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server \
                     --remote-debugging-pipe --window-size=1440,1000";

pub struct Browser {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    /// Exceptions, failed loads and breaches of the content security policy.
    pub complaints: Vec<String>,
}

impl Browser {
    pub async fn start(dir: &Path) -> Self {
        let program = installed(&["google-chrome", "chromium", "chromium-browser"], "MUSTER_CHROMIUM", "chromium");
        // SAFETY: `geteuid` touches no memory.
        let as_root = unsafe { libc::geteuid() } == 0;
        let mut command = Command::new("/bin/sh");
        // Chromium reads descriptor 3 and writes descriptor 4.
        command.args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#]).arg(program).args(FLAGS.split_whitespace());
        command.args(as_root.then_some("--no-sandbox")).arg(format!("--user-data-dir={}/chromium", dir.display()));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(dir.join("chromium.log")).unwrap());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let (input, output) = (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()));
        let mut browser = Self { process, input, output, session: Value::Null, calls: 0, complaints: Vec::new() };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"})).await;
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true})).await;
        browser.session = attached["sessionId"].clone();
        browser.call("Log.enable", json!({})).await;
        browser.call("Runtime.enable", json!({})).await;
        browser
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        json_patch::merge(&mut call, &json!({"sessionId": self.session}));
        self.input.write_all(format!("{call}\0").as_bytes()).await.unwrap();
        loop {
            let mut bytes = Vec::new();
            let read = timeout(Duration::from_secs(120), self.output.read_until(0, &mut bytes)).await;
            assert!(matches!(read, Ok(Ok(1..))), "Chromium did not answer {method}: {read:?}");
            let message: Value = serde_json::from_slice(&bytes[..bytes.len() - 1]).unwrap();
            if message["id"] == self.calls {
                return message;
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["level"] == "error" {
                self.complaints.push(message["params"].to_string());
            }
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut reply = self.try_call(method, params).await;
        assert!(reply["error"].is_null(), "{method}: {reply}");
        reply["result"].take()
    }

    pub async fn open(&mut self, url: &str) {
        self.call("Page.navigate", json!({"url": url})).await;
    }

    /// The value of a JavaScript expression. Null if it throws, or while one page gives way to the next.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let mut reply =
            self.try_call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true})).await;
        reply["result"]["result"]["value"].take()
    }

    /// What the first element that matches shows, with single spaces. Empty until the page has loaded.
    pub async fn text(&mut self, selector: &str) -> String {
        let read = format!("document.readyState == 'complete' && document.querySelector({selector:?}).innerText");
        self.eval(&read).await.as_str().unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Waits until the element shows all of `phrases`.
    pub async fn shows(&mut self, selector: &str, phrases: &[&str]) {
        let mut text = String::new();
        let wait = async {
            while !phrases.iter().all(|phrase| text.contains(phrase)) {
                tokio::time::sleep(Duration::from_millis(200)).await;
                text = self.text(selector).await;
            }
        };
        let shown = timeout(Duration::from_secs(60), wait).await.is_ok();
        assert!(shown, "{selector} shows {text:?}, and not all of {phrases:?}; {:?}", self.complaints);
    }

    /// Opens a page of the world's dashboard.
    pub async fn visit(&mut self, world: &World, path: &str) {
        self.eval("document.body.replaceChildren()").await;
        self.open(&(world.muster().operations_url() + path)).await;
    }

    /// Follows the first link in the element that shows exactly this text, once there is one.
    pub async fn click(&mut self, within: &str, text: &str) {
        self.shows(within, &[text]).await;
        let links = format!("[...document.querySelectorAll('{within} a')]");
        let script = format!("{links}.find((it) => it.innerText.split('\\n')[0] == {text:?}).click(); true");
        assert_eq!(self.eval(&script).await, true, "{within} has no link {text}");
    }

    pub async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            typed => (0, typed),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Returns once the browser has stopped writing to its folder.
    pub async fn close(mut self) {
        drop(self.input);
        timeout(Duration::from_secs(60), self.process.wait()).await.expect("Chromium exits").unwrap();
    }
}
