//! A chat room. Try it with `nc 127.0.0.1 2008` in two terminals.

mod frames;
mod health;
mod lines;
mod link;
mod member;
mod position;
mod redis;
mod room;
mod roster;
mod saved;
#[cfg(test)]
mod tests;
mod web;
mod websocket;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::{Endpoint, ServerBuilder, WhenFull};
use shared::{Framing, ServerFlags, TlsFlags, random_guest_number};

use crate::frames::FrameMember;
use crate::lines::LineMember;
use crate::link::{Link, SharedLink};
use crate::redis::Redis;
use crate::room::{Audience, Room};
use crate::roster::Roster;
use crate::saved::ServerState;

/// A member is dropped once this much waits for them.
const MAX_WAITING: usize = 4 << 20;
const BUFFER_BUDGET: usize = 128 << 20;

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
    framing: Framing,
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
        let audience = match (framing, &web) {
            (Framing::Line, None) => Audience::Lines,
            (Framing::Line, Some(_)) => Audience::LinesAndWeb,
            (Framing::Length, None) => Audience::Frames,
            (Framing::Length, Some(_)) => {
                let cause = "--web speaks lines, so it cannot go with --framing length";
                return Err(io::Error::other(cause));
            }
        };
        let mut server = server.with_tls(tls, &[])?;
        let acceptor = server.acceptor("127.0.0.1:2008")?;
        let roster = Arc::new(Roster::new(random_guest_number()));
        let link = redis.map(|redis| SharedLink::new(redis, framing)).transpose()?;
        let topics = Topics::new();
        let rooms = LoopState::per_loop_with_key({
            let (topics, link) = (topics.clone(), link.clone());
            move |cx, rooms| Room {
                topics: topics.clone(),
                audience,
                link: link.as_ref().map(|link| Link::start(cx, link, rooms)),
            }
        });
        let site = Arc::new(web::Site::new(&rooms, &roster, server.idle_timeout));
        let state = ServerState { rooms: rooms.clone(), roster: roster.clone(), link };
        let restart = server.restart().map(|restart| {
            let site = site.clone();
            state.keep_in(restart).topics(&topics).handler(move || site.restored_member())
        });

        let mut builder = TcpServer::builder().state(&rooms);
        if let Some(endpoint) = web {
            builder = builder.listen(server.page_acceptor(endpoint), move |_| site.handler());
        }
        let started = rooms.clone();
        let builder = server
            .configure(builder, restart)
            .limits(server.limits().max_output(MAX_WAITING))
            .buffer_budget(BUFFER_BUDGET.min(ServerBuilder::default_buffer_budget()))
            .on_started(move |_, _| Link::begin_relaying(&started));
        let builder = match framing {
            Framing::Line => builder
                .max_connections(
                    server.max_connections(),
                    WhenFull::Refuse("* the room is full\n".into()),
                )
                .listen(acceptor, move |_| LineMember::new(&rooms, &roster).with_state(&rooms)),
            Framing::Length => {
                builder.listen(acceptor, move |_| FrameMember(rooms.clone()).with_state(&rooms))
            }
        };
        builder.run()
    })
}
