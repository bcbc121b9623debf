//! A real server, and tungstenite as its client, on each back end with and without TLS.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use handbell::prelude::*;
use handbell::tls::{ClientTls, ServerTls};
use handbell::{Acceptor, Backend, Connector, EventLoopThread, ServerBuilder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use suite::Certs;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
}

#[derive(Clone, Copy)]
pub struct Setup(pub Backend, pub Transport);

/// Makes eight tests of each function that takes a [`Setup`].
macro_rules! on_every_setup {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::rig::{Setup, Transport};

            fn plain(backend: handbell::Backend) {
                super::$test(Setup(backend, Transport::Plain));
            }

            fn tls(backend: handbell::Backend) {
                super::$test(Setup(backend, Transport::Tls));
            }

            suite::on_every_backend!(plain, tls);
        }
    )*};
}
pub(crate) use on_every_setup;

struct Trust {
    server: ServerTls,
    ours: ClientTls,
    theirs: Arc<rustls::ClientConfig>,
}

static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.ca()).unwrap()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let theirs = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    Trust {
        server: ServerTls::from_pem_files(chain, key).unwrap(),
        ours: ClientTls::from_ca_file(certs.ca()).unwrap(),
        theirs: theirs.into(),
    }
});

pub trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub type Peer = tungstenite::WebSocket<Box<dyn Stream>>;

pub fn loop_thread(backend: Backend) -> EventLoopThread {
    EventLoop::builder().backend(backend).spawn("test", |_| Ok(())).unwrap().0
}

/// A server on one loop.
pub struct Rig {
    pub server: TcpServer,
    address: SocketAddr,
    transport: Transport,
    _thread: EventLoopThread,
}

impl Rig {
    pub fn new<H: Handler + 'static>(
        setup: Setup,
        new: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        Self::with(setup, |builder| builder, new)
    }

    pub fn with<H: Handler + 'static>(
        setup: Setup,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
        new: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        Self::start(setup, configure, new).unwrap()
    }

    pub fn start<H: Handler + 'static>(
        Setup(backend, transport): Setup,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
        new: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<Self> {
        let (thread, server) =
            EventLoop::builder().backend(backend).spawn("server", move |cx| {
                let plain = Acceptor::new("127.0.0.1:0");
                let acceptor =
                    if transport == Transport::Tls { plain.tls(&TRUST.server) } else { plain };
                configure(TcpServer::builder().threads(0))
                    .listen(acceptor, move |_| new())
                    .start(cx)
            })?;
        let address = server.local_addr().as_inet().unwrap();
        Ok(Self { server, address, transport, _thread: thread })
    }

    pub fn peer(&self) -> Peer {
        peer(self.address, self.transport)
    }

    /// A peer that may write compressed frames with [`write_raw`].
    pub fn compressing_peer(&self) -> Peer {
        let request = tungstenite::ClientRequestBuilder::new("ws://localhost/".parse().unwrap())
            .with_header("Sec-WebSocket-Extensions", "permessage-deflate");
        tungstenite::client(request, stream(self.address, self.transport))
            .unwrap_or_else(|e| panic!("{e}"))
            .0
    }

    pub fn connector(&self) -> Connector {
        let plain = Connector::new(self.address);
        if self.transport == Transport::Tls { plain.tls(&TRUST.ours, "localhost") } else { plain }
    }
}

fn stream(address: SocketAddr, transport: Transport) -> Box<dyn Stream> {
    let socket = suite::connect(address);
    match transport {
        Transport::Plain => Box::new(socket),
        Transport::Tls => {
            let name = "localhost".try_into().unwrap();
            let tls = rustls::ClientConnection::new(TRUST.theirs.clone(), name).unwrap();
            Box::new(rustls::StreamOwned::new(tls, socket))
        }
    }
}

pub fn peer(address: SocketAddr, transport: Transport) -> Peer {
    let stream = stream(address, transport);
    tungstenite::client("ws://localhost/any/path", stream).unwrap_or_else(|e| panic!("{e}")).0
}

pub fn say(peer: &mut Peer, text: &str) {
    peer.send(text.into()).unwrap();
}

#[track_caller]
pub fn hear(peer: &mut Peer) -> String {
    peer.read().unwrap().into_text().unwrap().as_str().into()
}

pub fn write_raw(peer: &mut Peer, bytes: &[u8]) {
    peer.get_mut().write_all(bytes).and_then(|()| peer.get_mut().flush()).unwrap();
}

/// Reads a Close frame and then the orderly end, and returns the code.
#[track_caller]
pub fn hear_close(peer: &mut Peer) -> u16 {
    let tungstenite::Message::Close(Some(frame)) = peer.read().unwrap() else {
        panic!("expected a Close frame");
    };
    assert!(matches!(peer.read(), Err(tungstenite::Error::ConnectionClosed)));
    frame.code.into()
}
