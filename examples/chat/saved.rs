//! What a restart carries besides the members.
//!
//! That is a list of big-endian `u64`s. The first is the number of the latest guest. If there is a link,
//! its tag follows, then what the members were told of its health, and then its position. Older servers
//! may end the list after the tag.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use handbell::Restart;
use handbell::prelude::*;

use crate::health::{Health, REMOVED};
use crate::link::SharedLink;
use crate::room::Room;
use crate::roster::Roster;

#[derive(Clone)]
pub struct ServerState {
    pub rooms: LoopState<Room>,
    pub roster: Arc<Roster>,
    pub link: Option<Arc<SharedLink>>,
}

impl ServerState {
    pub fn keep_in(self, mut restart: Restart) -> Restart {
        if let Some(link) = &self.link {
            link.position().wait_with(restart.postpone());
        }
        let old = self.clone();
        restart.state(move |_| old.save(), move |saved, cx| self.restore(saved, cx))
    }

    fn save(&self) -> Vec<u8> {
        let mut numbers = vec![self.roster.last_guest()];
        if let Some(link) = &self.link {
            numbers.push(link.tag.load(SeqCst));
            numbers.push(match link.health().told() {
                Health::Up => 0,
                Health::Down => 1,
                Health::Unknown => 2,
            });
            numbers.extend(link.position().save());
        }
        numbers.into_iter().flat_map(u64::to_be_bytes).collect()
    }

    pub fn restore(self, saved: &[u8], cx: &mut Context) -> io::Result<()> {
        let mut numbers = saved.as_chunks().0.iter().copied().map(u64::from_be_bytes);
        self.roster.set_last_guest(numbers.next().ok_or(io::ErrorKind::InvalidData)?);
        let tag = numbers.next();
        if let Some(link) = &self.link {
            if let Some(tag) = tag {
                link.tag.store(tag, SeqCst);
            }
            link.health().pause(match (tag, numbers.next()) {
                (None, _) | (_, Some(0)) => Health::Up,
                (_, Some(1)) => Health::Down,
                _ => Health::Unknown,
            });
            link.position().restore(&numbers.collect::<Vec<_>>());
        }
        // This runs after the take-over, when the server has all the members.
        cx.defer(move |_| {
            let Self { rooms, link, .. } = self;
            let _ = rooms.queue_in_loop(&rooms.loops()[0], move |room, _| match link {
                Some(link) => link.health().resume(room),
                None if tag.is_some() => room.notify(REMOVED),
                None => {}
            });
        });
        Ok(())
    }
}
