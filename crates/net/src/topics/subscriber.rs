//! `Subscriber`: one connection's subscriptions, which follow it from loop to loop.
//!
//! Between loops, the connection has an inbox of its own. It changes inboxes under the hub's lock,
//! so each message is in exactly one of the two.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use handbell_core::{LoopHandle, driver};

use super::deliver::{deliver, fail_after_panic, miss, must_skip};
use super::hub::{Hub, Routes};
use super::inbox::{Home, Inbox, Pending};
use super::members::{Member, Slot};
use super::message::{Sequence, TopicName};
use super::{Framing, Skipped, Subscription, Topics};
use crate::reactor::Follower;
use crate::{ConnId, TcpConnection};

impl TcpConnection<'_> {
    /// Subscribes the connection to `topic`. Each message that is published from now on is sent to
    /// the peer, without any callback.
    ///
    /// The subscription ends when the connection closes. It lasts through a hand-over and a move,
    /// and through a restart that is given `topics`. Subscribing again changes only its settings.
    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.subscribe_with(topics, topic, Subscription::new());
    }

    /// As [`subscribe`](Self::subscribe), with a framing or another way to treat a slow member.
    pub fn subscribe_with(&mut self, topics: &Topics, topic: &str, subscription: Subscription) {
        let (id, handle) = (self.id(), self.context().handle());
        let Subscriber { accounts, default_framing } = self.follower_mut();
        let framing = subscription.framing.or(default_framing.copied());
        let subscription = Subscription { framing, ..subscription };
        let mut routes = topics.0.lock();
        let index = accounts.iter().position(|it| it.is_with(topics)).unwrap_or_else(|| {
            accounts.reserve_exact(1);
            accounts.push(Account::new(topics, routes.inbox_of(home(handle)), Some(id)));
            accounts.len() - 1
        });
        accounts[index].add(&mut routes, topic, subscription);
    }

    /// Ends a subscription at once, even for messages that are on their way to the loop. Returns
    /// whether there was one.
    pub fn unsubscribe(&mut self, topics: &Topics, topic: &str) -> bool {
        if self.follower::<Subscriber>().is_none() {
            return false;
        }
        let Subscriber { accounts, .. } = self.follower_mut();
        let account = accounts.iter_mut().find(|it| it.is_with(topics));
        let removed = account.is_some_and(|account| account.remove(topic));
        accounts.retain(|account| !account.topics.is_empty());
        removed
    }
}

fn home(handle: LoopHandle) -> Home {
    Home { handle, deliver }
}

#[derive(Default)]
pub(super) struct Subscriber {
    pub accounts: Vec<Account>,
    /// The framing of the subscriptions that name none.
    pub default_framing: Option<&'static Framing>,
}

impl Follower for Subscriber {
    fn depart(&mut self) {
        self.accounts.iter_mut().for_each(Account::depart);
    }

    fn arrive(&mut self, conn: &mut TcpConnection) {
        self.accounts.iter_mut().for_each(|account| account.arrive(conn));
    }
}

/// A connection's subscriptions in one set of topics. Dropping it ends them.
pub(super) struct Account {
    hub: Arc<Hub>,
    inbox: Arc<Inbox>,
    /// The connection's id on its latest loop. One from another process has none until it arrives.
    id: Option<ConnId>,
    /// In the order of their names.
    pub topics: Vec<Subscribed>,
}

pub(super) struct Subscribed {
    pub topic: TopicName,
    pub subscription: Subscription,
    since: Sequence,
    /// This has no meaning between loops.
    slot: Slot,
}

impl Account {
    pub fn new(topics: &Topics, inbox: Arc<Inbox>, id: Option<ConnId>) -> Self {
        Self { hub: topics.0.clone(), inbox, id, topics: Vec::new() }
    }

    pub fn is_with(&self, topics: &Topics) -> bool {
        Arc::ptr_eq(&self.hub, &topics.0)
    }

    fn position(&self, topic: &str) -> Result<usize, usize> {
        self.topics.binary_search_by(|it| (*it.topic).cmp(topic))
    }

    pub fn get(&self, topic: &str) -> Option<&Subscribed> {
        self.position(topic).ok().map(|index| &self.topics[index])
    }

