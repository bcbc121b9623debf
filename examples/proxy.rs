//! A TCP proxy, with back-pressure and half-close in both directions.

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use handbell::proxy_protocol::ProxyVersion;
use handbell::{Connector, Endpoint, WhenFull};
use nix::sys::resource::{Resource, getrlimit};
use shared::ServerFlags;

/// Dials the upstream, and joins the two connections.
struct Client {
    upstream: Connector,
    /// Whether to tell the upstream who the client is.
    sends_header: bool,
}

impl Handler for Client {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let mut connector = self.upstream.clone();
        if self.sends_header {
            // Behind a balancer, what the client dialled is in the header that came with it.
            let passed_on = conn.proxy_header().and_then(|header| header.destination().cloned());
            let destination = passed_on.map_or_else(|| conn.local_addr(), Ok)?;
            connector =
                connector.send_proxy_header(ProxyVersion::V1, conn.peer_addr(), &destination);
        }
        let upstream = conn.connect(connector, Upstream);
        conn.relay(upstream)
    }

    /// The relay takes all the input, so this never runs.
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

/// Says why the upstream could not be reached. The relay then resets the client.
struct Upstream;

impl Handler for Upstream {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }

    fn on_close(&mut self, _: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if reason.kind() == CloseKind::ConnectFailed {
            log::info!("{reason}");
        }
    }
}

/// Each client takes two descriptors. Those that the process has none for wait in the backlog.
fn connection_limit(flags: &ServerFlags) -> io::Result<(usize, WhenFull)> {
    let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
    // A loop takes up to four, and two for its relays. The rest is for signals and look-ups.
    let own = 6 * (flags.threads() + 1) + flags.listen.len().max(1) + 16;
    let capacity = (limit.saturating_sub(own) / 2).max(1);
    if flags.max_connections() <= capacity {
        return Ok((flags.max_connections(), WhenFull::Refuse(Payload::default())));
    } else if flags.max_conns.is_some() {
        log::warn!("{limit} descriptors are enough for {capacity} clients, so more will wait");
    }
    Ok((capacity, WhenFull::Wait))
}

/// Forwards each connection to another server. Listens on 127.0.0.1:2009 by default
#[derive(Parser)]
#[command(name = "proxy")]
struct Flags {
    /// The server to forward to: HOST:PORT or unix:PATH
    #[arg(long, value_name = "ADDR", value_parser = shared::endpoint)]
    upstream: Endpoint,
    /// Begin each upstream connection with a PROXY header, of version 1
    #[arg(long)]
    send_proxy: bool,
    #[command(flatten)]
    server: ServerFlags,
}

fn main() -> ExitCode {
    shared::main(|Flags { upstream, send_proxy, server }| {
        let (upstream, (most, when_full)) = (Connector::new(upstream), connection_limit(&server)?);
        server
            .configure(TcpServer::builder(), server.restart())
            .max_connections(most, when_full)
            .listen(server.acceptor("127.0.0.1:2009")?, move |_| Client {
                upstream: upstream.clone(),
                sends_header: send_proxy,
            })
            .run()
    })
}
