//! The room: one topic, to which every member subscribes, whatever their loop and their protocol.

use std::sync::Arc;

use handbell::Restart;
use handbell::prelude::*;
use handbell::topics::Topics;
use shared::FramingKind;

use crate::redis::{Link, REMOVED, Redis};
use crate::roster::Roster;

/// A message of this topic is a line without its line feed, or a whole frame with its length.
pub const ROOM: &str = "room";

pub struct Room {
    framing: FramingKind,
    pub topics: Topics,
    pub roster: Roster,
    /// The way to other servers, if there are any.
    pub link: Option<Link>,
}

impl Room {
    pub fn new(framing: FramingKind, redis: Option<Redis>, last_guest: u64) -> io::Result<Self> {
        let topics = Topics::new();
        let link = redis.map(|redis| Link::new(redis, framing, &topics)).transpose()?;
        Ok(Self { framing, topics, roster: Roster::new(last_guest), link })
    }

    /// Sends `message` to the members of every loop and server.
    pub fn announce(&self, message: &[u8], except: Option<ConnId>) {
        // This fails only once a restart has taken the members to another process.
        let _ = match except {
            Some(speaker) => self.topics.publish_except(ROOM, message, speaker),
            None => self.topics.publish(ROOM, message),
        };
        if let Some(link) = &self.link {
            link.forward(message);
        }
    }

    pub fn keep_in(self: &Arc<Self>, mut restart: Restart) -> Restart {
        if let Some(link) = &self.link {
            link.postpone(&mut restart);
        }
        let (old, new) = (self.clone(), self.clone());
        restart
            .topics(&self.topics)
            .state(move |_| old.save(), move |saved, cx| new.restore(saved, cx))
    }

    /// The saved state is a list of big-endian `u64`s: the number of the latest guest, and then the link's.
    fn save(&self) -> Vec<u8> {
        let link = self.link.iter().flat_map(Link::save);
        [self.roster.last_guest()].into_iter().chain(link).flat_map(u64::to_be_bytes).collect()
    }

    pub fn restore(&self, saved: &[u8], cx: &mut Context) -> io::Result<()> {
        let numbers: Vec<_> = saved.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        let (&last_guest, saved_link) = numbers.split_first().ok_or(io::ErrorKind::InvalidData)?;
        self.roster.set_last_guest(last_guest);
        if let Some(link) = &self.link {
            link.restore(saved_link);
        } else if !saved_link.is_empty() && self.framing == FramingKind::Line {
            // This runs after the take-over, when the server has all the members.
            let topics = self.topics.clone();
            cx.defer(move |_| _ = topics.publish(ROOM, REMOVED));
        }
        Ok(())
    }
}
