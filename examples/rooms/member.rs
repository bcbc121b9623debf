//! A member of a room. All of a room's members are on one loop, so the room needs no lock.

use std::collections::{BTreeSet, HashMap};
use std::io::Write;

use handbell::Partition;
use handbell::prelude::*;
use shared::{Farewell, MAX_LINE, printable, random_guest_number};

/// The rooms of one loop, by name.
pub type Rooms = HashMap<String, Room>;

pub struct Room {
    members: BTreeSet<ConnId>,
    /// The number of the latest guest.
    guests: u64,
}

impl Room {
    fn new(guests: u64) -> Self {
        Self { members: BTreeSet::new(), guests }
    }

    fn tell(&self, cx: &mut Context, news: String, except: Option<ConnId>) {
        let news = Payload::from(news);
        for &id in self.members.iter().filter(|&&id| Some(id) != except) {
            if let Some(mut other) = cx.connection(id) {
                other.send_shared(&news);
            }
        }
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
    rooms.insert(name.into(), Room::new(guests));
    Ok(())
}

/// Tells a room of a member whom the restart has left behind.
pub fn note_absent(rooms: &mut Rooms, cx: &mut Context, room: &str, saved: Option<&[u8]>) {
    let mut member = Member::default();
    if let (Some(room), Some(Ok(()))) = (rooms.get(room), saved.map(|saved| member.restore(saved)))
    {
        room.tell(cx, format!("* {} left\n", member.name), None);
    }
}

/// The handler of a member of `room`.
pub fn member(rooms: &LoopState<Rooms>, room: String) -> impl Handler + use<> {
    Member { room, name: String::new() }.with_state(rooms).layer(Farewell)
}

#[derive(Default)]
struct Member {
    room: String,
    /// Empty until the member has joined.
    name: String,
}

impl Member {
    /// The line that the others get when this member says `line`. A blank one gives none.
    fn speech(&self, line: &[u8]) -> String {
        let text = printable(line);
        if text.trim().is_empty() { String::new() } else { format!("{}: {text}\n", self.name) }
    }

    fn tell_others(&self, conn: &mut Conn, rooms: &Rooms, news: String) {
        if let Some(room) = rooms.get(&self.room).filter(|_| !news.is_empty()) {
            let own = conn.id();
            room.tell(conn.context(), news, Some(own));
        }
    }
}

impl Handler<Rooms> for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, rooms: &mut Rooms) -> io::Result<()> {
        let room =
            rooms.entry(self.room.clone()).or_insert_with(|| Room::new(random_guest_number()));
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
        // The lines of one read go out together, also if a line that is too long follows them.
        let mut news = String::new();
        let outcome = loop {
            match input.take_line(MAX_LINE) {
                Ok(Some(line)) => news += &self.speech(line),
                end => break end.map(drop),
            }
        };
        self.tell_others(conn, rooms, news);
        outcome
    }

    /// The last line need not end in a line break.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        rooms: &mut Rooms,
        input: &mut Input,
    ) -> io::Result<()> {
        self.tell_others(conn, rooms, self.speech(input.take_all()));
        conn.close();
        Ok(())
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
