//! The room: a topic for each kind of member, which they subscribe to whatever their loop.

use handbell::prelude::*;
use handbell::topics::Topics;

use crate::link::Link;

/// The topic of TCP members, on which one message may hold many lines or frames.
pub const ROOM: &str = "room";
/// The topic of WebSocket members, on which a message is one line without its line feed.
pub const WEB_ROOM: &str = "web room";

/// The kinds of member that the server takes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Audience {
    Frames,
    #[default]
    Lines,
    LinesAndWeb,
}

#[derive(Default)]
pub struct Room {
    pub topics: Topics,
    pub audience: Audience,
    /// The way to other servers, if there are any.
    pub link: Option<Link>,
}

impl Room {
    /// Sends `news` to the members of every loop and server.
    pub fn announce(&self, rooms: &LoopState<Self>, news: Vec<u8>, except: Option<ConnId>) {
        if news.is_empty() {
            return;
        }
        self.publish(&news, except);
        if self.link.is_some() {
            Link::forward(rooms, news);
        }
    }

    /// Sends a line of the server's own to its members, unless their protocol has no such lines.
    pub fn notify(&self, notice: &str) {
        if self.audience != Audience::Frames {
            self.publish(notice.as_bytes(), None);
        }
    }

    /// Sends `news` to the members of this server.
    pub fn publish(&self, news: &[u8], except: Option<ConnId>) {
        let publish = |topic: &str, message: &[u8]| {
            // This fails only once a restart has taken the members to another process.
            let _ = match except {
                Some(speaker) => self.topics.publish_except(topic, message, speaker),
                None => self.topics.publish(topic, message),
            };
        };
        publish(ROOM, news);
        if self.audience == Audience::LinesAndWeb {
            lines(news).for_each(|line| publish(WEB_ROOM, line));
        }
    }
}

/// The lines of the room's news, or of the replies to a member, without their line feeds.
pub fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}
