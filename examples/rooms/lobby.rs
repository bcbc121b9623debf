//! A client that has yet to choose a room. It may be on any loop.

use std::io::Write;

use handbell::prelude::*;
use shared::{MAX_LINE, check_name, fold_name, printable};

use crate::member::{Rooms, member};

pub struct Lobby(pub LoopState<Rooms>);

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
        while !conn.protocol().should_stop()
            && let Some(line) = input.take_line(MAX_LINE)?.map(printable)
        {
            let (word, name) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            match (word.to_ascii_lowercase().as_str(), check_name(name.trim())) {
                ("", _) => {}
                // The input that is still unread goes to the room's loop with the connection.
                ("join", Ok(())) => {
                    let (room, rooms) = (fold_name(name.trim()), self.0.clone());
                    conn.move_to(self.0.loop_for(&room), move |_| member(&rooms, room))?;
                }
                ("join", Err(rule)) => writeln!(conn, "* {rule}")?,
                _ => conn.send("* send JOIN NAME first\n"),
            }
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
