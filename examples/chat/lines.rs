//! A member who speaks lines of text.

use std::sync::Arc;

use handbell::prelude::*;
use shared::MAX_LINE;

use crate::member::{IDLE, Member, Next, SHUTTING_DOWN};
use crate::room::{ROOM, Room};
use crate::roster::Roster;

pub struct LineMember(Member);

impl LineMember {
    pub fn new(rooms: &LoopState<Room>, roster: &Arc<Roster>) -> Self {
        Self(Member::new(rooms, roster))
    }
}

fn dismiss(conn: &mut TcpConnection, notice: &str) -> io::Result<()> {
    conn.send(notice);
    conn.close();
    Ok(())
}

impl Handler<Room> for LineMember {
    fn on_open(&mut self, conn: &mut TcpConnection, room: &mut Room) -> io::Result<()> {
        conn.subscribe(&room.topics, ROOM);
        self.0.join(conn.id(), room, conn)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        room: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        while conn.is_open() && !conn.is_output_full() {
            match input.take_line(MAX_LINE) {
                Ok(Some(line)) => match self.0.hear(line, conn)? {
                    Next::Stay => {}
                    Next::Close => conn.close(),
                },
                Ok(None) => break,
                Err(too_long) => dismiss(conn, &format!("* {too_long}: bye\n"))?,
            }
        }
        self.0.announce(conn.id(), room);
        if !conn.is_open() {
            self.0.leave(room);
        }
        Ok(())
    }

    /// The last line need not end in a line break.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        room: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        let _ = self.0.hear(input.take_all(), conn)?;
        self.0.announce(conn.id(), room);
        conn.close();
        Ok(())
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut Room) -> io::Result<()> {
        dismiss(conn, IDLE)
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut Room) -> io::Result<()> {
        dismiss(conn, SHUTTING_DOWN)
    }

    fn on_close(&mut self, _: &mut TcpConnection, room: &mut Room, reason: &CloseReason) {
        self.0.closed(room, reason);
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(self.0.save())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.0.restore(saved)
    }
}
