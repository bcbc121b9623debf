//! A client that has yet to choose a room. It may be on any loop.

use std::io::Write;

use handbell::prelude::*;
use shared::{check_name, fold_name};

use crate::member::{Member, Rooms};
use crate::{dismiss, next_line};

pub struct Lobby {
    rooms: LoopState<Rooms>,
}

impl Lobby {
    pub fn new(rooms: &LoopState<Rooms>) -> Self {
        Self { rooms: rooms.clone() }
    }

    /// Moves the connection to the room's loop. The input that is still unread goes with it.
    fn join(&self, conn: &mut TcpConnection, room: String) -> io::Result<()> {
        let (home, rooms) = (self.rooms.loop_for(&room), self.rooms.clone());
        conn.move_to(home, move |_| Member::new(room).with_state(&rooms))
    }
}

impl Handler for Lobby {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if !conn.is_restored() {
            conn.send("* welcome: send JOIN NAME to enter a room\n");
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(line) = next_line(conn, input)? {
            let (word, name) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            match (word.to_ascii_lowercase().as_str(), name.trim()) {
                ("", _) => {}
                ("join", name) => match check_name(name) {
                    Ok(()) => return self.join(conn, fold_name(name)),
                    Err(rule) => writeln!(conn, "* {rule}")?,
                },
                _ => conn.send("* send JOIN NAME first\n"),
            }
        }
        Ok(())
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        dismiss(conn, "idle for too long: bye")
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        dismiss(conn, "the server is shutting down")
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
