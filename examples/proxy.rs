//! A TCP proxy, with back-pressure and half-close in both directions.

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use handbell::proxy_protocol::ProxyVersion;
use handbell::{Connector, Endpoint};
use shared::{Server, ServerFlags};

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
    shared::main(|flags: Flags| {
        let (upstream, sends_header) = (Connector::new(flags.upstream), flags.send_proxy);
        Server::new(flags.server, "127.0.0.1:2009")?
            .descriptors_per_client(2)?
            .run(move || Client { upstream: upstream.clone(), sends_header })
    })
}
