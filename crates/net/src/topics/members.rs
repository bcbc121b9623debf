//! `Members`: who on one loop has subscribed to what.

use std::collections::HashMap;

use slab::Slab;

use super::WhenSlow;
use super::message::{Sequence, TopicName, shrink_if_sparse};
use crate::{ConnId, Framing};

pub(super) struct Member {
    pub id: ConnId,
    /// The first message that it is still to be sent.
    pub since: Sequence,
    pub when_slow: WhenSlow,
}

/// The members of one topic that have the same framing, and so are sent the same bytes.
pub(super) struct Audience {
    pub framing: Option<&'static Framing>,
    pub members: Slab<Member>,
}

/// A member's place in its audience.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot(usize);

/// Invariant: no topic or audience here is empty.
#[derive(Default)]
pub(super) struct Members(HashMap<TopicName, Vec<Audience>>);

impl Members {
    pub fn of(&self, topic: &str) -> &[Audience] {
        self.0.get(topic).map_or(&[], Vec::as_slice)
    }

    pub fn add(
        &mut self,
        topic: &TopicName,
        framing: Option<&'static Framing>,
        member: Member,
    ) -> Slot {
        let audiences = self.0.entry(topic.clone()).or_default();
        let index = audiences.iter().position(|it| it.framing == framing).unwrap_or_else(|| {
            audiences.reserve_exact(1);
            audiences.push(Audience { framing, members: Slab::with_capacity(1) });
            audiences.len() - 1
        });
        Slot(audiences[index].members.insert(member))
    }

    pub fn get_mut(
        &mut self,
        topic: &str,
        framing: Option<&'static Framing>,
        slot: Slot,
    ) -> &mut Member {
        let audiences = self.0.get_mut(topic).expect("a member's topic is listed");
        let audience = audiences.iter_mut().find(|it| it.framing == framing);
        &mut audience.expect("a member's framing is listed").members[slot.0]
    }

    pub fn remove(&mut self, topic: &str, framing: Option<&'static Framing>, slot: Slot) {
        let audiences = self.0.get_mut(topic).expect("a member's topic is listed");
        audiences.retain_mut(|audience| {
            if audience.framing == framing {
                audience.members.remove(slot.0);
            }
            !audience.members.is_empty()
        });
        if audiences.is_empty() {
            self.0.remove(topic);
            shrink_if_sparse(&mut self.0);
        }
    }
}
