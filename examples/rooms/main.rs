//! Chat rooms, each of which lives on one loop. Try it with `nc 127.0.0.1 2010`, and `JOIN name`.

mod lobby;
mod member;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use shared::{Farewell, ServerFlags, TlsFlags};

use crate::lobby::Lobby;
use crate::member::{Rooms, member, note_absent, restore_room, save_rooms};

/// Chat rooms for nc and telnet: send JOIN NAME. Listens on 127.0.0.1:2010 by default
#[derive(Parser)]
#[command(name = "rooms")]
struct Flags {
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    tls: TlsFlags,
}

fn main() -> ExitCode {
    shared::main(|Flags { server, tls }| {
        let server = server.with_tls(tls, &[])?;
        let rooms = LoopState::per_loop(|_| Rooms::new());
        let restoring = rooms.clone();
        let restart = server.restart().map(|restart| {
            restart
                .loop_state(&rooms, save_rooms, restore_room)
                .on_absent(&rooms, note_absent)
                .handler(move || member(&restoring, String::new()))
        });

        let builder = server.configure(TcpServer::builder(), restart);
        server
            .limit_chat(builder, "* the server is full\n")
            .state(&rooms)
            .listen(server.acceptor("127.0.0.1:2010")?, move |_| {
                Lobby(rooms.clone()).layer(Farewell)
            })
            .run()
    })
}
