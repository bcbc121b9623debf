//! A member of a room. All of a room's members are on one loop, so the room needs no lock.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use handbell::Partition;
use handbell::prelude::*;
use shared::{printable, random_guest_number};

use crate::{dismiss, next_line};

/// The rooms of one loop, by name.
pub type Rooms = HashMap<String, Room>;

pub struct Room {
    members: BTreeSet<ConnId>,
    /// The number of the latest guest.
    guests: u64,
}

impl Default for Room {
    fn default() -> Self {
        Self { members: BTreeSet::new(), guests: random_guest_number() }
    }
}

/// In a restart, each room goes to one loop of the new process, together with its members.
pub fn save_rooms(rooms: &Rooms) -> Vec<Partition> {
    let save = |(name, room): (&String, &Room)| {
        Partition::new(name, room.guests.to_be_bytes(), room.members.iter().copied())
    };
    rooms.iter().filter(|(_, room)| !room.members.is_empty()).map(save).collect()
}

/// The members add themselves as they are opened.
pub fn restore_room(rooms: &mut Rooms, name: &str, saved: &[u8]) -> io::Result<()> {
    let guests = u64::from_be_bytes(saved.try_into().map_err(io::Error::other)?);
    rooms.insert(name.into(), Room { members: BTreeSet::new(), guests });
    Ok(())
}

/// Tells a room of a member whom the restart has left behind.
pub fn note_absent(rooms: &mut Rooms, cx: &mut Context, room: &str, saved: Option<&[u8]>) {
    let mut member = Member::default();
    if saved.is_some_and(|saved| member.restore(saved).is_ok()) {
        for &id in rooms.get(room).into_iter().flat_map(|room| &room.members) {
            if let Some(mut other) = cx.connection(id) {
                other.send(format!("* {} left\n", member.name));
            }
        }
    }
}

#[derive(Default)]
pub struct Member {
    room: String,
    /// Empty until the member has joined.
    name: String,
}

impl Member {
    pub fn new(room: String) -> Self {
        Self { room, name: String::new() }
    }

    /// The line that the others get when this member says `text`. Blank text gives none.
    fn speech(&self, text: &str) -> String {
        if text.trim().is_empty() { String::new() } else { format!("{}: {text}\n", self.name) }
    }

    fn tell_others(&self, conn: &mut TcpConnection, rooms: &Rooms, news: String) {
        let Some(room) = rooms.get(&self.room).filter(|_| !news.is_empty()) else { return };
        let (own, news) = (conn.id(), Payload::from(news));
        for &id in room.members.iter().filter(|&&id| id != own) {
            if let Some(mut other) = conn.context().connection(id) {
                other.send_shared(&news);
            }
        }
    }
}

impl Handler<Rooms> for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, rooms: &mut Rooms) -> io::Result<()> {
        let room = rooms.entry(self.room.clone()).or_default();
        room.members.insert(conn.id());
        if !self.name.is_empty() {
            return Ok(());
        }
        room.guests += 1;
        self.name = format!("guest{}", room.guests);
        self.tell_others(conn, rooms, format!("* {} joined\n", self.name));
        writeln!(conn, "* you are {} in {}", self.name, self.room)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        rooms: &mut Rooms,
        input: &mut Input,
    ) -> io::Result<()> {
        let mut news = String::new();
        while let Some(line) = next_line(conn, input)? {
            news += &self.speech(&line);
        }
        self.tell_others(conn, rooms, news);
        Ok(())
    }

    /// The last line need not end in a line break.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        rooms: &mut Rooms,
        input: &mut Input,
    ) -> io::Result<()> {
        self.tell_others(conn, rooms, self.speech(&printable(input.take_all())));
        conn.close();
        Ok(())
    }

    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut Rooms) -> io::Result<()> {
        dismiss(conn, "idle for too long: bye")
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut Rooms) -> io::Result<()> {
        dismiss(conn, "the server is shutting down")
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(format!("{} {}", self.room, self.name).into())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        let text = str::from_utf8(saved).map_err(io::Error::other)?;
        let (room, name) = text.split_once(' ').ok_or(io::ErrorKind::InvalidData)?;
        (self.room, self.name) = (room.into(), name.into());
        Ok(())
    }

    fn on_close(&mut self, conn: &mut TcpConnection, rooms: &mut Rooms, _: &CloseReason) {
        self.tell_others(conn, rooms, format!("* {} left\n", self.name));
        if let Some(room) = rooms.get_mut(&self.room) {
            room.members.remove(&conn.id());
            if room.members.is_empty() {
                rooms.remove(&self.room);
            }
        }
    }
}
