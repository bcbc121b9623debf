//! `handbell::tls`.

use super::*;

implements!(ClientTls: Clone + Debug + Send + Sync);
methods! { client_tls, ClientTls:
    fn from_system_roots() -> io::Result<ClientTls>;
    fn from_ca_file(ca: impl AsRef<Path>) -> io::Result<ClientTls>;
    fn from_rustls_0_23(config: Arc<ClientConfig>) -> ClientTls;
    fn alpn(this: ClientTls, names: &[&str]) -> ClientTls;
    fn identity(this: ClientTls, chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<ClientTls>;
    fn handshake_timeout(this: ClientTls, handshake_timeout: Duration) -> ClientTls;
}

implements!(ServerTls: Clone + Debug + Send + Sync);
methods! { server_tls, ServerTls:
    fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> io::Result<ServerTls>;
    fn from_rustls_0_23(config: Arc<ServerConfig>) -> ServerTls;
    fn alpn(this: ServerTls, names: &[&str]) -> ServerTls;
    fn require_client_certificates(this: ServerTls, ca: impl AsRef<Path>) -> io::Result<ServerTls>;
    fn handshake_timeout(this: ServerTls, handshake_timeout: Duration) -> ServerTls;
    fn reload(this: &ServerTls) -> io::Result<()>;
}

implements!(TlsInfo<'static>: Debug + Copy + Send + Sync);
methods! { tls_info, TlsInfo:
    fn alpn['a](this: TlsInfo<'a>) -> Option<&'a [u8]>;
    fn server_name['a](this: TlsInfo<'a>) -> Option<&'a str>;
    fn peer_certificates['a](this: TlsInfo<'a>) -> impl Iterator<Item = &'a [u8]>;
}

methods! { server_tls_for_many_names, ServerTls:
    fn from_pem_pairs(pairs: impl IntoIterator<Item = (impl AsRef<Path>, impl AsRef<Path>)>) -> io::Result<ServerTls>;
}
