//! The client's side: a socket that never blocks, plain or with TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use handbell::tls::ServerTls;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::SockRef;

use crate::plan::Settings;
use crate::wire::{self, Reader};

pub static TLS: LazyLock<(ServerTls, Arc<ClientConfig>)> = LazyLock::new(|| {
    let certs = suite::Certs::default();
    let (chain, key) = certs.issue("localhost");
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.ca()).unwrap()).unwrap();
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let client =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    (ServerTls::from_pem_files(chain, key).unwrap(), client.with_no_client_auth().into())
});

/// How the server's output ended, as the peer saw it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Orderly,
    /// A reset, or a TLS stream without `close_notify`.
    Broken,
    /// The peer reset the connection first.
    Unseen,
}

pub struct Peer {
    socket: Option<TcpStream>,
    tls: Option<ClientConnection>,
    unsent: Vec<u8>,
    /// A write has taken the socket's error, so a read would take the reset for an orderly end.
    was_reset: bool,
    owes_fin: bool,
    pub has_ended_output: bool,
    pub stalled: bool,
    pub reader: Reader,
    pub end: Option<End>,
}

impl Peer {
    pub fn connect(address: SocketAddr, settings: &Settings) -> Self {
        let mut socket = suite::connect(address);
        if let Some((version, cut)) = settings.header {
            let (first, second) = wire::proxy_header(version).split_at(cut);
            [first, second].iter().for_each(|piece| socket.write_all(piece).unwrap());
        }
        let tls = settings.tls.then(|| {
            let name = "localhost".try_into().unwrap();
            let mut tls = ClientConnection::new(TLS.1.clone(), name).unwrap();
            tls.set_buffer_limit(None);
            tls.complete_io(&mut socket).unwrap();
            tls
        });
        socket.set_nonblocking(true).unwrap();
        Self {
            socket: Some(socket),
            tls,
            unsent: Vec::new(),
            was_reset: false,
            owes_fin: false,
            has_ended_output: false,
            stalled: false,
            reader: Reader::default(),
            end: None,
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes).unwrap(),
            None => self.unsent.extend_from_slice(bytes),
        }
    }

    pub fn half_close(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.send_close_notify());
        (self.owes_fin, self.has_ended_output) = (true, true);
    }

    pub fn owes_fin(&self) -> bool {
        self.owes_fin && self.socket.is_some()
    }

    pub fn reset(&mut self) {
        if let Some(socket) = self.socket.take() {
            SockRef::from(&socket).set_linger(Some(Duration::ZERO)).unwrap();
        }
        self.has_ended_output = true;
        self.end.get_or_insert(End::Unseen);
    }

    /// Writes and reads once, and returns whether any bytes moved.
    pub fn pump(&mut self) -> bool {
        self.write() | (!self.stalled && self.end.is_none() && self.read())
    }

    fn write(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.unsent).unwrap();
        }
        if self.unsent.is_empty() {
            if std::mem::take(&mut self.owes_fin) {
                // This fails if the server has reset the connection, which a read will show.
                let _ = socket.shutdown(Shutdown::Write);
            }
            return false;
        }
        match socket.write(&self.unsent) {
            Ok(written) => drop(self.unsent.drain(..written)),
            Err(error) if is_transient(&error) => return false,
            Err(error) => {
                self.was_reset |= error.kind() == ErrorKind::ConnectionReset;
                self.unsent.clear();
            }
        }
        true
    }

    fn read(&mut self) -> bool {
        let Some(socket) = &mut self.socket else { return false };
        let mut buffer = [0; 64 << 10];
        match socket.read(&mut buffer) {
            Ok(0) if self.tls.is_none() && !self.was_reset => self.end = Some(End::Orderly),
            Err(error) if is_transient(&error) => return false,
            Ok(0) | Err(_) => self.end = Some(End::Broken),
            Ok(len) => self.decode(&buffer[..len]),
        }
        true
    }

    fn decode(&mut self, mut wire: &[u8]) {
        let Some(tls) = &mut self.tls else { return self.reader.feed(wire) };
        while !wire.is_empty() && self.end.is_none() {
            tls.read_tls(&mut wire).unwrap();
            let state = tls.process_new_packets().expect("the TLS stream is damaged");
            let mut plain = vec![0; state.plaintext_bytes_to_read()];
            tls.reader().read_exact(&mut plain).unwrap();
            self.reader.feed(&plain);
            self.end = state.peer_has_closed().then_some(End::Orderly);
        }
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
