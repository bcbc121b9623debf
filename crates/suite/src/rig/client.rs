//! A blocking client, plain or TLS, that one thread can write to while another reads.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use socket2::SockRef;

use super::{TRUST, Transport};

#[derive(Clone)]
pub struct Client {
    pub tcp: Arc<TcpStream>,
    tls: Option<Arc<Mutex<ClientConnection>>>,
    decrypted: VecDeque<u8>,
}

fn handshake(tcp: &mut TcpStream) -> ClientConnection {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(&TRUST.authority).unwrap()).unwrap();
    let builder =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let mut tls =
        ClientConnection::new(config.with_no_client_auth().into(), "localhost".try_into().unwrap())
            .unwrap();
    tls.set_buffer_limit(None);
    tls.complete_io(tcp).unwrap();
    tls
}

impl Client {
    pub fn new(mut tcp: TcpStream, transport: Transport) -> Self {
        let tls = (transport == Transport::Tls).then(|| Arc::new(Mutex::new(handshake(&mut tcp))));
        Self { tcp: Arc::new(tcp), tls, decrypted: VecDeque::new() }
    }

    /// The lock is not held while the socket blocks.
    fn write_tls(&self, queue: impl FnOnce(&mut ClientConnection)) -> io::Result<()> {
        let mut wire = Vec::new();
        if let Some(tls) = &self.tls {
            let mut tls = tls.lock().unwrap();
            queue(&mut tls);
            while tls.wants_write() {
                tls.write_tls(&mut wire)?;
            }
        }
        (&*self.tcp).write_all(&wire)
    }

    pub fn try_send(&self, bytes: &[u8]) -> io::Result<()> {
        if self.tls.is_none() {
            return (&*self.tcp).write_all(bytes);
        }
        bytes
            .chunks(256 << 10)
            .try_for_each(|chunk| self.write_tls(|tls| tls.writer().write_all(chunk).unwrap()))
    }

    #[track_caller]
    pub fn send(&self, bytes: impl AsRef<[u8]>) {
        self.try_send(bytes.as_ref()).unwrap();
    }

    pub fn half_close(&self) {
        self.write_tls(|tls| tls.send_close_notify()).unwrap();
        // Over TLS, the server may have answered and closed already.
        let _ = self.tcp.shutdown(Shutdown::Write);
    }

    pub fn reset(self) {
        SockRef::from(&*self.tcp).set_linger(Some(Duration::ZERO)).unwrap();
    }

    #[track_caller]
    pub fn expect(&mut self, bytes: impl AsRef<[u8]>) {
        let mut received = vec![0; bytes.as_ref().len()];
        self.read_exact(&mut received).unwrap();
        assert!(
            received == bytes.as_ref(),
            "got {:?}",
            String::from_utf8_lossy(&received[..received.len().min(80)])
        );
    }

    /// Expects exactly `bytes`, and then an orderly end.
    #[track_caller]
    pub fn expect_last(&mut self, bytes: impl AsRef<[u8]>) {
        self.expect(bytes);
        assert_eq!(self.read(&mut [0]).unwrap(), 0, "there is more");
    }

    #[track_caller]
    pub fn expect_reset(&mut self) {
        assert_eq!(io::copy(self, &mut io::sink()).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }

    #[track_caller]
    pub fn ping(&mut self) {
        self.send("ping");
        self.expect("ping");
    }
}

impl Read for Client {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &self.tls else { return (&*self.tcp).read(buffer) };
        let mut plain = Vec::new();
        while self.decrypted.is_empty() {
            match tls.lock().unwrap().reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                end => return end,
            }
            let mut wire = [0; 64 << 10];
            let read = (&*self.tcp).read(&mut wire)?;
            let (mut wire, mut tls) = (&wire[..read], tls.lock().unwrap());
            loop {
                let taken = tls.read_tls(&mut wire)?;
                tls.process_new_packets().map_err(io::Error::other)?;
                let _ = tls.reader().read_to_end(&mut plain);
                if wire.is_empty() || taken == 0 {
                    break;
                }
            }
            self.decrypted = std::mem::take(&mut plain).into();
        }
        self.decrypted.read(buffer)
    }
}

impl Write for Client {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.try_send(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
