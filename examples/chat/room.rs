//! The room: one topic, which all members subscribe to, whatever their loop.

use handbell::Topics;
use handbell::prelude::*;

use crate::link::Link;

pub const ROOM: &str = "room";

#[derive(Default)]
pub struct Room {
    pub topics: Topics,
    /// The way to other servers, if there are any.
    pub link: Option<Link>,
}

impl Room {
    /// Sends `news` to the members of every loop and server.
    pub fn announce(&self, rooms: &LoopState<Self>, news: Vec<u8>, except: Option<ConnId>) {
        if news.is_empty() {
            return;
        }
        // This fails only once a restart has taken the members to another process.
        let _ = match except {
            Some(speaker) => self.topics.publish_except(ROOM, &news, speaker),
            None => self.topics.publish(ROOM, &news),
        };
        if self.link.is_some() {
            Link::forward(rooms, news);
        }
    }
}
