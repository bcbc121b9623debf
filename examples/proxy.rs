//! A TCP proxy, with back-pressure and half-close in both directions.

use std::mem;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use handbell::prelude::*;
use handbell::{Connector, Endpoint, ProxyVersion};
use shared::{Server, ServerFlags};

/// One side of a proxied connection. The two sides share a loop.
#[derive(Default)]
struct Relay {
    /// Only the client's side has this.
    upstream: Option<Connector>,
    /// Whether to tell the upstream who the client is.
    sends_header: bool,
    other: Option<ConnId>,
    /// Whether this side is closing, so that no more input can come than the kernel has already.
    is_closing: bool,
    /// What the other side had yet to deliver when this one was last idle.
    undelivered: u64,
}

impl Relay {
    fn with_other<R>(
        &self,
        conn: &mut TcpConnection,
        work: impl FnOnce(&mut TcpConnection) -> R,
    ) -> Option<R> {
        conn.context().connection(self.other?).as_mut().map(work)
    }
}

impl Handler for Relay {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if let Some(mut upstream) = self.upstream.clone() {
            if self.sends_header {
                // Behind a balancer, what the client dialled is in the header that came with it.
                let passed_on =
                    conn.proxy_header().and_then(|header| header.destination().cloned());
                let destination = passed_on.map_or_else(|| conn.local_addr(), Ok)?;
                upstream = upstream.proxy_header(ProxyVersion::V1, conn.peer_addr(), &destination);
            }
            let relay = Self { other: Some(conn.id()), ..Self::default() };
            self.other = Some(conn.connect(upstream, relay));
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        let full = self.with_other(conn, |other| {
            other.send(input.take_all());
            other.is_output_full()
        });
        if full != Some(false) && !self.is_closing {
            conn.pause_read();
        }
        Ok(())
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.with_other(conn, |other| other.resume_read());
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.with_other(conn, |other| other.shutdown());
        Ok(())
    }

    /// A proxy cannot know where a stream may end, so it never sends a FIN of its own. It lets
    /// transfers finish, and resets those that have gone quiet.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.upstream.is_some() {
            conn.set_limits(conn.limits().idle_timeout(Duration::from_secs(1)));
        }
        Ok(())
    }

    /// This side's bytes may still be on their way out of the other. While they are queued there,
    /// the write-stall deadline watches them. Once the kernel has them all, they must keep moving.
    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let (queued, undelivered) = self
            .with_other(conn, |other| (other.queued_bytes(), other.unacknowledged_bytes()))
            .unwrap_or_default();
        if mem::replace(&mut self.undelivered, undelivered) == undelivered && queued == 0 {
            self.with_other(conn, |other| other.abort());
            conn.abort();
        }
        Ok(())
    }

    /// What arrived ahead of a reset is passed on too, and a pause would lose it.
    fn on_closing(&mut self, conn: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        self.is_closing = true;
        conn.resume_read();
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if reason.kind() == CloseKind::ConnectFailed {
            log::info!("{reason}");
        }
        if reason.kind() != CloseKind::PeerClosed {
            self.with_other(conn, |other| other.abort_after_drain());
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
        // Each side is paused for the other's output. A pause for its own could deadlock.
        let limits = Limits::new().pause_at_high_water(false);
        let (upstream, sends_header) = (Connector::new(flags.upstream), flags.send_proxy);
        Server::new(flags.server, "127.0.0.1:2009")?.limits(limits).run(move || Relay {
            upstream: Some(upstream.clone()),
            sends_header,
            ..Relay::default()
        })
    })
}
