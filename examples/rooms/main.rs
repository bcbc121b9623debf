//! Chat rooms, each of which lives on one loop. Try it with `nc 127.0.0.1 2010`, and `JOIN name`.

mod lobby;
mod member;
#[cfg(test)]
mod tests;

use std::process::ExitCode;

use clap::Parser;
use handbell::prelude::*;
use shared::{MAX_LINE, Server, ServerFlags, TlsFlags, printable};

use crate::lobby::Lobby;
use crate::member::{Rooms, restore_room, save_rooms};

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
        let server = Server::new(server, "127.0.0.1:2010")?
            .tls(tls, &[])?
            .limits(Limits::new().max_output(MAX_WAITING))
            .buffer_budget(BUFFER_BUDGET)
            .refusal("* the server is full\n");
        let rooms = LoopState::new(server.loops(), |_, _| Rooms::new());
        let server = server.restart(|restart| restart.loop_state(&rooms, save_rooms, restore_room));
        server.run(move || Lobby::new(&rooms))
    })
}
