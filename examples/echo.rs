//! Sends back whatever it is sent. Try it with `nc 127.0.0.1 2007`.

use std::process::ExitCode;

use clap::Parser;
use handbell::Framing;
use handbell::http::Http;
use handbell::prelude::*;
use handbell::task::{self, AsyncConnection};
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler};
use shared::{FramingKind, ServerFlags, TlsFlags};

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
        while let Some(frame) = input.take_message(self.0)? {
            conn.send(frame.wire);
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

/// Echoes bytes or messages from an `async fn`. The loop ends at the end of input, or at a shutdown.
async fn echo(conn: AsyncConnection, framing: Option<Framing>) -> io::Result<()> {
    let take = |input: &mut Input| match framing {
        Some(framing) => Ok(input.take_message(framing)?.map(|frame| frame.wire.to_vec())),
        None => Ok(Some(input.take_all().to_vec())),
    };
    while let Some(bytes) = conn.read_with(take).await? {
        conn.send(bytes).await?;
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
    framing: Option<FramingKind>,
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
        let builder = match flags.framing.map(FramingKind::framing) {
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
