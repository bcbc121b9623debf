//! A server that reports whom it has let in, and clients that choose their address or their header.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::mpsc;

use handbell::prelude::*;
use handbell::proxy_protocol::{ProxyHeader, ProxyProtocol};
use handbell::{Acceptor, Address, EventLoopThread};
use handbell::{ServerBuilder, Stats};
use socket2::{Domain, Socket, Type};
use suite::wait_until;

pub use suite::rig::Configure;
use suite::rig::{Client, On, Script, Server, Setup, echo, next};

/// Headers only name these addresses. Nothing connects to them.
pub const CLIENT: &str = "192.0.2.1:4000";
pub const OTHER_CLIENT: &str = "192.0.2.2:4000";
pub const DESTINATION: &str = "198.51.100.1:443";

/// A header of version 1 for a client at `source`.
pub fn v1(source: &str) -> Vec<u8> {
    let source: SocketAddr = source.parse().unwrap();
    let (family, to) =
        if source.is_ipv4() { ("TCP4", "198.51.100.1") } else { ("TCP6", "2001:db8::ffff") };
    format!("PROXY {family} {} {to} {} 443\r\n", source.ip(), source.port()).into()
}

/// A header of version 2 with any contents.
pub fn raw_v2(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let len = u16::try_from(body.len()).unwrap().to_be_bytes();
    [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, family], &len, body].concat()
}

/// A header of version 2 from [`CLIENT`] to [`DESTINATION`].
pub fn v2(tlvs: &[u8]) -> Vec<u8> {
    raw_v2(0x21, 0x11, &[&[192, 0, 2, 1, 198, 51, 100, 1, 0x0f, 0xa0, 0x01, 0xbb], tlvs].concat())
}

pub fn plain() -> Acceptor {
    Acceptor::new("127.0.0.1:0")
}

pub fn proxied() -> Acceptor {
    plain().proxy_protocol(ProxyProtocol::new())
}

/// Connects from 127.0.0.`host`.
pub fn connect_from(host: u8, address: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&SocketAddr::from((Ipv4Addr::new(127, 0, 0, host), 0)).into()).unwrap();
    suite::connect_socket(socket, address)
}

/// Connects, and sends `bytes` in one write.
pub fn connect_with(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = suite::connect(address);
    stream.write_all(bytes).unwrap();
    stream
}

/// Fails unless the server ends the connection without sending anything.
#[track_caller]
pub fn expect_refusal(mut stream: impl Read) {
    let outcome = stream.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(0) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
}

/// What a handler found in `on_open`.
pub struct Opened {
    pub peer: String,
    pub header: Option<ProxyHeader>,
    pub is_restored: bool,
}

pub struct Edge {
    pub server: TcpServer,
    pub opened: mpsc::Receiver<Opened>,
    pub closed: mpsc::Receiver<CloseReason>,
    pub stopped: mpsc::Receiver<()>,
    /// The peer that each call of the factory was given, and whether it was given a header.
    pub made: mpsc::Receiver<(Address, bool)>,
    pub thread: EventLoopThread,
    setup: Setup,
}

/// Echoes, and can move to another process.
struct Movable(mpsc::Sender<Opened>);

impl Handler for Movable {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.0.send(Opened::of(conn)).map_err(|_| io::Error::other("the test is over"))
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

impl Opened {
    pub fn of(conn: &TcpConnection) -> Self {
        let (peer, header) = (conn.peer_addr().to_string(), conn.proxy_header().cloned());
        Self { peer, header, is_restored: conn.is_restored() }
    }
}

impl Edge {
    pub fn echo(setup: Setup, acceptor: Acceptor, configure: impl Configure) -> Self {
        Self::scripted(setup, acceptor, configure, echo)
    }

    /// An echo server whose connections can survive a restart. It reports no closes.
    pub fn movable(setup: Setup, acceptor: Acceptor, configure: impl Configure) -> Self {
        Self::start(setup, acceptor, configure, |opened, _| Movable(opened))
    }

    pub fn scripted(
        setup: Setup,
        acceptor: Acceptor,
        configure: impl Configure,
        script: impl FnMut(On, &mut TcpConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::start(setup, acceptor, configure, move |opened, closed| {
            let mut script = script.clone();
            Script::new(move |on, conn| {
                match &on {
                    On::Open => drop(opened.send(Opened::of(conn))),
                    On::Close(reason) => drop(closed.send((*reason).clone())),
                    _ => {}
                }
                script(on, conn)
            })
        })
    }

    fn start<H: Handler + 'static>(
        setup: Setup,
        acceptor: Acceptor,
        configure: impl Configure,
        make: impl Fn(mpsc::Sender<Opened>, mpsc::Sender<CloseReason>) -> H + Send + Sync + 'static,
    ) -> Self {
        let ((on_open, opened), (on_close, closed)) = (mpsc::channel(), mpsc::channel());
        let (on_make, made) = mpsc::channel();
        let build = move |builder: ServerBuilder| {
            let builder = builder.listen(setup.acceptor(acceptor), move |incoming| {
                _ = on_make.send((incoming.peer_addr().clone(), incoming.proxy_header().is_some()));
                make(on_open.clone(), on_close.clone())
            });
            configure(builder)
        };
        let Server { server, stopped, thread, .. } = setup.start(build).unwrap();
        Self { server, opened, closed, stopped, made, thread, setup }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.local_addr().as_inet().unwrap()
    }

    /// Sends `header`, makes any handshake, and waits until the connection has opened.
    #[track_caller]
    pub fn open(&self, header: &[u8]) -> (Client, Opened) {
        (Client::new(connect_with(self.address(), header), self.setup.1), next(&self.opened))
    }

    /// As [`open`](Self::open), from 127.0.0.`host` and with no header.
    #[track_caller]
    pub fn open_from(&self, host: u8) -> (Client, Opened) {
        (Client::new(connect_from(host, self.address()), self.setup.1), next(&self.opened))
    }

    /// The sum of `figure` over the accepting loop and the others.
    pub fn total(&self, figure: fn(&Stats) -> u64) -> u64 {
        let mut loops = [&[self.thread.handle()], self.server.loops()].concat();
        loops.dedup();
        loops.iter().map(|handle| figure(&Stats::of(handle))).sum()
    }

    #[track_caller]
    pub fn wait_for(&self, figure: fn(&Stats) -> u64, wanted: u64) {
        wait_until(&format!("a count is {wanted}"), || self.total(figure) == wanted);
    }

    /// Waits until so many connections are left, and the loops have dropped all of the others.
    #[track_caller]
    pub fn wait_for_open(&self, wanted: u64) {
        self.wait_for(Stats::open, wanted);
        self.server.loops().iter().for_each(|handle| suite::rig::ask(handle, |_| ()));
    }
}
