//! A member who speaks lines of text.

use std::io::Write;
use std::sync::Arc;

use handbell::prelude::*;
use shared::{MAX_LINE, printable};

use crate::room::{Room, announce};
use crate::roster::Roster;

const COMMANDS: &str = "the commands are /nick NAME, /who and /quit";

pub struct LineMember {
    rooms: LoopState<Room>,
    roster: Arc<Roster>,
    name: String,
}

impl LineMember {
    pub fn new(rooms: &LoopState<Room>, roster: &Arc<Roster>) -> Self {
        Self { rooms: rooms.clone(), roster: roster.clone(), name: String::new() }
    }

    /// Acts on one line, and adds to `news` what the others are to hear.
    fn hear(
        &mut self,
        conn: &mut TcpConnection,
        line: &[u8],
        news: &mut Vec<u8>,
    ) -> io::Result<()> {
        let text = printable(line);
        let (word, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        match word.to_ascii_lowercase().as_str() {
            "" => Ok(()),
            "/nick" => match self.roster.rename(&self.name, rest.trim()) {
                Ok(()) => {
                    let old = std::mem::replace(&mut self.name, rest.trim().into());
                    writeln!(news, "* {old} is now {}", self.name)?;
                    writeln!(conn, "* you are now {}", self.name)
                }
                Err(why) => writeln!(conn, "* {why}"),
            },
            "/who" => {
                let names = self.roster.list();
                names
                    .chunks(25)
                    .try_for_each(|names| writeln!(conn, "* here: {}", names.join(", ")))
            }
            "/quit" => dismiss(conn, "bye"),
            _ if text.starts_with('/') => writeln!(conn, "* no such command: {COMMANDS}"),
            _ => writeln!(news, "{}: {text}", self.name),
        }
    }

    fn leave(&mut self, conn: &mut TcpConnection, room: &mut Room) {
        if room.members.remove(&conn.id()) {
            self.roster.leave(&self.name);
            announce(&self.rooms, format!("* {} left\n", self.name), None);
        }
    }
}

fn dismiss(conn: &mut TcpConnection, notice: &str) -> io::Result<()> {
    writeln!(conn, "* {notice}")?;
    conn.close();
    Ok(())
}

impl Handler<Room> for LineMember {
    fn on_open(&mut self, conn: &mut TcpConnection, room: &mut Room) -> io::Result<()> {
        self.name = self.roster.join();
        room.members.insert(conn.id());
        announce(&self.rooms, format!("* {} joined\n", self.name), Some(conn.id()));
        write!(conn, "* welcome, {}: {COMMANDS}\n{}", self.name, room.warning.unwrap_or_default())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        room: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        let mut news = Vec::new();
        while conn.is_open() && !conn.is_output_full() {
            match input.take_line(MAX_LINE) {
                Ok(Some(line)) => self.hear(conn, line, &mut news)?,
                Ok(None) => break,
                Err(too_long) => dismiss(conn, &format!("{too_long}: bye"))?,
            }
        }
        announce(&self.rooms, news, Some(conn.id()));
        if !conn.is_open() {
            self.leave(conn, room);
        }
        Ok(())
    }

    /// The last line need not end in a line break.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        let mut news = Vec::new();
        self.hear(conn, input.take_all(), &mut news)?;
        announce(&self.rooms, news, Some(conn.id()));
        conn.close();
        Ok(())
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut Room) -> io::Result<()> {
        dismiss(conn, "idle for too long: bye")
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut Room) -> io::Result<()> {
        dismiss(conn, "the server is shutting down")
    }

    fn on_close(&mut self, conn: &mut TcpConnection, room: &mut Room, _: &CloseReason) {
        self.leave(conn, room);
    }
}
