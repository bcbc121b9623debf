//! A server that reports its connections' addresses, and a private network to test in.

use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc;
use std::{env, fs, thread};

use handbell::prelude::*;
use handbell::{Acceptor, Address, Backend, Endpoint, EventLoopThread, ServerBuilder};
use suite::PATIENCE;
use suite::rig::Setup;

/// A connection's peer address and local address, or why it never opened.
pub type Opened = Result<(Address, Address), CloseReason>;

struct Reporter(Option<mpsc::Sender<Opened>>);

impl Handler for Reporter {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let addresses = (conn.peer_addr().clone(), conn.local_addr()?);
        self.0.take().unwrap().send(Ok(addresses)).map_err(io::Error::other)
    }

    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if let Some(sender) = self.0.take() {
            let _ = sender.send(Err(reason.clone()));
        }
    }
}

#[derive(Debug)]
pub struct Reporting {
    pub server: TcpServer,
    opened: mpsc::Receiver<Opened>,
    _thread: EventLoopThread,
}

impl Reporting {
    pub fn start<const N: usize>(backend: Backend, acceptors: [Acceptor; N]) -> io::Result<Self> {
        let (sender, opened) = mpsc::channel();
        let running = Setup::plain(backend).start(move |builder| {
            acceptors.into_iter().fold(builder, |builder: ServerBuilder, acceptor| {
                let sender = sender.clone();
                builder.listen(acceptor, move |_| Reporter(Some(sender.clone())))
            })
        })?;
        Ok(Self { server: running.server, opened, _thread: running.thread })
    }

    /// The port of its first address.
    pub fn port(&self) -> u16 {
        self.server.local_addr().as_inet().unwrap().port()
    }

    /// The peer address and the local address of its next connection.
    pub fn accepted(&self) -> (Address, Address) {
        self.opened.recv_timeout(PATIENCE).unwrap().unwrap()
    }
}

pub fn dial(backend: Backend, endpoint: impl Into<Endpoint>) -> Opened {
    let (endpoint, (sender, opened)) = (endpoint.into(), mpsc::channel());
    let connect = |cx: &mut Context| Ok(cx.connect(endpoint, Reporter(Some(sender))));
    let _running = EventLoop::builder().backend(backend).spawn("client", connect).unwrap();
    opened.recv_timeout(PATIENCE).unwrap()
}

/// Whether there is an IPv6 loopback. If not, the test is skipped, and should return.
pub fn have_ipv6() -> bool {
    let bound = TcpListener::bind("[::1]:0");
    bound.inspect_err(|error| suite::skip(&format!("there is no IPv6 loopback: {error}"))).is_ok()
}

/// Runs the calling test again in a child that has a network namespace of its own, with only a
/// loopback interface. The shell commands in `setup` configure that namespace, and the child then
/// runs `body`. The machine's own settings are untouched.
pub fn in_private_network(setup: &str, body: impl FnOnce()) {
    const MARK: &str = "HANDBELL_TEST_NAMESPACE";
    suite::needs!(Proc);
    let namespace = fs::read_link("/proc/self/ns/net").unwrap();
    if let Some(parents) = env::var_os(MARK) {
        assert!(parents.to_string_lossy().starts_with("net:") && parents != namespace);
        return body();
    }
    let unshare = |script: &str| {
        let mut command = Command::new("unshare");
        let script = format!("PATH=$PATH:/usr/sbin:/sbin; ip link set lo up; {script}");
        command.args(["--map-root-user", "--net", "sh", "-ec", &script]);
        command
    };
    if !unshare("true").output().is_ok_and(|probe| probe.status.success()) {
        return suite::skip("`unshare` and `ip` cannot make a private network");
    }
    let mut child = unshare(&format!("{setup}; exec \"$0\" --exact \"$1\""));
    child.arg(env::current_exe().unwrap()).arg(thread::current().name().unwrap());
    child.env(MARK, namespace);
    let output = child.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}
