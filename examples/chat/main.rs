//! A chat room. Try it with `nc 127.0.0.1 2008` in two terminals.
//!
//! The chat itself is `member`, `room` and `roster`. Each of the other modules serves one flag.

mod frames;
mod member;
mod redis;
mod room;
mod roster;
#[cfg(test)]
mod tests;
mod web;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use handbell::Endpoint;
use handbell::prelude::*;
use shared::{Farewell, FramingKind, ServerFlags, TlsFlags, random_guest_number};

use crate::frames::FrameMember;
use crate::member::Member;
use crate::redis::Redis;
use crate::room::Room;
use crate::web::Site;

/// A chat room for nc, telnet and browsers. Listens on 127.0.0.1:2008 by default
#[derive(Parser)]
#[command(name = "chat")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    tls: TlsFlags,
    /// How messages are told apart
    #[arg(long, value_name = "KIND", default_value = "line", ignore_case = true)]
    framing: FramingKind,
    /// Form one room with the other chat servers that use this Redis: HOST:PORT, unix:PATH,
    /// redis://[USER:PASSWORD@]HOST[:PORT], or rediss:// for TLS
    #[arg(long, value_name = "ADDR", value_parser = Redis::parse)]
    redis: Option<Redis>,
    /// Also serve the room to browsers at HOST:PORT or unix:PATH: a page at /, and a WebSocket at /ws
    /// on which each text message is a line. It uses TLS if the room does
    #[arg(long, value_name = "ADDR", value_parser = shared::endpoint)]
    web: Option<Endpoint>,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, tls, framing, redis, web }| {
        if web.is_some() && framing == FramingKind::Length {
            return Err(io::Error::other(
                "--web speaks lines, so it cannot go with --framing length",
            ));
        }
        let mut server = server.with_tls(tls, &[])?;
        let room = Arc::new(Room::new(framing, redis, random_guest_number())?);
        let site = Site::new(&room, server.idle_timeout);
        let restart = server.restart().map(|it| room.keep_in(it)).map(|it| site.keep_in(it));

        let mut builder = TcpServer::builder();
        if let Some(link) = &room.link {
            builder = link.start_with(builder);
        }
        if let Some(endpoint) = web {
            builder = builder.listen(server.page_acceptor(endpoint), move |_| site.handler());
        }
        let (builder, acceptor) =
            (server.configure(builder, restart), server.acceptor("127.0.0.1:2008")?);
        let builder = match framing {
            FramingKind::Line => server
                .limit_chat(builder, "* the room is full\n")
                .listen(acceptor, move |_| Member::new(&room).layer(Farewell)),
            FramingKind::Length => {
                server.limit_chat(builder, "").listen(acceptor, move |_| FrameMember(room.clone()))
            }
        };
        builder.run()
    })
}