    pub fn add(&mut self, routes: &mut Routes, topic: &str, subscription: Subscription) {
        let (name, slot) = (routes.add(topic, &self.inbox), Slot::default());
        let mut new = Subscribed { topic: name, subscription, since: routes.next, slot };
        let index = self.position(topic).map_or_else(
            |free| free,
            |taken| {
                let old = self.topics.remove(taken);
                old.leave(routes, &self.inbox);
                new.since = old.since;
                taken
            },
        );
        new.enrol(&self.inbox, self.id);
        // Most connections have one topic, and a vector would start with room for four.
        self.topics.reserve_exact(usize::from(self.topics.is_empty()));
        self.topics.insert(index, new);
    }

    fn remove(&mut self, topic: &str) -> bool {
        let Ok(index) = self.position(topic) else { return false };
        self.topics.remove(index).leave(&mut self.hub.lock(), &self.inbox);
        true
    }

    /// A copy of what waits for this connection in its inbox.
    pub fn pending(&self) -> Pending {
        let (all, mut own) = (self.inbox.pending.lock(), Pending::default());
        for message in &all.messages {
            if self.get(&message.topic).is_some_and(|it| message.is_for(self.id, it.since)) {
                own.add(message.clone());
            }
        }
        for (topic, gap) in &all.gaps {
            if self.get(topic).is_some_and(|it| it.since <= gap.last) {
                own.gaps.insert(topic.clone(), *gap);
            }
        }
        own
    }

    /// Has later messages go to `inbox`, and returns the earlier ones that have yet to be sent.
    fn change_inbox(&mut self, routes: &mut Routes, inbox: Arc<Inbox>) -> Pending {
        let pending = self.pending();
        let old = mem::replace(&mut self.inbox, inbox);
        for subscribed in &self.topics {
            routes.add(&subscribed.topic, &self.inbox);
            subscribed.leave(routes, &old);
        }
        pending
    }

    fn depart(&mut self) {
        let hub = self.hub.clone();
        let mut routes = hub.lock();
        let pending = self.change_inbox(&mut routes, Inbox::new(None));
        *self.inbox.pending.lock() = pending;
    }

    fn arrive(&mut self, conn: &mut TcpConnection) {
        let hub = self.hub.clone();
        let mut routes = hub.lock();
        let inbox = routes.inbox_of(home(conn.context().handle()));
        let pending = self.change_inbox(&mut routes, inbox);
        self.id = Some(conn.id());
        for subscribed in &mut self.topics {
            subscribed.since = routes.next;
            subscribed.enrol(&self.inbox, self.id);
        }
        drop(routes);
        self.catch_up(conn, pending);
    }

    /// Sends what was published while the connection was on its way.
    fn catch_up(&self, conn: &mut TcpConnection, pending: Pending) {
        let settings = |topic: &str| self.get(topic).expect("it was filtered").subscription;
        let mut skipped = BTreeMap::new();
        for message in &pending.messages {
            let Subscription { framing, when_slow, .. } = settings(&message.topic);
            if must_skip(conn, when_slow) {
                *skipped.entry(&message.topic).or_insert(0) += 1;
                continue;
            }
            match driver::contain(conn.context(), "a framing", |_| message.encoded(framing)) {
                Some(bytes) => conn.send_shared(&bytes),
                None => return fail_after_panic(conn),
            }
        }
        for (topic, gap) in &pending.gaps {
            *skipped.entry(topic).or_insert(0) += gap.messages;
        }
        for (topic, messages) in skipped {
            let skipped = Skipped { topic: topic.clone(), messages };
            if let Some(notice) = miss(conn, settings(topic).when_slow, skipped) {
                conn.notify(notice);
            }
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let mut routes = self.hub.lock();
        self.topics.iter().for_each(|subscribed| subscribed.leave(&mut routes, &self.inbox));
    }
}

impl Subscribed {
    /// Lists the connection among the members of `inbox`, if that is a loop's.
    fn enrol(&mut self, inbox: &Inbox, id: Option<ConnId>) {
        if let Some(id) = id.filter(|_| inbox.home.is_some()) {
            let Subscription { framing, when_slow, .. } = self.subscription;
            let member = Member { id, since: self.since, when_slow };
            self.slot = inbox.members.lock().add(&self.topic, framing, member);
        }
    }

    fn leave(&self, routes: &mut Routes, inbox: &Arc<Inbox>) {
        routes.remove(&self.topic, inbox);
        if inbox.home.is_some() {
            inbox.members.lock().remove(&self.topic, self.subscription.framing, self.slot);
        }
    }
}
