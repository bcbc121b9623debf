//! Clients that we did not write talk to `router`, plain and with TLS, through a deploy and a shutdown.

use std::io::{BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::Command;

use nix::sys::signal::Signal;
use suite::http::{Response, get, output};
use suite::{Certs, Process};

/// Checks its health over and over, on one channel, until its standard input ends.
const GRPC_CLIENT: &str = "if True:
    import grpc, select, sys
    target, ca = sys.argv[1:]
    options = [('grpc.enable_http_proxy', 0)]
    if ca:
        channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(open(ca, 'rb').read()), options)
    else:
        channel = grpc.insecure_channel(target, options)
    check = channel.unary_unary('/grpc.health.v1.Health/Check')
    try:
        check(b'\\n\\x01x', timeout=30)
    except grpc.RpcError as error:
        print(error.code(), flush=True)
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        assert check(b'', timeout=30) == b'\\x08\\x01'
    assert check(b'', timeout=30) == b'\\x08\\x01'";

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

struct Site {
    certs: Option<Certs>,
    flags: Vec<String>,
    _home: tempfile::TempDir,
}

impl Site {
    fn new(certs: Option<Certs>) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut flags = vec![
            "--threads=2".into(),
            format!("--restart-socket={}", home.path().join("restart").display()),
        ];
        if let Some((chain, key)) = certs.as_ref().map(|certs| certs.issue("localhost")) {
            flags.extend([
                format!("--tls-cert={}", chain.display()),
                format!("--tls-key={}", key.display()),
            ]);
        }
        Self { certs, flags, _home: home }
    }

    fn start(&self) -> (Process, SocketAddr) {
        Process::serve("router", &self.flags.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn url(&self, address: SocketAddr, path: &str) -> String {
        format!("http{}://{address}{path}", if self.certs.is_some() { "s" } else { "" })
    }

    fn curl(&self, version: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "--silent",
            "--show-error",
            "--fail",
            "--noproxy",
            "*",
            "--max-time",
            "30",
            version,
        ]);
        curl.args(self.certs.iter().flat_map(|certs| ["--cacert".into(), certs.ca()]));
        curl
    }

    fn connect(&self, address: SocketAddr) -> Box<dyn Stream> {
        match &self.certs {
            Some(certs) => Box::new(suite::connect_tls(address, &certs.usual_client())),
            None => Box::new(suite::connect(address)),
        }
    }

    /// Starts requests for `/slow` in both versions, and returns once the server has them.
    fn begin_slow_requests(&self, address: SocketAddr) -> [Process; 3] {
        let mut nghttp = Command::new("stdbuf");
        let nghttp =
            Process::spawn(nghttp.args(["-oL", "nghttp", "-v", &self.url(address, "/slow")]));
        while !nghttp.next_line().contains("recv SETTINGS frame <length=0") {}
        let [first, second] = ["--http1.1", "--http2-prior-knowledge"].map(|version| {
            let curl = Process::spawn(self.curl(version).args([
                "--verbose",
                "--write-out",
                "\\n",
                &self.url(address, "/slow"),
            ]));
            suite::wait_until("curl has asked", || curl.stderr().contains("> GET /slow"));
            curl
        });
        [nghttp, first, second]
    }
}

fn finish(clients: [Process; 3]) {
    for mut client in clients {
        while !client.next_line().contains("Hello, World!") {}
        assert!(client.wait().success(), "{}", client.stderr());
    }
}

fn check(site: Site) {
    let has_grpc = || {
        Command::new("/usr/bin/python3")
            .args(["-c", "import grpc"])
            .output()
            .is_ok_and(|it| it.status.success())
    };
    if !suite::have(&["curl", "nghttp", "stdbuf"]) {
        return;
    } else if !has_grpc() {
        return suite::skip("Python's grpc is not installed");
    }
    let (mut old, address) = site.start();
    let text = "ding ".repeat(1000);
    for (version, number) in [("--http1.1", "1.1"), ("--http2-prior-knowledge", "2")] {
        let arguments = [
            "--compressed",
            "--data-binary",
            &text,
            "--write-out",
            "%{http_version} %header{content-encoding}",
        ];
        let echoed = output(site.curl(version).args(arguments).arg(site.url(address, "/echo")));
        assert_eq!(String::from_utf8(echoed).unwrap(), format!("{text}{number} gzip"));
    }
    let mut python = Command::new("/usr/bin/python3");
    python
        .args(["-c", GRPC_CLIENT, &address.to_string()])
        .arg(site.certs.as_ref().map(Certs::ca).unwrap_or_default());
    let mut grpc = Process::spawn(python.stdin(std::process::Stdio::piped()));
    assert_eq!(grpc.next_line(), "StatusCode.NOT_FOUND");
    let echo = || {
        let (mut socket, _) =
            tungstenite::client("ws://here/ws", site.connect(address)).map_err(drop).unwrap();
        socket.send("ding".into()).unwrap();
        assert_eq!(socket.read().unwrap(), "ding".into());
        socket
    };
    let mut kept = BufReader::new(site.connect(address));
    let mut hello = || {
        kept.get_mut().write_all(get("/plaintext").as_bytes()).unwrap();
        assert_eq!(Response::read(&mut kept).text(), "Hello, World!");
    };
    hello();

    let (mut socket, slow) = (echo(), site.begin_slow_requests(address));
    let (mut new, _) = site.start();
    finish(slow);
    assert!(socket.read().is_err());
    drop(socket);
    assert!(old.wait().success(), "{}", old.stderr());
    hello();
    echo();
    drop((grpc.child.stdin.take(), kept));
    assert!(grpc.wait().success(), "{}", grpc.stderr());

    let slow = site.begin_slow_requests(address);
    new.signal(Signal::SIGTERM);
    finish(slow);
    assert!(new.wait().success(), "{}", new.stderr());
}

#[test]
fn plain() {
    check(Site::new(None));
}

#[test]
fn with_tls() {
    check(Site::new(Some(Certs::default())));
}
