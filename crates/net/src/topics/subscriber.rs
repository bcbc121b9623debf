//! `Subscriber`: one connection's subscriptions, which follow it from loop to loop.
//!
//! Between loops, the connection has an inbox of its own. It changes inboxes under the hub's lock,
//! so each message is in exactly one of the two.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::{mem, thread};

use handbell_core::driver::{self, Key};
use handbell_core::{Context, LoopHandle};

use super::deliver::{deliver, deliver_quietly, fail_after_panic, miss, must_skip};
use super::hub::{Hub, Routes};
use super::inbox::{Home, Inbox, Pending};
use super::members::{Member, Slot};
use super::message::{Message, Sequence, TopicName};
use super::subscriptions::{Subscribed, Subscriptions};
use super::{Skipped, Subscription, Topics};
use crate::buffer::MessageFormat;
use crate::conn::Sender;
use crate::reactor::{Before, ConnRef, Source, SubscriberHooks};
use crate::{Conn, ConnId, TcpConnection};

const SELECTED: &str = "only messages of the connection's topics are selected";

/// These repeat methods of `Conn`, so that a call's arguments can read from the connection.
#[doc(hidden)]
impl TcpConnection<'_> {
    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.conn.subscribe(topics, topic);
    }

    pub fn subscribe_with(&mut self, topics: &Topics, topic: &str, subscription: Subscription) {
        self.conn.subscribe_with(topics, topic, subscription);
    }
}

impl Conn<'_> {
    /// Subscribes the connection to `topic`. Each message that is published from now on is sent to
    /// the peer as by [`send_message`](Self::send_message), without any callback.
    ///
    /// The subscription ends when the connection closes. It lasts through a hand-over and a move,
    /// and through a restart that is given `topics`. Subscribing again changes only its settings.
    pub fn subscribe(&mut self, topics: &Topics, topic: &str) {
        self.subscribe_with(topics, topic, Subscription::new());
    }

    /// As [`subscribe`](Self::subscribe), with a framing or another way to treat a slow member.
    pub fn subscribe_with(&mut self, topics: &Topics, topic: &str, subscription: Subscription) {
        let (id, handle) = (self.id(), self.context().handle());
        let format = self.0.entry().format();
        let Subscriber { accounts } = self.0.subscriptions_mut();
        let mut routes = topics.0.lock();
        let index = accounts.iter().position(|it| it.is_with(topics)).unwrap_or_else(|| {
            accounts.reserve_exact(1);
            accounts.push(Account::new(
                topics,
                topics.0.inbox_of(&mut routes, home(handle)),
                Some(id),
            ));
            accounts.len() - 1
        });
        accounts[index].add(&mut routes, topic, subscription, format);
    }

    /// Whether the connection has any subscription.
    #[must_use]
    pub fn is_subscribed(&self) -> bool {
        self.0.subscriptions().is_some_and(|Subscriber { accounts }| !accounts.is_empty())
    }

    /// Ends a subscription, and returns whether there was one. What has been published until now is
    /// queued first, so no message of the topic follows this call.
    pub fn unsubscribe(&mut self, topics: &Topics, topic: &str) -> bool {
        if self.0.subscriptions::<Subscriber>().is_none() {
            return false;
        }
        self.0.catch_up(Before::End);
        let Subscriber { accounts } = self.0.subscriptions_mut();
        let account = accounts.iter_mut().find(|it| it.is_with(topics));
        let removed = account.is_some_and(|account| account.remove(topic));
        accounts.retain(|account| !account.topics.is_empty());
        removed
    }
}

fn home(handle: LoopHandle) -> Home {
    Home { handle, deliver, deliver_quietly }
}

#[derive(Default)]
pub(super) struct Subscriber {
    pub accounts: Vec<Account>,
}

impl SubscriberHooks for Subscriber {
    fn depart(&mut self) {
        self.accounts.iter_mut().for_each(Account::depart);
    }

    fn arrive(&mut self, cx: &mut Context, key: Key) {
        self.accounts.iter_mut().for_each(|account| account.arrive(&mut ConnRef { cx, key }));
    }

    fn reframe(&mut self, cx: &mut Context, key: Key) {
        let format = ConnRef { cx, key }.entry().format();
        self.accounts.iter_mut().for_each(|account| account.reframe(format));
    }

