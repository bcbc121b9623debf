//! The room. Each loop has its own part, with the members that it serves.

use std::collections::BTreeSet;

use handbell::prelude::*;

/// Passes news on to other servers.
pub type Forward = Box<dyn Fn(&mut Context, &Payload)>;

#[derive(Default)]
pub struct Room {
    pub members: BTreeSet<ConnId>,
    pub forward: Option<Forward>,
    /// What newcomers should be told while the other servers are out of reach.
    pub warning: Option<&'static str>,
}

impl Room {
    /// Sends `news` to this loop's members.
    pub fn tell(&self, cx: &mut Context, news: &Payload, except: Option<ConnId>) {
        for &id in self.members.iter().filter(|&&id| Some(id) != except) {
            if let Some(mut member) = cx.connection(id) {
                member.send_shared(news);
            }
        }
    }
}

/// Sends `news` to the members of every loop and server. It is stored once.
pub fn announce(rooms: &LoopState<Room>, news: impl Into<Payload>, except: Option<ConnId>) {
    let news = news.into();
    if !news.is_empty() {
        // This fails only for a loop that has quit, and so has no members.
        let _ = rooms.broadcast(move |room, cx| {
            room.tell(cx, &news, except);
            room.forward.iter().for_each(|forward| forward(cx, &news));
        });
    }
}
