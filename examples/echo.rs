//! Sends back whatever it is sent. Try it with `nc 127.0.0.1 2007`.

use std::process::ExitCode;

use clap::Parser;
use handbell::http::Http;
use handbell::prelude::*;
use handbell::task::{self, AsyncConnection};
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler};
use shared::{Framing, MAX_FRAME, MAX_LINE, ServerFlags, TlsFlags};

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

struct EchoWebSocket;

impl WsHandler for EchoWebSocket {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        ws.send(message);
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

/// Echoes bytes, lines or frames from an `async fn`. Each loop ends at the end of input, or at a shutdown.
async fn echo(conn: AsyncConnection, framing: Option<Framing>) -> io::Result<()> {
    match framing {
        None => {
            while let Some(bytes) = conn.read_bytes().await? {
                conn.send(bytes).await?;
            }
        }
        Some(Framing::Length) => {
            while let Some(frame) = conn.read_frame(MAX_FRAME).await? {
                conn.send_frame(frame).await?;
            }
        }
        Some(Framing::Line) => {
            while let Some(mut line) = conn.read_line(MAX_LINE).await? {
                line.push(b'\n');
                conn.send(line).await?;
            }
        }
    }
    Ok(())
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
    /// Echo WebSocket messages, on any path
    #[arg(long, conflicts_with_all = ["framing", "is_async"])]
    websocket: bool,
    /// Serve each connection with an async fn, rather than with callbacks
    #[arg(long = "async")]
    is_async: bool,
}

fn main() -> ExitCode {
    shared::main(|flags: Flags| {
        let server = flags.server.with_tls(flags.tls, &[])?;
        let acceptor = server.acceptor("127.0.0.1:2007")?;
        let config = WsConfig::new().compression(Compression::PerMessage);
        let restoring = config.clone();
        let restart =
            server.restart().map(|it| it.handler(move || restoring.restored(EchoWebSocket)));

        let builder = server.configure(TcpServer::builder(), restart);
        let builder = match flags.framing {
            None if flags.websocket => builder.listen(acceptor, move |_| {
                let config = config.clone();
                Http::new(move |request, reply| config.accept(request, reply, EchoWebSocket))
            }),
            framing if flags.is_async => {
                builder.listen(acceptor, move |_| task::serve(move |conn| echo(conn, framing)))
            }
            None => builder.listen(acceptor, |_| Echo),
            Some(framing) => builder.listen(acceptor, move |_| EchoMessages(framing)),
        };
        builder.run()
    })
}
