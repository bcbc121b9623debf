//! A chat room. Try it with `nc 127.0.0.1 2008` in two terminals.

mod frames;
mod lines;
mod link;
mod room;
mod roster;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use handbell::Endpoint;
use handbell::prelude::*;
use shared::{Framing, Server, ServerFlags, TlsFlags};

use crate::frames::FrameMember;
use crate::lines::LineMember;
use crate::room::Room;
use crate::roster::Roster;

/// A member is dropped once this much waits for them.
const MAX_WAITING: usize = 4 << 20;
const BUFFER_BUDGET: usize = 128 << 20;

/// A chat room for nc and telnet. Listens on 127.0.0.1:2008 by default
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
    /// Form one room with the other chat servers that use this Redis
    #[arg(long, value_name = "ADDR", value_parser = shared::endpoint)]
    redis: Option<Endpoint>,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, tls, framing, redis }| {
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
        let rooms = LoopState::new(server.loops(), move |cx, rooms| {
            let first_loop = cx.handle() == rooms.loops()[0];
            let redis = redis.as_ref().filter(|_| first_loop);
            Room {
                forward: redis.map(|redis| link::start(cx, redis, framing, rooms)),
                ..Room::default()
            }
        });
        match framing {
            Framing::Line => server
                .refusal("* the room is full\n")
                .run(move || LineMember::new(&rooms, &roster).with_state(&rooms)),
            Framing::Length => server.run(move || FrameMember(rooms.clone()).with_state(&rooms)),
        }
    })
}
