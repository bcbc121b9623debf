//! Applies the shared flags to a `ServerBuilder` and its acceptors.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use handbell::inspect::Inspector;
use handbell::peers::{PeerLimits, Rate};
use handbell::prelude::*;
use handbell::proxy_protocol::ProxyProtocol;
use handbell::tls::ServerTls;
use handbell::{Acceptor, Address, Endpoint, Restart, ServerBuilder, Signal, WhenFull};

use crate::{ServerFlags, TlsFlags};

const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

impl ServerFlags {
    /// Loads the certificates that `tls` names, if it names any, for every acceptor made after this.
    pub fn with_tls(self, tls: TlsFlags, alpn: &[&str]) -> io::Result<Self> {
        let (chains, keys) = (tls.tls_cert.len(), tls.tls_key.len());
        if chains != keys {
            return Err(io::Error::other(format!(
                "--tls-cert and --tls-key go in pairs, but got {chains} --tls-cert and {keys} --tls-key"
            )));
        }
        let load = || ServerTls::from_pem_pairs(tls.tls_cert.iter().zip(&tls.tls_key));
        Ok(Self { tls: (chains > 0).then(load).transpose()?.map(|tls| tls.alpn(alpn)), ..self })
    }

    /// The addresses of `--listen`, or else the sockets from systemd, or else `default_address`.
    pub fn acceptor(&self, default_address: &str) -> io::Result<Acceptor> {
        Ok(self.add_layers(match self.listen.split_first() {
            Some((first, others)) => others.iter().fold(Acceptor::new(first), Acceptor::and),
            None => Acceptor::activated_or(default_address)?,
        }))
    }

    /// An acceptor for a web page, whose URL is printed at the start. It must be the server's first.
    pub fn page_acceptor(&mut self, endpoint: Endpoint) -> Acceptor {
        self.has_page = true;
        self.add_layers(Acceptor::new(endpoint))
    }

    fn add_layers(&self, mut acceptor: Acceptor) -> Acceptor {
        if self.proxy_protocol {
            let trusted = self.proxy_from.iter().copied();
            acceptor =
                acceptor.proxy_protocol(trusted.fold(ProxyProtocol::new(), ProxyProtocol::trust));
        }
        match &self.tls {
            Some(tls) => acceptor.tls(tls),
            None => acceptor,
        }
    }

    /// The default limits, with `--idle-timeout`.
    pub fn limits(&self) -> Limits {
        Limits::new().idle_timeout(self.idle_timeout)
    }

    /// The value of `--max-conns`.
    #[must_use]
    pub fn max_connections(&self) -> usize {
        self.max_conns.map_or(usize::MAX, NonZeroUsize::get)
    }

    /// The value of `--threads`.
    #[must_use]
    pub fn threads(&self) -> usize {
        let cores = || thread::available_parallelism().map_or(1, NonZeroUsize::get);
        self.threads.map_or_else(cores, usize::from)
    }

    /// The restart that `--restart-socket` asks for.
    #[must_use]
    pub fn restart(&self) -> Option<Restart> {
        self.restart_socket.as_ref().map(Restart::new)
    }

    /// Gives `builder` all that the flags say, apart from its acceptors. The server will print its
    /// addresses, and act on SIGINT, SIGTERM, SIGUSR2 and SIGHUP.
    pub fn configure(&self, builder: ServerBuilder, restart: Option<Restart>) -> ServerBuilder {
        let spin = Duration::from_micros(self.busy_poll.unwrap_or(0).into());
        let mut peers = PeerLimits::new()
            .max_connections(self.max_conns_per_peer.map_or(usize::MAX, NonZeroUsize::get));
        if let Some(bytes) = self.rate_limit {
            peers = peers.read_rate(Rate::per_second(bytes.get()));
        }
        let (tls, has_page) = (self.tls.clone(), self.has_page);
        let mut builder = builder
            .threads(self.threads())
            .loop_settings(EventLoop::builder().backend(self.backend).busy_poll(spin))
            .limits(self.limits())
            .max_connections(self.max_connections(), WhenFull::Refuse(Payload::default()))
            .peer_limits(peers)
            .shutdown_on_signals(SHUTDOWN_DEADLINE)
            .systemd()
            .on_started(move |server, cx| {
                let is_tls = tls.is_some();
                if let Some(Err(error)) = tls.map(|tls| reload_on_sighup(cx, tls)) {
                    log::error!("SIGHUP will not reload the certificates: {error}");
                }
                if let Err(error) = print_addresses(server, has_page, is_tls) {
                    log::warn!("cannot print the server's addresses: {error}");
                }
            });
        if let Some(address) = &self.inspect {
            builder = builder.inspect(Inspector::new(address));
        }
        match restart {
            Some(restart) => builder.restart(restart),
            None => builder,
        }
    }
}

fn reload_on_sighup(cx: &mut Context, tls: ServerTls) -> io::Result<()> {
    let reload = move |_: &mut Context| {
        tls.reload().unwrap_or_else(|error| log::error!("keeping the old certificates: {error}"));
    };
    cx.on_signal(Signal::HangUp, reload).map(drop)
}

fn print_addresses(server: &TcpServer, has_page: bool, is_tls: bool) -> io::Result<()> {
    let (pages, addresses) = server.local_addrs().split_at(has_page.into());
    for address in addresses {
        writeln!(io::stdout(), "listening on {address}")?;
    }
    for address in pages {
        writeln!(io::stdout(), "web page at {}", url(address, is_tls))?;
    }
    if let Some(inspector) = server.inspector() {
        writeln!(io::stdout(), "inspector at {}", url(inspector.local_addr(), false))?;
    }
    Ok(())
}

/// Where a browser on this host finds a listener. A Unix socket has no URL, and prints as it is.
fn url(address: &Address, is_tls: bool) -> String {
    let Some(mut address) = address.as_inet() else { return address.to_string() };
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("{}://{address}/", if is_tls { "https" } else { "http" })
}
