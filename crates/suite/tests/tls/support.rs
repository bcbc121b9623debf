//! A handler that reports what it sees, a server to run it, and peers of both kinds.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::{Arc, mpsc};

use handbell::prelude::*;
use handbell::tls::{ClientTls, ServerTls};
use handbell::{Acceptor, Backend, Connector, EventLoopThread};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use suite::{Certs, PATIENCE};

pub type Version = &'static SupportedProtocolVersion;
pub type Stream = StreamOwned<ClientConnection, TcpStream>;
pub const VERSIONS: [Version; 2] = [&rustls::version::TLS12, &rustls::version::TLS13];

/// What `on_open` learnt of the session.
#[derive(Debug, Default)]
pub struct Session {
    pub alpn: Option<Vec<u8>>,
    pub name: Option<String>,
    pub certificates: Vec<Vec<u8>>,
}

#[derive(Debug)]
pub enum Seen {
    Open(Session, ConnHandle),
    /// With the bytes that were queued then.
    HighWater(u64),
    Drained,
    Eof,
    Close(CloseReason),
}

type OnOpen = Arc<dyn Fn(&mut TcpConnection) + Send + Sync>;
type OnMessage = Arc<dyn Fn(&mut TcpConnection, &mut Input) -> io::Result<()> + Send + Sync>;

/// What a [`Probe`] does. The default echoes.
#[derive(Clone)]
pub struct Script(OnOpen, OnMessage);

impl Script {
    pub fn echo() -> Self {
        Self::on_message(|conn, input| conn.write_all(input.take_all()))
    }

    pub fn on_message(
        act: impl Fn(&mut TcpConnection, &mut Input) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(|_| {}), Arc::new(act))
    }

    pub fn on_open(self, act: impl Fn(&mut TcpConnection) + Send + Sync + 'static) -> Self {
        Self(Arc::new(act), self.1)
    }
}

struct Probe(Script, mpsc::Sender<Seen>);

impl Probe {
    fn tell(&self, seen: Seen) -> io::Result<()> {
        self.1.send(seen).map_err(|_| io::Error::other("the test is over"))
    }
}

impl Handler for Probe {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let session = conn.tls().map(|tls| Session {
            alpn: tls.alpn().map(Vec::from),
            name: tls.server_name().map(String::from),
            certificates: tls.peer_certificates().map(Vec::from).collect(),
        });
        (self.0.0)(conn);
        self.tell(Seen::Open(session.unwrap_or_default(), conn.handle()))
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        (self.0.1)(conn, input)
    }

    fn on_high_water(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.tell(Seen::HighWater(conn.queued_bytes()))
    }

    fn on_write_complete(&mut self, _: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.tell(Seen::Drained)
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        conn.close();
        self.tell(Seen::Eof)
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        let _ = self.tell(Seen::Close(reason.clone()));
    }
}

/// A loop with a server or a client on it, and what its probes have seen.
pub struct Side {
    pub thread: EventLoopThread,
    pub address: SocketAddr,
    pub seen: mpsc::Receiver<Seen>,
}

impl Side {
    pub fn server(backend: Backend, tls: Option<&ServerTls>, script: Script) -> Self {
        let (sender, seen) = mpsc::channel();
        let acceptor = tls.into_iter().fold(Acceptor::new("127.0.0.1:0"), Acceptor::tls);
        let probe = move |_: &handbell::Incoming| Probe(script.clone(), sender.clone());
        let started = suite::rig::Setup::plain(backend).start(|it| it.listen(acceptor, probe));
        let suite::rig::Server { thread, address, .. } = started.unwrap();
        Self { thread, address, seen }
    }

    pub fn echo(tls: &ServerTls) -> Self {
        Self::server(Backend::Auto, Some(tls), Script::echo())
    }

    /// Dials `address`, with TLS for a name if that is given, and runs `early` before any turn.
    pub fn client(
        backend: Backend,
        address: SocketAddr,
        tls: Option<(&ClientTls, &str)>,
        script: Script,
        early: fn(&mut TcpConnection),
    ) -> Self {
        let (sender, seen) = mpsc::channel();
        let connector =
            tls.iter().fold(Connector::new(address), |to, (tls, name)| to.tls(tls, name));
        let started = EventLoop::builder().backend(backend).spawn("client", move |cx| {
            let id = cx.connect(connector, Probe(script, sender));
            early(&mut cx.connection(id).unwrap());
            Ok(())
        });
        Self { thread: started.unwrap().0, address, seen }
    }

    /// The first thing still unread that `pick` chooses.
    pub fn wait_for<T>(&self, pick: impl FnMut(Seen) -> Option<T>) -> T {
        std::iter::repeat_with(|| self.seen.recv_timeout(PATIENCE).unwrap()).find_map(pick).unwrap()
    }

    /// How the next handshake ends.
    pub fn opened(&self) -> Result<(Session, ConnHandle), CloseReason> {
        self.wait_for(|seen| match seen {
            Seen::Open(session, handle) => Some(Ok((session, handle))),
            Seen::Close(reason) => Some(Err(reason)),
            _ => None,
        })
    }

    pub fn closed(&self) -> CloseReason {
        self.wait_for(|seen| if let Seen::Close(reason) = seen { Some(reason) } else { None })
    }
}

/// How a handbell client's handshake with `address` ends.
pub fn dial(address: SocketAddr, tls: &ClientTls, name: &str) -> Result<Session, CloseReason> {
    let client = Side::client(Backend::Auto, address, Some((tls, name)), Script::echo(), |_| {});
    client.opened().map(|(session, _)| session)
}

/// A new authority, and settings with its certificate for `localhost`.
pub fn localhost() -> (Certs, ServerTls) {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    (certs, ServerTls::from_pem_files(chain, key).unwrap())
}

pub fn trusting(certs: &Certs) -> ClientTls {
    ClientTls::from_ca_file(certs.ca()).unwrap()
}

pub fn der(pem: &Path) -> Vec<u8> {
    CertificateDer::from_pem_file(pem).unwrap().to_vec()
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn client_config(certs: &Certs, version: Version) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add(der(&certs.ca()).into()).unwrap();
    let config = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[version]);
    Arc::new(config.unwrap().with_root_certificates(roots).with_no_client_auth())
}

/// A blocking rustls client for `localhost` on `socket`. Its first use makes the handshake.
pub fn secure(socket: TcpStream, certs: &Certs, version: Version) -> Stream {
    let session =
        ClientConnection::new(client_config(certs, version), "localhost".try_into().unwrap());
    StreamOwned::new(session.unwrap(), socket)
}

pub fn connect(server: &Side, certs: &Certs, version: Version) -> Stream {
    secure(suite::connect(server.address), certs, version)
}

pub fn read(from: &mut impl Read, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    from.read_exact(&mut bytes).unwrap();
    bytes
}

#[track_caller]
pub fn assert_echoes(stream: &mut Stream) {
    stream.write_all(b"ding").unwrap();
    assert_eq!(read(stream, 4), b"ding");
}

/// All that is left, which must end in close_notify and then FIN.
#[track_caller]
pub fn read_to_clean_end(stream: &mut Stream) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    assert_eq!(stream.sock.read(&mut [0]).unwrap(), 0);
    bytes
}

/// The records that `stream` has yet to write, to be sent in one piece.
pub fn records(stream: &mut Stream) -> Vec<u8> {
    let mut wire = Vec::new();
    while stream.conn.wants_write() {
        stream.conn.write_tls(&mut wire).unwrap();
    }
    wire
}
