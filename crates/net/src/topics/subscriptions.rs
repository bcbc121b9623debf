//! `Subscriptions`: the topics of one set that a connection has subscribed to, by name.

use std::collections::BTreeMap;

use super::Subscription;
use super::members::Slot;
use super::message::{Sequence, TopicName};

pub(super) struct Subscribed {
    pub topic: TopicName,
    pub subscription: Subscription,
    /// What the subscription's own framing and the connection's come to together.
    pub framing: Option<&'static crate::Framing>,
    /// The first message that the connection is still to be sent.
    pub since: Sequence,
    /// The connection's place among the topic's members. It has no meaning between loops.
    pub slot: Slot,
}

/// Most connections have one topic, so the first needs no map.
#[derive(Default)]
pub(super) struct Subscriptions {
    first: Option<Subscribed>,
    others: BTreeMap<TopicName, Box<Subscribed>>,
}

impl Subscriptions {
    pub fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, topic: &str) -> Option<&Subscribed> {
        let first = self.first.as_ref().filter(|it| *it.topic == *topic);
        first.or_else(|| self.others.get(topic).map(Box::as_ref))
    }

    pub fn get_mut(&mut self, topic: &str) -> Option<&mut Subscribed> {
        let first = self.first.as_mut().filter(|it| *it.topic == *topic);
        first.or_else(|| self.others.get_mut(topic).map(Box::as_mut))
    }

    /// Adds a topic that is not here yet.
    pub fn insert(&mut self, new: Subscribed) {
        debug_assert!(self.get(&new.topic).is_none());
        match self.first {
            None => self.first = Some(new),
            Some(_) => _ = self.others.insert(new.topic.clone(), Box::new(new)),
        }
    }

    pub fn remove(&mut self, topic: &str) -> Option<Subscribed> {
        let first = self.first.take_if(|it| *it.topic == *topic);
        first.or_else(|| self.others.remove(topic).map(|it| *it))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Subscribed> {
        self.first.iter().chain(self.others.values().map(Box::as_ref))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Subscribed> {
        self.first.iter_mut().chain(self.others.values_mut().map(Box::as_mut))
    }
}
