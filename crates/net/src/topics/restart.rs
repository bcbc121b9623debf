//! What topics give to another process in a restart, and how they are made again there.

use handbell_core::Context;

use super::deliver::queue_messages;
use super::hub::Phase;
use super::inbox::{Congestion, Inbox};
use super::subscriber::{Account, Subscriber};
use super::{Subscription, Topics};
use crate::buffer::MessageFormat;
use crate::reactor::{ConnRef, Detached};

/// One subscription of a connection.
pub(crate) struct Membership {
    /// The place of its `Topics` among those that the restart keeps.
    pub set: usize,
    pub topic: String,
    /// The settings, with the framing that the subscription's own and the connection's make together.
    pub subscription: Subscription,
}

/// The connection's subscriptions, or `None` if it has one in a set that is not among those `kept`.
pub(crate) fn subscriptions_of(conn: &ConnRef, kept: &[&Topics]) -> Option<Vec<Membership>> {
    let mut all = Vec::new();
    for account in conn.subscriptions().into_iter().flat_map(|Subscriber { accounts }| accounts) {
        let set = kept.iter().position(|topics| account.is_with(topics))?;
        all.extend(account.topics.iter().map(|it| Membership {
            set,
            topic: it.topic.to_string(),
            subscription: Subscription { framing: it.framing, ..it.subscription },
        }));
    }
    Some(all)
}

/// Subscribes a connection from another process. Messages are kept for it from now on.
pub(crate) fn restore_subscriptions(
    detached: &mut Detached,
    kept: &[&Topics],
    all: Vec<Membership>,
) {
    let mut accounts: Vec<Account> = Vec::new();
    for Membership { set, topic, subscription } in all {
        let topics = kept[set];
        let index = accounts.iter().position(|it| it.is_with(topics)).unwrap_or_else(|| {
            accounts.reserve_exact(1);
            accounts.push(Account::new(topics, Inbox::new(None), None));
            accounts.len() - 1
        });
        accounts[index].add(&mut topics.0.lock(), &topic, subscription, MessageFormat::default());
    }
    if !accounts.is_empty() {
        *detached.conn.subscriptions_slot() = Some(Box::new(Subscriber { accounts }));
    }
}

impl Topics {
    /// Queues what waits for this loop's members, so that their output holds all that was published.
    pub(crate) fn flush(&self, cx: &mut Context) {
        let here = cx.handle();
        let inbox = self
            .0
            .lock()
            .loops()
            .find(|inbox| inbox.home.as_ref().is_some_and(|home| home.handle == here));
        if let Some(inbox) = inbox {
            queue_messages(cx, &inbox).give(cx, |mut conn, notice| conn.notify(notice));
        }
    }
}

/// Holds back the publishers of one set during a restart. Dropping it lets them go on, unless the
/// members have moved.
pub(crate) struct Freeze {
    topics: Topics,
    _congestion: Congestion,
}

impl Freeze {
    /// Has `wait_until_drained` block, since the loops stand still.
    pub fn new(topics: &Topics) -> Self {
        Self { topics: topics.clone(), _congestion: topics.0.flow.congest() }
    }

    /// Makes every later `publish` wait for the outcome of the restart.
    pub fn block_publishers(&self) {
        self.change_phase(Phase::Open, Phase::Committing);
    }

    /// Makes `publish` fail for good.
    pub fn mark_moved(&self) {
        self.change_phase(Phase::Committing, Phase::Moved);
    }

    fn change_phase(&self, from: Phase, to: Phase) {
        let mut routes = self.topics.0.lock();
        if routes.phase == from {
            routes.phase = to;
            self.topics.0.is_open.store(to == Phase::Open, std::sync::atomic::Ordering::SeqCst);
            self.topics.0.decided.notify_all();
        }
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        self.change_phase(Phase::Committing, Phase::Open);
    }
}
