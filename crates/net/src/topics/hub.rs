//! `Hub`: which inboxes get each topic. Its lock puts all messages and subscriptions in one order.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::TopicsMoved;
use super::inbox::{FlowControl, Home, Inbox};
use super::message::{Message, Sequence, TopicName};
use crate::{ConnId, Payload};

/// A message of this size is copied before the lock is taken.
const SLOW_TO_COPY: usize = 4096;

pub(super) struct Hub {
    routes: Mutex<Routes>,
    /// Signalled when a restart's commit has ended, either way.
    pub decided: Condvar,
    pub flow: Arc<FlowControl>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    /// A restart is sending the members, and a message could no longer be sent along.
    Committing,
    Moved,
}

/// Invariant: every topic here has an inbox, and every inbox a member of that topic.
#[derive(Default)]
pub(super) struct Routes {
    topics: BTreeMap<TopicName, BTreeMap<InboxAddress, Route>>,
    /// The inbox of each loop. Its members keep it alive.
    loops: Vec<Weak<Inbox>>,
    /// The number that the next message will get.
    pub next: Sequence,
    pub phase: Phase,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InboxAddress(usize);

impl InboxAddress {
    fn of(inbox: &Arc<Inbox>) -> Self {
        Self(Arc::as_ptr(inbox).addr())
    }
}

struct Route {
    inbox: Arc<Inbox>,
    members: usize,
}

impl Hub {
    pub fn new(limit: usize) -> Self {
        let flow = Arc::new(FlowControl::new(limit));
        Self { routes: Mutex::default(), decided: Condvar::new(), flow }
    }

    pub fn lock(&self) -> MutexGuard<'_, Routes> {
        self.routes.lock()
    }

    pub fn publish(
        &self,
        topic: &str,
        body: &[u8],
        except: Option<ConnId>,
    ) -> Result<(), TopicsMoved> {
        let copy = (body.len() >= SLOW_TO_COPY && self.lock().topics.contains_key(topic))
            .then(|| Payload::copy_from(body));
        let mut routes = self.lock();
        while routes.phase == Phase::Committing {
            self.decided.wait(&mut routes);
        }
        if routes.phase == Phase::Moved {
            return Err(TopicsMoved);
        }
        let sequence = routes.next.take();
        if let Some((topic, routes)) = routes.topics.get_key_value(topic) {
            let body = copy.unwrap_or_else(|| Payload::copy_from(body));
            let message = Arc::new(Message::new(topic.clone(), sequence, except, body));
            routes.values().for_each(|route| route.inbox.push(&message, &self.flow));
        }
        Ok(())
    }

    pub fn wait_until_drained(&self) {
        let is_here = |home: &Home| home.handle.is_in_loop_thread();
        let on_a_loop = self.lock().loops().any(|inbox| inbox.home.as_ref().is_some_and(is_here));
        assert!(!on_a_loop, "a loop cannot wait for its own subscribers");
        self.flow.wait_until_clear();
    }
}

impl Routes {
    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub fn loops(&self) -> impl Iterator<Item = Arc<Inbox>> {
        self.loops.iter().filter_map(Weak::upgrade)
    }

    /// The inbox of a loop, which is made if need be.
    pub fn inbox_of(&mut self, home: Home) -> Arc<Inbox> {
        let is_home = |other: &Home| other.handle == home.handle;
        let found = self.loops().find(|inbox| inbox.home.as_ref().is_some_and(is_home));
        found.unwrap_or_else(|| {
            let inbox = Inbox::new(Some(home));
            self.loops.retain(|inbox| inbox.strong_count() > 0);
            self.loops.push(Arc::downgrade(&inbox));
            inbox
        })
    }

    /// Counts one more member of `topic` at `inbox`, and returns the name that its members share.
    pub fn add(&mut self, topic: &str, inbox: &Arc<Inbox>) -> TopicName {
        let known = self.topics.get_key_value(topic).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| topic.into());
        let route = self.topics.entry(name.clone()).or_default().entry(InboxAddress::of(inbox));
        route.or_insert_with(|| Route { inbox: inbox.clone(), members: 0 }).members += 1;
        name
    }

    /// Undoes one [`add`](Self::add).
    pub fn remove(&mut self, topic: &str, inbox: &Arc<Inbox>) {
        let routes = self.topics.get_mut(topic).expect("a member's topic is listed");
        let route = routes.get_mut(&InboxAddress::of(inbox)).expect("a member's inbox is listed");
        route.members -= 1;
        if route.members == 0 {
            routes.remove(&InboxAddress::of(inbox));
        }
        if routes.is_empty() {
            self.topics.remove(topic);
        }
    }
}
