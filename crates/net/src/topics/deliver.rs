//! Empties a loop's inbox into the output of its members.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use handbell_core::{Context, driver};

use super::inbox::Inbox;
use super::members::{Audience, Member, Members};
use super::message::{Message, TopicName};
use super::{Skipped, WhenSlow};
use crate::reactor::{ConnRef, Source};
use crate::{CloseKind, CloseReason, ConnId, Framing, Payload};

/// A heavier message gets a queue entry of its own, which costs less than a copy on every loop.
const WORTH_JOINING: usize = 16 << 10;

/// Messages are joined up to about this many bytes. A sender needs a copy of each run that holds its own
/// messages, and shares the others.
const FULL_RUN: usize = 32 << 10;

/// How many messages of each topic each member has skipped. They are told once the lock on the members is
/// released.
#[derive(Default)]
pub(super) struct Notices(BTreeMap<(ConnId, TopicName), u64>);

impl Notices {
    fn add(&mut self, id: ConnId, Skipped { topic, messages }: Skipped) {
        if messages > 0 {
            *self.0.entry((id, topic)).or_default() += messages;
        }
    }

    pub fn give(self, cx: &mut Context, notify: fn(ConnRef, Box<dyn Any>)) {
        for ((id, topic), messages) in self.0 {
            if let Some(conn) = id.find(cx) {
                notify(conn, Box::new(Skipped { topic, messages }));
            }
        }
    }
}

pub(super) fn deliver(cx: &mut Context, inbox: &Inbox) {
    queue_messages(cx, inbox).give(cx, |conn, notice| conn.notify_now(notice));
}

/// As [`deliver`], but the members get their notices later in the turn, so no callback runs now.
pub(super) fn deliver_quietly(cx: &mut Context, inbox: &Inbox) {
    let notices = queue_messages(cx, inbox);
    if !notices.0.is_empty() {
        cx.defer(move |cx| notices.give(cx, |conn, notice| conn.notify_now(notice)));
    }
}

/// Queues the messages for their members. This runs no callback.
pub(super) fn queue_messages(cx: &mut Context, inbox: &Inbox) -> Notices {
    let (mut pending, mut notices) = (inbox.take(), Notices::default());
    let members = inbox.members.lock();
    if is_worth_grouping(&pending.messages) {
        group_by_topic(&mut pending.messages, &members);
    }
    let mut rest = pending.messages.as_slice();
    while let Some(run) = take_run(&mut rest) {
        for audience in members.of(&run[0].topic) {
            send_run(cx, run, audience, &mut notices);
        }
    }
    for (topic, gap) in &pending.gaps {
        for member in everyone(&members, topic).filter(|member| member.since <= gap.last) {
            let skipped = Skipped { topic: topic.clone(), messages: gap.messages };
            let conn = member.id.find(cx);
            if let Some(notice) =
                conn.and_then(|mut conn| miss(&mut conn, member.when_slow, skipped))
            {
                notices.add(member.id, notice);
            }
        }
    }
    notices
}

/// Takes the first message, and those behind it that are worth joining to it.
fn take_run<'a>(messages: &mut &'a [Message]) -> Option<&'a [Message]> {
    let first = messages.first()?;
    let mut bytes = 0;
    let joins = |message: &&Message| {
        bytes += message.len();
        is_same_topic(first, message) && message.weight() <= WORTH_JOINING && bytes <= FULL_RUN
    };
    let count = messages.iter().take_while(joins).count();
    messages.split_off(..count.max(1))
}

fn everyone<'a>(members: &'a Members, topic: &str) -> impl Iterator<Item = &'a Member> + use<'a> {
    members.of(topic).iter().flat_map(|audience| &audience.members).map(|(_, member)| member)
}

/// The members of a topic share one copy of its name. If it was made twice, two runs are merely not joined.
fn is_same_topic(first: &Message, second: &Message) -> bool {
    Arc::ptr_eq(&first.topic, &second.topic)
}

/// Whether a topic comes back after another has come between. Only the first messages are looked at.
fn is_worth_grouping(messages: &[Message]) -> bool {
    let runs: Vec<_> = messages.chunk_by(is_same_topic).take(64).map(|run| &run[0]).collect();
    (2..runs.len())
        .any(|index| runs[..index].iter().any(|earlier| is_same_topic(earlier, runs[index])))
}

