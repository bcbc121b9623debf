//! Chat rooms, each of which lives on one loop. Try it with `nc 127.0.0.1 2010`, and `JOIN name`.

mod lobby;
mod member;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use handbell::{ServerBuilder, WhenFull};
use shared::{MAX_LINE, ServerFlags, TlsFlags, printable};

use crate::lobby::Lobby;
use crate::member::{Member, Rooms, note_absent, restore_room, save_rooms};

/// A member is dropped once this much waits for them.
const MAX_WAITING: usize = 4 << 20;
const BUFFER_BUDGET: usize = 128 << 20;

/// The next line, without its control characters. A line that is too long ends the connection.
fn next_line(conn: &mut TcpConnection, input: &mut Input) -> io::Result<Option<String>> {
    if !conn.is_open() || conn.is_output_full() {
        return Ok(None);
    }
    match input.take_line(MAX_LINE) {
        Ok(line) => Ok(line.map(printable)),
        Err(too_long) => dismiss(conn, &format!("{too_long}: bye")).map(|()| None),
    }
}

fn dismiss(conn: &mut TcpConnection, notice: &str) -> io::Result<()> {
    conn.send(format!("* {notice}\n"));
    conn.close();
    Ok(())
}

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
                .handler(move || Member::default().with_state(&restoring))
        });

        server
            .configure(TcpServer::builder(), restart)
            .limits(server.limits().max_output(MAX_WAITING))
            .buffer_budget(BUFFER_BUDGET.min(ServerBuilder::default_buffer_budget()))
            .max_connections(
                server.max_connections(),
                WhenFull::Refuse("* the server is full\n".into()),
            )
            .state(&rooms)
            .listen(server.acceptor("127.0.0.1:2010")?, move |_| Lobby::new(&rooms))
            .run()
    })
}