    fn catch_up(&mut self, cx: &mut Context, key: Key, before: Before) {
        let conn = &mut ConnRef { cx, key };
        if conn.state().accepts(Sender::Ordinary) {
            self.accounts.iter_mut().for_each(|account| account.catch_up(conn, before));
        }
    }
}

/// A connection's subscriptions in one set of topics. Dropping it ends them.
pub(super) struct Account {
    hub: Arc<Hub>,
    inbox: Arc<Inbox>,
    /// The connection's id on its latest loop. One from another process has none until it arrives.
    id: Option<ConnId>,
    pub topics: Subscriptions,
    /// No message before this one is still to be sent.
    sent_until: Sequence,
    /// No message before this one is still to be sent ahead of a direct send.
    searched_until: Sequence,
}

impl Account {
    pub fn new(topics: &Topics, inbox: Arc<Inbox>, id: Option<ConnId>) -> Self {
        let (hub, topics, start) =
            (topics.0.clone(), Subscriptions::default(), Sequence::default());
        Self { hub, inbox, id, topics, sent_until: start, searched_until: start }
    }

    pub fn is_with(&self, topics: &Topics) -> bool {
        Arc::ptr_eq(&self.hub, &topics.0)
    }

    pub fn add(
        &mut self,
        routes: &mut Routes,
        topic: &str,
        subscription: Subscription,
        format: MessageFormat,
    ) {
        let (name, slot) = (routes.add(topic, &self.inbox), Slot::default());
        let framing = format.of_subscription(subscription.framing, subscription.is_binary);
        let since = self.inbox.lock().next;
        let mut new = Subscribed { topic: name, subscription, framing, since, slot };
        if let Some(old) = self.topics.remove(topic) {
            old.leave(routes, &self.inbox);
            new.since = old.since;
        }
        new.enrol(&self.inbox, self.id);
        self.topics.insert(new);
    }

    fn reframe(&mut self, format: MessageFormat) {
        let hub = self.hub.clone();
        let all: Vec<_> =
            self.topics.iter().map(|it| (it.topic.clone(), it.subscription)).collect();
        for (topic, subscription) in all {
            self.add(&mut hub.lock(), &topic, subscription, format);
        }
    }

    fn remove(&mut self, topic: &str) -> bool {
        let Some(old) = self.topics.remove(topic) else { return false };
        old.leave(&mut self.hub.lock(), &self.inbox);
        true
    }

    /// The messages within `range` of those in `all` that this connection is still to be sent.
    fn messages(&self, all: &mut Pending, range: Range<Sequence>) -> Vec<Message> {
        let mut messages = all.select(range, &self.topics);
        let since = |topic: &str| self.topics.get(topic).expect(SELECTED).since;
        messages.retain(|message| message.is_for(self.id, since(&message.topic)));
        messages
    }

    /// A copy of what waits for this connection in its inbox.
    pub fn pending(&self) -> Pending {
        self.copy_from(&mut self.inbox.lock().pending)
    }

    fn copy_from(&self, all: &mut Pending) -> Pending {
        let mut own = Pending::default();
        for message in self.messages(all, self.sent_until..Sequence::END) {
            own.add(message);
        }
        let own_gap = |topic: &TopicName| {
            let (gap, subscribed) = all.gaps.get(topic).zip(self.topics.get(topic))?;
            (subscribed.since <= gap.last).then(|| (topic.clone(), *gap))
        };
        own.gaps = if all.gaps.len() <= self.topics.len() {
            all.gaps.keys().filter_map(own_gap).collect()
        } else {
            self.topics.iter().filter_map(|it| own_gap(&it.topic)).collect()
        };
        own
    }

    /// What must come before a direct send: all up to the last message that this thread has
    /// published to the connection. Another thread's later message must wait, or it could land
    /// between two sends that belong together.
    fn due_before_send(&mut self, all: &mut Pending) -> Option<Pending> {
        let unsearched = self.searched_until..all.end();
        if unsearched.is_empty() {
            return None;
        }
        self.searched_until = unsearched.end;
        let here = thread::current().id();
        let last = self.messages(all, unsearched).into_iter().rfind(|it| it.publisher == here)?;
        let mut own = Pending::default();
        for message in self.messages(all, self.sent_until..last.sequence.next()) {
            own.add(message);
        }
        self.sent_until = last.sequence.next();
        Some(own)
    }