/// Brings the messages of each topic together, so that they can be joined. Topics that have a
/// member in common keep their order, because that member would see the difference.
fn group_by_topic(messages: &mut [Message], members: &Members) {
    let topics: BTreeSet<TopicName> = messages.iter().map(|it| it.topic.clone()).collect();
    let mut subscriptions = Vec::new();
    for topic in &topics {
        subscriptions.extend(everyone(members, topic).map(|member| (member.id, topic)));
    }
    subscriptions.sort_unstable_by_key(|&(id, _)| id);
    let mut overlapping = BTreeSet::new();
    for of_one_member in subscriptions.chunk_by(|a, b| a.0 == b.0).filter(|it| it.len() > 1) {
        overlapping.extend(of_one_member.iter().map(|&(_, topic)| topic));
    }
    // This sort is stable, and gives all the overlapping topics one key.
    messages.sort_by_cached_key(|it| (!overlapping.contains(&it.topic)).then(|| it.topic.clone()));
}

/// Messages of one topic, in one framing, end to end.
struct Joined {
    bytes: Payload,
    /// Where each message ends. A single message needs none.
    ends: Vec<usize>,
}

impl Joined {
    fn new(run: &[Message], framing: Option<&'static Framing>) -> Self {
        if let [only] = run {
            return Self { bytes: only.encoded(framing), ends: Vec::new() };
        }
        let parts: Vec<_> = run.iter().map(|message| message.encoded(framing)).collect();
        let mut bytes = Vec::with_capacity(parts.iter().map(|part| part.len()).sum());
        let append = |part: &Payload| {
            bytes.extend_from_slice(part);
            bytes.len()
        };
        let ends = parts.iter().map(append).collect();
        Self { bytes: bytes.into(), ends }
    }

    /// Copies out the messages for a member to whom at least one does not go.
    fn send_part(&self, conn: &mut ConnRef, run: &[Message], member: &Member) {
        let mut wanted = 0..0;
        for (message, &end) in run.iter().zip(&self.ends) {
            if !message.is_for(Some(member.id), member.since) {
                conn.send_copy(Source::PUBLISHED, &self.bytes[wanted.clone()]);
                wanted.start = end;
            }
            wanted.end = end;
        }
        conn.send_copy(Source::PUBLISHED, &self.bytes[wanted]);
    }
}

fn send_run(cx: &mut Context, run: &[Message], audience: &Audience, notices: &mut Notices) {
    let Some(joined) = driver::contain(cx, "a framing", |_| Joined::new(run, audience.framing))
    else {
        for (_, member) in &audience.members {
            if let Some(mut conn) = member.id.find(cx) {
                fail_after_panic(&mut conn);
            }
        }
        return;
    };
    let mut senders: Vec<_> = run.iter().filter_map(|message| message.except).collect();
    senders.sort_unstable();
    senders.dedup();
    let is_sender = |id: &ConnId| match senders.as_slice() {
        [only] => only == id,
        many => many.binary_search(id).is_ok(),
    };
    let first = run[0].sequence;
    for (_, member) in &audience.members {
        let Some(mut conn) = member.id.find(cx) else { continue };
        if must_skip(&conn, member.when_slow) {
            let missed = run.iter().filter(|it| it.is_for(Some(member.id), member.since));
            let skipped = Skipped { topic: run[0].topic.clone(), messages: missed.count() as u64 };
            notices.add(member.id, skipped);
        } else if member.since <= first && !is_sender(&member.id) {
            conn.send_shared(Source::PUBLISHED, &joined.bytes);
        } else {
            joined.send_part(&mut conn, run, member);
        }
    }
}

/// Only what earlier turns could not write counts, so a burst alone makes nobody slow.
#[inline]
pub(super) fn must_skip(conn: &ConnRef, when_slow: WhenSlow) -> bool {
    when_slow == WhenSlow::Skip && {
        let (state, limits) = (conn.state(), conn.state().limits());
        state.backlog() > limits.high_water.min(limits.max_output)
    }
}

/// Acts on messages for which an inbox had no room, and returns the notice that is due, if any.
pub(super) fn miss(conn: &mut ConnRef, when_slow: WhenSlow, skipped: Skipped) -> Option<Skipped> {
    if when_slow == WhenSlow::Disconnect && conn.state().is_open() {
        let error = io::Error::other("its loop fell too far behind the publishers of a topic");
        conn.state_mut().fail(CloseReason::because(CloseKind::OutputLimit, error));
    }
    (when_slow == WhenSlow::Skip).then_some(skipped)
}

pub(super) fn fail_after_panic(conn: &mut ConnRef) {
    conn.state_mut().fail(CloseReason::new(CloseKind::Panicked));
}
