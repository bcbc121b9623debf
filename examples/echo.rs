//! Sends back whatever it is sent. Try it with `nc 127.0.0.1 2007`.

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use shared::{Framing, MAX_FRAME, MAX_LINE, Server, ServerFlags, TlsFlags};

struct Echo;

impl Handler for Echo {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        Ok(())
    }

    /// There is nothing to save, since a restart moves the unread input and the queued output.
    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// Parses each message, and sends each back by itself. They still leave in one write.
struct EchoMessages(Framing);

impl Handler for EchoMessages {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        match self.0 {
            Framing::Length => {
                while let Some(frame) = input.take_frame(MAX_FRAME)? {
                    conn.send_frame(frame);
                }
            }
            Framing::Line => {
                while let Some(line) = input.take_line(MAX_LINE)? {
                    conn.send(line);
                    conn.send("\n");
                }
            }
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// Sends back whatever it is sent. Listens on 127.0.0.1:2007 by default
#[derive(Parser)]
#[command(name = "echo")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    tls: TlsFlags,
    /// Echo only whole messages, rather than bytes as they come
    #[arg(long, value_name = "KIND", ignore_case = true)]
    framing: Option<Framing>,
}

fn main() -> ExitCode {
    shared::main(|flags: Flags| {
        let server = Server::new(flags.server, "127.0.0.1:2007")?.tls(flags.tls, &[])?;
        match flags.framing {
            None => server.run(|| Echo),
            Some(framing) => server.run(move || EchoMessages(framing)),
        }
    })
}