    /// Sends messages ahead of the loop's delivery, which then leaves them out.
    fn catch_up(&mut self, conn: &mut ConnRef, before: Before) {
        let inbox = self.inbox.clone();
        let mut queue = inbox.lock();
        let all = &mut queue.pending;
        let due = if before == Before::Send {
            self.due_before_send(all)
        } else {
            let own = self.copy_from(all);
            self.sent_until = self.sent_until.max(all.end());
            Some(own)
        };
        drop(queue);
        let Some(due) = due else { return };
        let mut members = inbox.members.lock();
        let messages = due.messages.iter().map(|it| (&it.topic, it.sequence));
        for (topic, last) in messages.chain(due.gaps.iter().map(|(topic, gap)| (topic, gap.last))) {
            let Subscribed { framing, since, slot, .. } =
                self.topics.get_mut(topic).expect(SELECTED);
            *since = last.next();
            members.get_mut(topic, *framing, *slot).since = *since;
        }
        drop(members);
        self.send(conn, due);
    }

    /// Has later messages go to `inbox`, and returns the earlier ones that have yet to be sent.
    fn change_inbox(&mut self, routes: &mut Routes, inbox: Arc<Inbox>) -> Pending {
        let pending = self.pending();
        let old = mem::replace(&mut self.inbox, inbox);
        for subscribed in self.topics.iter() {
            routes.add(&subscribed.topic, &self.inbox);
            subscribed.leave(routes, &old);
        }
        pending
    }

    fn depart(&mut self) {
        let hub = self.hub.clone();
        let mut routes = hub.lock();
        let next = self.inbox.lock().next;
        let pending = self.change_inbox(&mut routes, Inbox::new(None));
        // Its own inbox goes on with the loop's numbers.
        let mut queue = self.inbox.lock();
        (queue.pending, queue.next) = (pending, next);
    }

    fn arrive(&mut self, conn: &mut ConnRef) {
        let hub = self.hub.clone();
        let mut routes = hub.lock();
        let inbox = hub.inbox_of(&mut routes, home(conn.cx.handle()));
        let pending = self.change_inbox(&mut routes, inbox);
        let next = self.inbox.lock().next;
        (self.id, self.sent_until, self.searched_until) = (Some(conn.id()), next, next);
        for subscribed in self.topics.iter_mut() {
            subscribed.since = next;
            subscribed.enrol(&self.inbox, self.id);
        }
        drop(routes);
        self.send(conn, pending);
    }

    /// Sends messages that the loop's delivery will not.
    fn send(&self, conn: &mut ConnRef, pending: Pending) {
        let settings = |topic: &str| self.topics.get(topic).expect(SELECTED);
        let mut skipped = BTreeMap::new();
        for message in &pending.messages {
            let &Subscribed { framing, subscription, .. } = settings(&message.topic);
            if must_skip(conn, subscription.when_slow) {
                *skipped.entry(&message.topic).or_insert(0) += 1;
                continue;
            }
            match driver::contain(conn.cx, "a framing", |_| message.encoded(framing)) {
                Some(bytes) => conn.send_shared(Source::PUBLISHED, &bytes),
                None => return fail_after_panic(conn),
            }
        }
        for (topic, gap) in &pending.gaps {
            *skipped.entry(topic).or_insert(0) += gap.messages;
        }
        for (topic, messages) in skipped {
            let skipped = Skipped { topic: topic.clone(), messages };
            if let Some(notice) = miss(conn, settings(topic).subscription.when_slow, skipped) {
                conn.notify(Box::new(notice));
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
            let member = Member { id, since: self.since, when_slow: self.subscription.when_slow };
            self.slot = inbox.members.lock().add(&self.topic, self.framing, member);
        }
    }

    fn leave(&self, routes: &mut Routes, inbox: &Arc<Inbox>) {
        routes.remove(&self.topic, inbox);
        if inbox.home.is_some() {
            inbox.members.lock().remove(&self.topic, self.framing, self.slot);
        }
    }
}
