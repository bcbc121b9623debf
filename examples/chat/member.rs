//! What a member with a name can say and do, whichever protocol carries the lines.
//!
//! The member's handler subscribes to the room and cuts its input into lines. Replies to the member,
//! like the room's messages, are one or more whole lines that each end in a line feed.
//!
//! `page.js` reads the notices about names, and the replies to `/say`. Only the server can start
//! a line with `* `, because a member's line starts with a name, and a name holds no asterisk or
//! space.

use std::io::Write;
use std::mem;
use std::sync::Arc;

use handbell::prelude::*;
use shared::printable;

use crate::link::Link;
use crate::room::Room;
use crate::roster::Roster;

const COMMANDS: &str = "the commands are /nick NAME, /say TEXT, /who and /quit";

/// The last lines of members whom the server sends away.
pub const IDLE: &str = "* idle for too long: bye\n";
pub const SHUTTING_DOWN: &str = "* the server is shutting down\n";

/// What the handler is to do after a line.
#[derive(PartialEq)]
#[must_use]
pub enum Next {
    Stay,
    Close,
}

pub struct Member {
    rooms: LoopState<Room>,
    roster: Arc<Roster>,
    /// Empty until the member has joined, and after they have left.
    name: String,
    /// What the others have yet to hear.
    news: Vec<u8>,
}

impl Member {
    pub fn new(rooms: &LoopState<Room>, roster: &Arc<Roster>) -> Self {
        Self { rooms: rooms.clone(), roster: roster.clone(), name: String::new(), news: Vec::new() }
    }

    /// Gives the member a name and a greeting, unless they had both before a restart.
    pub fn join(&mut self, id: ConnId, room: &Room, replies: &mut impl Write) -> io::Result<()> {
        if !self.name.is_empty() {
            return Ok(());
        }
        self.name = self.roster.join();
        writeln!(self.news, "* {} joined", self.name)?;
        self.announce(id, room);
        let warning = room.link.as_ref().and_then(Link::warning).unwrap_or_default();
        write!(replies, "* welcome, {}: {COMMANDS}\n{warning}", self.name)
    }

    /// Acts on one line. The others hear of it at the next [`announce`](Self::announce).
    pub fn hear(&mut self, line: &[u8], replies: &mut impl Write) -> io::Result<Next> {
        let text = printable(line);
        let (word, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        match word.to_ascii_lowercase().as_str() {
            "" => {}
            "/nick" => match self.roster.rename(&self.name, rest.trim()) {
                Ok(()) => {
                    let old = mem::replace(&mut self.name, rest.trim().into());
                    writeln!(self.news, "* {old} is now {}", self.name)?;
                    writeln!(replies, "* you are now {}", self.name)?;
                }
                Err(why) => writeln!(replies, "* {why}")?,
            },
            "/say" if rest.is_empty() => writeln!(replies, "* not sent: the line is blank")?,
            "/say" => {
                writeln!(self.news, "{}: {rest}", self.name)?;
                writeln!(replies, "* sent {}: {rest}", self.name)?;
            }
            "/who" => {
                for names in self.roster.list().chunks(25) {
                    writeln!(replies, "* here: {}", names.join(", "))?;
                }
            }
            "/quit" => return writeln!(replies, "* bye").map(|()| Next::Close),
            _ if text.starts_with('/') => writeln!(
                replies,
                "* no such command: {COMMANDS}. To send your line as it is, type /say {text}"
            )?,
            _ => writeln!(self.news, "{}: {text}", self.name)?,
        }
        Ok(Next::Stay)
    }

    /// Tells the others, in one message, all that the member has said and done since the last call.
    pub fn announce(&mut self, id: ConnId, room: &Room) {
        room.announce(&self.rooms, mem::take(&mut self.news), Some(id));
    }

    /// Frees the name and tells the others. A second call does nothing.
    pub fn leave(&mut self, room: &Room) {
        let name = mem::take(&mut self.name);
        if !name.is_empty() {
            self.roster.leave(&name);
            room.announce(&self.rooms, format!("* {name} left\n").into(), None);
        }
    }

    /// For the handler's `on_close`. A member who has moved to another process is still in the room.
    pub fn closed(&mut self, room: &Room, reason: &CloseReason) {
        if reason.kind() != CloseKind::Moved {
            self.leave(room);
        }
    }

    pub fn save(&self) -> Vec<u8> {
        self.name.clone().into()
    }

    pub fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        let name = str::from_utf8(saved).map_err(io::Error::other)?;
        self.roster.restore(name);
        self.name = name.into();
        Ok(())
    }
}

/// A restored member gets no `on_close` if the connection stays with the old process after all.
impl Drop for Member {
    fn drop(&mut self) {
        self.roster.leave(&self.name);
    }
}
