//! A member with a name. What they can say and do takes a `Conn`, so it serves nc and browsers alike.
//!
//! `page.js` reads the notices about names, and the replies to `/say`. Only the server can start
//! a line with `* `, because a member's line starts with a name, and a name holds no asterisk or
//! space.

use std::mem;
use std::sync::Arc;

use handbell::Framing;
use handbell::prelude::*;
use shared::{MAX_LINE, printable};

use crate::redis::Link;
use crate::room::{ROOM, Room};

const COMMANDS: &str = "the commands are /nick NAME, /say TEXT, /who and /quit";

pub struct Member {
    room: Arc<Room>,
    /// The name is empty until the member has joined, and after they have left.
    name: String,
}

impl Member {
    pub fn new(room: &Arc<Room>) -> Self {
        Self { room: room.clone(), name: String::new() }
    }

    /// Gives the member a name and a greeting, unless they had both before a restart. A restored member
    /// subscribes too, since a browser that comes from release 0.2 arrives with another topic.
    pub fn join(&mut self, conn: &mut Conn) {
        conn.subscribe(&self.room.topics, ROOM);
        if self.name.is_empty() {
            self.name = self.room.roster.join();
            self.tell_others(conn, format!("* {} joined", self.name));
            conn.send_message(format!("* welcome, {}: {COMMANDS}", self.name));
            if let Some(warning) = self.room.link.as_ref().and_then(Link::warning) {
                conn.send_message(warning);
            }
        }
    }

    pub fn hear(&mut self, conn: &mut Conn, line: &[u8]) {
        let text = printable(line);
        let (word, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
        match word.to_ascii_lowercase().as_str() {
            "" => {}
            "/nick" => match self.room.roster.rename(&self.name, rest.trim()) {
                Ok(()) => {
                    let old = mem::replace(&mut self.name, rest.trim().into());
                    self.tell_others(conn, format!("* {old} is now {}", self.name));
                    conn.send_message(format!("* you are now {}", self.name));
                }
                Err(why) => conn.send_message(format!("* {why}")),
            },
            "/say" if rest.is_empty() => conn.send_message("* not sent: the line is blank"),
            "/say" => {
                self.tell_others(conn, format!("{}: {rest}", self.name));
                conn.send_message(format!("* sent {}: {rest}", self.name));
            }
            "/who" => {
                for names in self.room.roster.list().chunks(25) {
                    conn.send_message(format!("* here: {}", names.join(", ")));
                }
            }
            "/quit" => {
                self.dismiss(conn, "* bye");
                conn.close();
            }
            _ if text.starts_with('/') => conn.send_message(format!(
                "* no such command: {COMMANDS}. To send your line as it is, type /say {text}"
            )),
            _ => self.tell_others(conn, format!("{}: {text}", self.name)),
        }
    }

    /// Has the member leave, with `notice` as the last line that they get.
    pub fn dismiss(&mut self, conn: &mut Conn, notice: &str) {
        self.leave(conn);
        conn.unsubscribe(&self.room.topics, ROOM);
        conn.send_message(notice);
    }

    /// Frees the name and tells the others. A second call does nothing.
    pub fn leave(&mut self, conn: &Conn) {
        let name = mem::take(&mut self.name);
        if !name.is_empty() {
            self.room.roster.leave(&name);
            self.tell_others(conn, format!("* {name} left"));
        }
    }

    fn tell_others(&self, conn: &Conn, line: String) {
        self.room.announce(line.as_bytes(), Some(conn.id()));
    }
}

/// A restored member gets no `on_close` if the connection stays with the old process after all.
impl Drop for Member {
    fn drop(&mut self) {
        self.room.roster.leave(&self.name);
    }
}

/// A member who speaks lines of text, as nc does. The layer `Farewell` tells them why they are closed.
impl Handler for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.set_framing(Framing::LINES);
        self.join(conn);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while !conn.protocol().should_stop() {
            // After a line that is too long, the name is free at once, however long the close takes.
            let Some(line) = input.take_line(MAX_LINE).inspect_err(|_| self.leave(conn))? else {
                break;
            };
            self.hear(conn, line);
        }
        Ok(())
    }

    /// The last line need not end in a line break.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        self.hear(conn, input.take_all());
        conn.close();
        Ok(())
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if reason.kind() != CloseKind::Moved {
            self.leave(conn);
        }
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(self.name.clone().into())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.name = str::from_utf8(saved).map_err(io::Error::other)?.into();
        self.room.roster.restore(&self.name);
        Ok(())
    }
}
