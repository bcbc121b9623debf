//! What topics give to another process in a restart, and how they are made again there.

use std::io;

use handbell_core::driver;

use super::hub::Phase;
use super::inbox::{Congestion, Inbox};
use super::subscriber::{Account, Subscriber};
use super::{Subscription, Topics};
use crate::Framing;
use crate::reactor::{ConnRef, Detached};

/// The topics whose subscriptions a server's restart carries, and the framings that those may name.
#[derive(Clone, Default)]
pub(crate) struct RestartTopics {
    topics: Option<Topics>,
    framings: Vec<Framing>,
}

impl RestartTopics {
    pub fn set_topics(&mut self, topics: &Topics) {
        self.topics = Some(topics.clone());
    }

    pub fn add_framings(&mut self, framings: &'static [Framing]) {
        self.framings.extend(framings);
    }

    /// The connection's subscriptions, or `None` if it must stay because it has some in other topics.
    pub fn save(&self, conn: &ConnRef) -> Option<Vec<(String, Subscription)>> {
        match (accounts(conn), &self.topics) {
            ([], _) => Some(Vec::new()),
            ([account], Some(topics)) if account.is_with(topics) => {
                let saved = account.topics.iter().map(|it| {
                    (it.topic.to_string(), Subscription { framing: it.framing, ..it.subscription })
                });
                let mut saved: Vec<_> = saved.collect();
                saved.sort_by(|one, other| one.0.cmp(&other.0));
                Some(saved)
            }
            _ => None,
        }
    }

    pub fn is_subscriber(conn: &ConnRef) -> bool {
        !accounts(conn).is_empty()
    }

    /// The bytes that wait for the connection in its loop's inbox. This changes nothing. If they
    /// are more than `most`, or some are missing, it gives `None`, and the connection must stay.
    pub fn late_output(conn: &mut ConnRef, most: usize) -> Option<Vec<u8>> {
        let [account] = accounts(conn) else { return Some(Vec::new()) };
        let pending = Some(account.pending()).filter(|pending| pending.gaps.is_empty())?;
        let framing = |topic: &str| account.topics.get(topic)?.framing;
        let framings: Vec<_> = pending.messages.iter().map(|it| framing(&it.topic)).collect();
        driver::contain(conn.cx, "a framing", |_| {
            let mut output = Vec::new();
            for (message, framing) in pending.messages.iter().zip(framings) {
                output.extend_from_slice(&message.encoded(framing));
                if output.len() > most {
                    return None;
                }
            }
            Some(output)
        })?
    }

    pub fn framing(&self, saved: &str) -> io::Result<Framing> {
        Framing::named(saved, &self.framings).copied().ok_or_else(|| {
            io::Error::other(format!("Restart::framings was not given its framing, {saved:?}"))
        })
    }

    /// Subscribes a connection from another process. Messages are kept for it from now on.
    pub fn restore(
        &self,
        detached: &mut Detached,
        saved: &[(&str, Subscription)],
    ) -> io::Result<()> {
        if saved.is_empty() {
            return Ok(());
        }
        let topics = self.topics.as_ref().ok_or_else(|| {
            io::Error::other("it has subscriptions, and this server has no Restart::topics")
        })?;
        let mut account = Account::new(topics, Inbox::new(None), None);
        for &(topic, subscription) in saved {
            account.add(&mut topics.0.lock(), topic, subscription, Default::default());
        }
        *detached.conn.follower_slot() = Some(Box::new(Subscriber { accounts: vec![account] }));
        Ok(())
    }

    /// Tells the publishers that the loops stand still.
    pub fn freeze(&self) -> Freeze {
        Freeze(self.topics.clone().map(|topics| (topics.0.flow.congest(), topics)))
    }
}

fn accounts<'a>(conn: &'a ConnRef) -> &'a [Account] {
    conn.follower().map_or(&[], |Subscriber { accounts, .. }| accounts)
}

/// Dropping it lets the publishers go on, unless the subscribers have moved.
pub(crate) struct Freeze(Option<(Congestion, Topics)>);

impl Freeze {
    /// Makes every later `publish` wait for the outcome of the restart.
    pub fn begin_commit(&self) {
        self.change_phase(Phase::Open, Phase::Committing);
    }

    /// Makes `publish` fail for good.
    pub fn mark_moved(&self) {
        self.change_phase(Phase::Committing, Phase::Moved);
    }

    fn change_phase(&self, from: Phase, to: Phase) {
        let Some((_, Topics(hub))) = &self.0 else { return };
        let mut routes = hub.lock();
        if routes.phase == from {
            routes.phase = to;
            hub.decided.notify_all();
        }
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        self.change_phase(Phase::Committing, Phase::Open);
    }
}
