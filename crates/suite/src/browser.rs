//! Headless Chromium with one tab, driven through the DevTools protocol.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::http::output;
use crate::{Certs, PATIENCE, Process, connect, wait_until};
use tempfile::TempDir;
use tungstenite::WebSocket;

/// Gives each page a `skip(ms)`, which at once runs the timers that are due within that time.
const CLOCK: &str = "{
  const set = setTimeout, clear = clearTimeout, timers = new Map();
  let skipped = 0;
  const now = () => performance.now() + skipped;
  window.clearTimeout = id => { timers.delete(id); clear(id); };
  window.setTimeout = (run, delay, ...values) => {
    const fire = () => { clearTimeout(id); run(...values); }, id = set(fire, delay);
    timers.set(id, { fire, due: now() + delay });
    return id;
  };
  window.skip = ms => {
    for (const end = now() + ms; ;) {
      const [next] = [...timers.values()].filter(it => it.due <= end).sort((a, b) => a.due - b.due);
      skipped += Math.max(0, (next?.due ?? end) - now());
      if (!next) return;
      next.fire();
    }
  };
}";

pub struct Browser {
    tab: WebSocket<TcpStream>,
    process: Process,
    _profile: TempDir,
}

/// Sends a command, and returns the JSON of its reply. Only one is ever outstanding.
fn call(target: &mut WebSocket<TcpStream>, method: &str, params: &str) -> String {
    target.send(format!(r#"{{"id":1,"method":"{method}","params":{params}}}"#).into()).unwrap();
    let mut messages = std::iter::repeat_with(|| target.read().unwrap().to_string());
    messages.find(|message| message.starts_with(r#"{"id":1,"#)).unwrap()
}

/// The string called `name` in `json`, up to its first quotation mark.
fn field<'a>(json: &'a str, name: &str) -> Option<&'a str> {
    json.split_once(&format!(r#""{name}":""#))?.1.split('"').next()
}

impl Browser {
    /// `None` if Chromium is not installed, and so the test is skipped.
    pub fn start() -> Option<Self> {
        Self::start_in(TempDir::new().unwrap())
    }

    /// A browser that trusts `certs`, and shows a certificate from it to any server that asks.
    pub fn trusting(certs: &Certs) -> Option<Self> {
        if !crate::have(&["certutil", "pk12util", "openssl"]) {
            return None;
        }
        let (profile, (chain, key)) = (TempDir::new().unwrap(), certs.issue("browser"));
        let [store, bundle, settings] =
            [".pki/nssdb", "client.p12", "Default"].map(|it| profile.path().join(it));
        fs::create_dir_all(&store).and(fs::create_dir(&settings)).unwrap();
        let store = format!("-dsql:{}", store.display());
        output(Command::new("certutil").args([&store, "-N", "--empty-password"]));
        output(
            Command::new("certutil").args([&store, "-A", "-ntests", "-tC,,", "-i"]).arg(certs.ca()),
        );
        let mut export = Command::new("openssl");
        output(
            export
                .args(["pkcs12", "-export", "-passout", "pass:", "-in"])
                .arg(chain)
                .arg("-inkey")
                .arg(key)
                .arg("-out")
                .arg(&bundle),
        );
        output(Command::new("pk12util").args([&store, "-W", "", "-i"]).arg(bundle));
        let choose = r#"{"auto_select_certificate":{"*,*":{"setting":{"filters":[{}]}}}}"#;
        fs::write(
            settings.join("Preferences"),
            format!(r#"{{"profile":{{"content_settings":{{"exceptions":{choose}}}}}}}"#),
        )
        .unwrap();
        Self::start_in(profile)
    }

    fn start_in(profile: TempDir) -> Option<Self> {
        if !crate::have(&["chromium"]) {
            return None;
        }
        let mut chromium = Command::new("chromium");
        chromium.env("HOME", profile.path());
        chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
        chromium.args(["--disable-background-networking", "--disable-component-update"]);
        chromium.args(["--disable-sync", "--disable-extensions", "--no-proxy-server"]);
        chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        chromium.args(["--remote-debugging-port=0", "--no-startup-window"]);
        chromium.arg(format!("--user-data-dir={}", profile.path().display()));
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let process = Process::spawn(chromium.args(is_root.then_some("--no-sandbox")));

        let mut written = String::new();
        wait_until("Chromium listens", || {
            let file = profile.path().join("DevToolsActivePort");
            written = fs::read_to_string(file).unwrap_or_default();
            written.contains("/devtools/browser/")
        });
        let (port, path) = written.trim().split_once('\n').unwrap();
        let address = SocketAddr::from(([127, 0, 0, 1], port.parse().unwrap()));
        let attach = |path: &str| {
            tungstenite::client(format!("ws://{address}{path}"), connect(address)).unwrap().0
        };
        let created = call(&mut attach(path), "Target.createTarget", r#"{"url":"about:blank"}"#);
        let mut tab = attach(&format!("/devtools/page/{}", field(&created, "targetId").unwrap()));
        call(&mut tab, "Emulation.setFocusEmulationEnabled", r#"{"enabled":true}"#);
        call(&mut tab, "Page.enable", "{}");
        call(
            &mut tab,
            "Page.addScriptToEvaluateOnNewDocument",
            &format!(r#"{{"source":{CLOCK:?}}}"#),
        );
        Some(Self { tab, process, _profile: profile })
    }

    /// Returns once the tab has left its previous page.
    pub fn open(&mut self, url: &str) {
        self.evaluate("window.isPrevious = true");
        call(&mut self.tab, "Page.navigate", &format!(r#"{{"url":{url:?}}}"#));
        self.wait_for("window.isPrevious", "undefined");
    }

    /// The value of a JavaScript expression as a string, or the whole reply if it has none.
    pub fn evaluate(&mut self, expression: &str) -> String {
        let params = format!(r#"{{"expression":{:?}}}"#, format!("String({expression})"));
        let reply = call(&mut self.tab, "Runtime.evaluate", &params);
        field(&reply, "value").unwrap_or(&reply).into()
    }

    #[track_caller]
    pub fn wait_for(&mut self, expression: &str, wanted: &str) {
        let start = Instant::now();
        wait_until(expression, || {
            let got = self.evaluate(expression);
            assert!(got == wanted || start.elapsed() < PATIENCE, "{expression} is still {got}");
            got == wanted
        });
    }

    /// Moves the page's timers on. No message reaches the page meanwhile.
    pub fn skip(&mut self, time: Duration) {
        assert_eq!(self.evaluate(&format!("skip({})", time.as_millis())), "undefined");
    }

    /// Presses and releases the pointer on the first element that `selector` finds.
    pub fn click(&mut self, selector: &str) {
        let [x, y] = ["it.x + it.width / 2", "it.y + it.height / 2"].map(|middle| {
            self.evaluate(&format!(
                "(it => {middle})(document.querySelector({selector:?}).getBoundingClientRect())"
            ))
        });
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                format!(r#"{{"type":"{kind}","x":{x},"y":{y},"button":"left","clickCount":1}}"#);
            call(&mut self.tab, "Input.dispatchMouseEvent", &event);
        }
    }

    /// Gives the page a window of this size, in dark mode or light.
    pub fn emulate(&mut self, (width, height): (u32, u32), scheme: &str) {
        let size = format!(
            r#"{{"width":{width},"height":{height},"deviceScaleFactor":1,"mobile":false}}"#
        );
        call(&mut self.tab, "Emulation.setDeviceMetricsOverride", &size);
        let media =
            format!(r#"{{"features":[{{"name":"prefers-color-scheme","value":"{scheme}"}}]}}"#);
        call(&mut self.tab, "Emulation.setEmulatedMedia", &media);
    }

    pub fn press_tab(&mut self) {
        call(
            &mut self.tab,
            "Input.dispatchKeyEvent",
            r#"{"type":"keyDown","key":"Tab","windowsVirtualKeyCode":9}"#,
        );
    }

    /// Types into whatever has the focus.
    pub fn type_text(&mut self, text: &str) {
        call(&mut self.tab, "Input.insertText", &format!(r#"{{"text":{text:?}}}"#));
    }

    pub fn press_enter(&mut self) {
        let key = r#"{"type":"keyDown","key":"Enter","windowsVirtualKeyCode":13,"text":"\r"}"#;
        call(&mut self.tab, "Input.dispatchKeyEvent", key);
    }
}

/// An orderly exit ends Chromium's other processes before their profile is deleted.
impl Drop for Browser {
    fn drop(&mut self) {
        let close = r#"{"id":1,"method":"Browser.close"}"#;
        if self.tab.send(close.into()).is_ok() && !std::thread::panicking() {
            self.process.wait();
        }
    }
}
