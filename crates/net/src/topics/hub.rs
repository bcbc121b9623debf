//! `Hub`: which inboxes get each topic. Its lock puts in one order all that more than one loop can see.
//!
//! A loop that has every member of a topic publishes to it without that lock, straight into its own inbox. No
//! other loop sees those messages, so none can see them in another order.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::TopicsMoved;
use super::inbox::{FlowControl, Home, Inbox};
use super::message::{Published, TopicName, shrink_if_sparse};
use crate::{ConnId, Payload};

/// A message of this size is copied before the lock is taken.
const SLOW_TO_COPY: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HubId(u64);

thread_local! {
    /// The inboxes of this thread's loop.
    static OWN_INBOXES: RefCell<BTreeMap<HubId, Weak<Inbox>>> = const { RefCell::new(BTreeMap::new()) };
}

pub(super) struct Hub {
    id: HubId,
    /// Whether the phase is [`Phase::Open`].
    pub is_open: AtomicBool,
    pub flow: Arc<FlowControl>,
    /// Signalled when a restart's commit has ended, either way.
    pub decided: Condvar,
    routes: OwnCacheLines<Mutex<Routes>>,
}

/// Keeps writes to the lock away from the fields that every publisher reads.
#[repr(align(128))]
struct OwnCacheLines<T>(T);

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Open,
    /// A restart is sending the members, and a message could no longer be sent along.
    Committing,
    Moved,
}

/// Invariant: every topic here has an inbox, and every inbox a member of that topic. An inbox lists a topic as
/// exclusive only while it is that topic's one route.
#[derive(Default)]
pub(super) struct Routes {
    /// Each topic's routes are sorted by the address of their inbox.
    topics: HashMap<TopicName, Vec<Route>>,
    /// The inbox of each loop. Its members keep it alive.
    loops: Vec<Weak<Inbox>>,
    pub phase: Phase,
}

struct Route {
    inbox: Arc<Inbox>,
    members: usize,
}

fn position(routes: &[Route], inbox: &Arc<Inbox>) -> Result<usize, usize> {
    routes.binary_search_by_key(&Arc::as_ptr(inbox), |route| Arc::as_ptr(&route.inbox))
}

impl Hub {
    pub fn new(limit: usize) -> Self {
        static HUBS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: HubId(HUBS.fetch_add(1, SeqCst)),
            is_open: AtomicBool::new(true),
            flow: Arc::new(FlowControl::new(limit)),
            decided: Condvar::new(),
            routes: OwnCacheLines(Mutex::default()),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, Routes> {
        self.routes.0.lock()
    }

    pub fn publish(
        &self,
        topic: &str,
        body: &[u8],
        except: Option<ConnId>,
    ) -> Result<(), TopicsMoved> {
        if self.is_open.load(SeqCst) && self.publish_locally(topic, body, except) {
            return Ok(());
        }
        let copy = (body.len() >= SLOW_TO_COPY && self.lock().topics.contains_key(topic))
            .then(|| Payload::copy_from(body));
        let mut routes = self.lock();
        while routes.phase == Phase::Committing {
            self.decided.wait(&mut routes);
        }
        if routes.phase == Phase::Moved {
            return Err(TopicsMoved);
        }
        let Some((topic, targets)) = routes.topics.get_key_value(topic) else { return Ok(()) };
        let body = copy.unwrap_or_else(|| Payload::copy_from(body));
        let message = Published::new(topic.clone(), except, body);
        // Every inbox is locked first. Otherwise a loop could act on the message, and so lead another to publish
        // locally ahead of it.
        let locked: Vec<_> = targets.iter().map(|it| (&it.inbox, it.inbox.lock())).collect();
        for (inbox, mut queue) in locked {
            inbox.push(&mut queue, message.clone(), &self.flow);
        }
        Ok(())
    }

    /// Returns false, and does nothing, unless this thread's loop has every member of `topic`.
    fn publish_locally(&self, topic: &str, body: &[u8], except: Option<ConnId>) -> bool {
        let own = OWN_INBOXES.try_with(|inboxes| inboxes.borrow().get(&self.id)?.upgrade());
        let Ok(Some(inbox)) = own else { return false };
        let mut queue = inbox.lock();
        let Some(topic) = queue.exclusive(topic) else { return false };
        inbox.push(&mut queue, Published::new(topic, except, Payload::copy_from(body)), &self.flow);
        true
    }

    /// The inbox of this thread's loop, which is made if need be.
    pub fn inbox_of(&self, routes: &mut Routes, home: Home) -> Arc<Inbox> {
        let is_home = |other: &Home| other.handle == home.handle;
        let found = routes.loops().find(|inbox| inbox.home.as_ref().is_some_and(is_home));
        found.unwrap_or_else(|| {
            let inbox = Inbox::new(Some(home));
            routes.loops.retain(|inbox| inbox.strong_count() > 0);
            routes.loops.push(Arc::downgrade(&inbox));
            // This fails only while the thread ends, and then its publishes take the lock.
            let _ = OWN_INBOXES.try_with(|inboxes| {
                let mut inboxes = inboxes.borrow_mut();
                if inboxes.len().is_power_of_two() {
                    inboxes.retain(|_, inbox| inbox.strong_count() > 0);
                }
                inboxes.insert(self.id, Arc::downgrade(&inbox));
            });
            inbox
        })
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

    /// Counts one more member of `topic` at `inbox`, and returns the name that its members share.
    pub fn add(&mut self, topic: &str, inbox: &Arc<Inbox>) -> TopicName {
        let known = self.topics.get_key_value(topic).map(|(name, _)| name.clone());
        let name = known.unwrap_or_else(|| topic.into());
        let routes = self.topics.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1));
        match position(routes, inbox) {
            Ok(index) => routes[index].members += 1,
            Err(index) => {
                match routes.as_slice() {
                    [] => inbox.set_exclusive(&name, true),
                    [only] => only.inbox.set_exclusive(&name, false),
                    _ => {}
                }
                routes.insert(index, Route { inbox: inbox.clone(), members: 1 });
            }
        }
        name
    }

    /// Undoes one [`add`](Self::add).
    pub fn remove(&mut self, topic: &TopicName, inbox: &Arc<Inbox>) {
        let routes = self.topics.get_mut(topic).expect("a member's topic is listed");
        let index = position(routes, inbox).expect("a member's inbox is listed");
        routes[index].members -= 1;
        if routes[index].members > 0 {
            return;
        }
        routes.remove(index);
        match routes.as_slice() {
            [] => {
                inbox.set_exclusive(topic, false);
                self.topics.remove(topic);
                shrink_if_sparse(&mut self.topics);
            }
            [only] => only.inbox.set_exclusive(topic, true),
            _ => {}
        }
    }
}
