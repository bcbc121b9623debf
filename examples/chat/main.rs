//! A chat room. Try it with `nc 127.0.0.1 2008` in two terminals.

mod frames;
mod lines;
mod link;
mod member;
mod redis;
mod room;
mod roster;
#[cfg(test)]
mod tests;
mod web;
mod websocket;

use std::iter;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use clap::Parser;
use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::{Endpoint, Restart, ws};
use shared::{Framing, Server, ServerFlags, TlsFlags};

use crate::frames::FrameMember;
use crate::lines::LineMember;
use crate::link::{Link, SharedLink};
use crate::redis::Redis;
use crate::room::Room;
use crate::roster::Roster;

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
        if web.is_some() && framing != Framing::Line {
            return Err(io::Error::other(
                "--web speaks lines, so it cannot go with --framing length",
            ));
        }
        let config = websocket::config(server.idle_timeout);
        let server = Server::new(server, "127.0.0.1:2008")?
            .tls(tls, &[])?
            .limits(Limits::new().max_output(MAX_WAITING))
            .buffer_budget(BUFFER_BUDGET);
        // Servers that share a room start their guests' numbers far apart.
        let roster = Arc::new(Roster::new(if redis.is_some() {
            fastrand::u64(100..1000) * 100_000
        } else {
            0
        }));
        let link = redis.map(|redis| SharedLink::new(redis, framing)).transpose()?;
        let topics = Topics::new();
        let mut server = server.restart(|restart| {
            keep_numbers(restart.topics(&topics).framings(ws::FRAMINGS), &roster, &link)
        });
        let has_web = web.is_some();
        let rooms = LoopState::new(server.loops(), move |cx, rooms| Room {
            topics: topics.clone(),
            has_web,
            link: link.as_ref().map(|link| Link::start(cx, link, rooms)),
        });
        if let Some(endpoint) = web {
            let site = Arc::new(web::Site { config, rooms: rooms.clone(), roster: roster.clone() });
            server = server.web(endpoint, move || site.handler());
        }
        match framing {
            Framing::Line => server
                .refusal("* the room is full\n")
                .run(move || LineMember::new(&rooms, &roster).with_state(&rooms)),
            Framing::Length => server.run(move || FrameMember(rooms.clone()).with_state(&rooms)),
        }
    })
}

/// Has a restart keep the number of the latest guest, and then the link's tag if there is one.
fn keep_numbers(restart: Restart, roster: &Arc<Roster>, link: &Option<Arc<SharedLink>>) -> Restart {
    let (roster, link) = (roster.clone(), link.clone());
    let (new_roster, new_link) = (roster.clone(), link.clone());
    restart.state(
        move |_| {
            let tag = link.as_ref().map(|link| link.tag.load(SeqCst));
            iter::once(roster.last_guest()).chain(tag).flat_map(u64::to_be_bytes).collect()
        },
        move |saved, _| {
            let mut numbers = saved.as_chunks().0.iter().copied().map(u64::from_be_bytes);
            new_roster.set_last_guest(numbers.next().ok_or(io::ErrorKind::InvalidData)?);
            if let Some((link, tag)) = new_link.zip(numbers.next()) {
                link.tag.store(tag, SeqCst);
            }
            Ok(())
        },
    )
}
