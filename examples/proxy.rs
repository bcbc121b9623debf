//! A TCP proxy, with back-pressure and half-close in both directions.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use handbell::prelude::*;
use handbell::{Connector, Endpoint};
use shared::{Server, ServerFlags};

/// One side of a proxied connection. The two sides share a loop.
struct Relay {
    /// Only the client's side has this.
    upstream: Option<Connector>,
    other: Option<ConnId>,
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
        if let Some(upstream) = &self.upstream {
            self.other =
                Some(conn.connect(upstream, Self { upstream: None, other: Some(conn.id()) }));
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
        if full != Some(false) {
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

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.with_other(conn, |other| other.queued_bytes()).unwrap_or(0) == 0 {
            conn.abort();
        }
        Ok(())
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if reason.kind() == CloseKind::ConnectFailed {
            log::info!("{reason}");
        }
        if reason.kind() != CloseKind::PeerClosed {
            self.with_other(conn, |other| other.abort());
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
    #[command(flatten)]
    server: ServerFlags,
}

fn main() -> ExitCode {
    shared::main(|flags: Flags| {
        // Each side is paused for the other's output. A pause for its own could deadlock.
        let limits = Limits::new().pause_at_high_water(false);
        let upstream = Connector::new(flags.upstream);
        Server::new(flags.server, "127.0.0.1:2009")?
            .limits(limits)
            .run(move || Relay { upstream: Some(upstream.clone()), other: None })
    })
}
