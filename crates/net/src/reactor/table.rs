//! `Reactor`: the table of a loop's connections, and the ways to reach one of them.

use std::any::Any;
use std::collections::VecDeque;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use handbell_core::driver::{self, Io, Key, LogLimit, LoopChoice, LoopId};
use handbell_core::{Context, LoopHandle};
use slotmap::SlotMap;
use socket2::Socket;

use super::arena::Arena;
use super::callbacks::RelayHooks;
use super::encode::Encoder;
use super::entry::{Entry, Timer};
use super::group::{Group, Membership};
use super::queues::{Notices, WorkQueue};
use super::release::Release;
use crate::buffer::{Output, Pool, Unread};
use crate::conn::{Connection, KernelQueues, Pause, ShutdownPlan};
use crate::journal::KnownCallbacks;
use crate::remote::{Deliver, Route};
use crate::stats::Counters;

/// Only `settle` removes a connection, and no callback can run that.
pub(crate) const PRESENT: &str = "a connection stays in the table while it is worked on";

/// A loop's connections, and which of them the next flush must look at.
#[derive(Default)]
pub(crate) struct Table {
    pub entries: SlotMap<Key, Entry>,
    pub(super) dirty: Vec<Key>,
}

impl Table {
    /// The connection, which the next flush will look at. Every change goes through here.
    #[inline]
    pub fn mark_dirty(&mut self, key: Key) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(key)?;
        if !entry.set_dirty(true) {
            self.dirty.push(key);
        }
        Some(entry)
    }
}

#[cfg(feature = "restart")]
impl Reactor {
    /// The connections that this turn has touched.
    pub fn touched(cx: &mut Context) -> Vec<ConnId> {
        let owner = driver::loop_id(cx);
        Self::of(cx).table.dirty.iter().map(|&key| ConnId { owner, key }).collect()
    }
}

/// Buffers that a step fills and empties. They are kept only for their capacity.
#[derive(Default)]
pub(super) struct Scratch {
    pub keys: Vec<Key>,
    pub offered: Vec<usize>,
    pub outcomes: Vec<io::Result<usize>>,
    pub message: Vec<u8>,
    pub encoder: Encoder,
}

pub(crate) struct Reactor {
    pub table: Table,
    pub arena: Arena,
    pub inputs: Pool<Unread>,
    pub counters: Arc<Counters>,
    pub work: WorkQueue,
    pub notices: Notices,
    /// Since this was last cleared, a handler that was being saved has used loop state that is kept.
    pub has_lent_kept_state: bool,
    /// After a restart, this sees each handler before its `on_open`.
    pub before_open: Option<BeforeOpen>,
    /// The name by which the connection that is arriving has chosen this loop, after a restart.
    pub(super) arrival: Option<LoopChoice>,
    /// What the innermost handler has saved, if a protocol has wrapped that in its own state.
    pub wrapped_state: Option<Vec<u8>>,
    /// The hooks and the state of the loop's relays, once it has had one.
    pub relays: Option<(&'static RelayHooks, Box<dyn Any>)>,
    /// New connections get their traffic counted, and the journal is kept.
    pub is_inspected: bool,
    pub(super) known_callbacks: KnownCallbacks,
    pub(super) outputs: Pool<Output>,
    pub(super) scratch: Scratch,
    /// The connections whose handshake has input waiting, in the order in which it came.
    pub(super) handshakes: VecDeque<Key>,
    /// The connections that have been handed over since the last flush.
    pub(super) hand_overs: Vec<Key>,
    /// The bytes that connections have queued or stored since the last flush.
    pub(super) allocated: usize,
    pub(super) release: Release,
    pub(super) refusals: LogLimit,
    /// What a mailbox posts to have its commands carried out.
    deliver: Deliver,
}

impl Reactor {
    pub(super) fn with_delivery(handle: &LoopHandle, deliver: Deliver) -> Self {
        Self {
            table: Table::default(),
            arena: Arena::new(),
            inputs: Pool::default(),
            counters: driver::published(handle),
            work: WorkQueue::default(),
            notices: Notices::default(),
            has_lent_kept_state: false,
            before_open: None,
            arrival: None,
            wrapped_state: None,
            relays: None,
            is_inspected: false,
            known_callbacks: KnownCallbacks::default(),
            outputs: Pool::default(),
            scratch: Scratch::default(),
            handshakes: VecDeque::new(),
            hand_overs: Vec::new(),
            allocated: 0,
            release: Release::default(),
            refusals: LogLimit::default(),
            deliver,
        }
    }

    #[inline]
    pub fn of(cx: &mut Context) -> &mut Self {
        driver::get_mut(cx).0
    }

    #[inline]
    pub fn with_io(cx: &mut Context) -> (&mut Self, &mut Io) {
        driver::get_mut(cx)
    }

    pub fn connections(cx: &mut Context) -> Vec<ConnId> {
        let owner = driver::loop_id(cx);
        Self::of(cx).table.entries.keys().map(|key| ConnId { owner, key }).collect()
    }

    /// The way to a connection that is on `home` under `key`, or on its way there.
    pub(super) fn route(&self, home: LoopHandle, key: Option<Key>) -> Route {
        Route { home, key, deliver: self.deliver }
    }

    pub(super) fn relay_hooks(&self) -> &'static RelayHooks {
        self.relays.as_ref().expect("the loop has a relay").0
    }

    /// Has a handshake read when its turn comes. Until then, the poller does not report its input.
    pub(super) fn queue_handshake(&mut self, key: Key) {
        let state = &mut self.table.entries[key].state;
        if !state.is_paused(Pause::HANDSHAKE_QUEUE) {
            state.pause(Pause::HANDSHAKE_QUEUE);
            self.handshakes.push_back(key);
        }
    }

    /// Holds a connection's input back until those before it in the [`WorkQueue`] have had their share.
    pub fn queue_work(&mut self, key: Key) {
        let state = &mut self.table.mark_dirty(key).expect(PRESENT).state;
        if !state.is_paused(Pause::WORK_QUEUE) {
            state.yield_turn();
            self.work.push(key);
        }
    }
}

/// A connection that is known to be there, without marking it dirty.
#[inline]
pub(crate) fn entry(cx: &mut Context, key: Key) -> &mut Entry {
    Reactor::of(cx).table.entries.get_mut(key).expect(PRESENT)
}

/// A connection that may have gone, to make a change that the next flush acts on.
#[inline]
pub(crate) fn mark_dirty(cx: &mut Context, key: Key) -> Option<&mut Entry> {
    Reactor::of(cx).table.mark_dirty(key)
}

/// Identifies a connection on its loop. Looking it up gives `None` on another loop, or once the
/// connection has ended.
///
/// ```
/// use handbell::prelude::*;
///
/// fn tell_all(cx: &mut Context, members: &[ConnId], news: &str) {
///     for &id in members {
///         if let Some(mut member) = cx.connection(id) {
///             member.send_message(news);
///         }
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ConnId {
    owner: LoopId,
    pub(crate) key: Key,
}

impl ConnId {
    #[inline]
    pub(crate) fn find(self, cx: &mut Context) -> Option<ConnRef<'_>> {
        let here = self.owner == driver::loop_id(cx)
            && Reactor::of(cx).table.entries.contains_key(self.key);
        here.then_some(ConnRef { cx, key: self.key })
    }

    /// The socket of a connection on this loop. Unlike `find`, this can lend several at once.
    #[cfg(feature = "restart")]
    pub(crate) fn socket(self, cx: &Context) -> Option<&Socket> {
        let (reactor, io) = driver::get::<Reactor>(cx)?;
        Some(&io.sockets()[reactor.table.entries.get(self.key)?.socket?])
    }
}

/// A connection that is in the table, together with its loop. The public views wrap this.
pub(crate) struct ConnRef<'a> {
    pub cx: &'a mut Context,
    pub key: Key,
}

impl ConnRef<'_> {
    #[inline]
    pub fn reborrow(&mut self) -> ConnRef<'_> {
        ConnRef { cx: self.cx, key: self.key }
    }

    #[inline]
    pub fn id(&self) -> ConnId {
        ConnId { owner: driver::loop_id(self.cx), key: self.key }
    }

    #[inline]
    fn entry_with_io(&self) -> (&Entry, &Io) {
        let (reactor, io) = driver::get::<Reactor>(self.cx).expect(PRESENT);
        (reactor.table.entries.get(self.key).expect(PRESENT), io)
    }

    #[inline]
    pub fn entry(&self) -> &Entry {
        self.entry_with_io().0
    }

    /// The entry, to make a change that the next flush acts on.
    #[inline]
    pub fn entry_mut(&mut self) -> &mut Entry {
        mark_dirty(self.cx, self.key).expect(PRESENT)
    }

    #[inline]
    pub fn state(&self) -> &Connection {
        &self.entry().state
    }

    /// The state machine, to make a change that the next flush acts on.
    #[inline]
    pub fn state_mut(&mut self) -> &mut Connection {
        &mut self.entry_mut().state
    }

    pub fn membership(&self) -> Option<&Membership> {
        self.entry().membership.as_ref()
    }

    pub fn raw_socket(&self) -> Option<&Socket> {
        let (entry, io) = self.entry_with_io();
        Some(&io.sockets()[entry.socket?])
    }

    /// What the kernel holds for the socket. If it cannot say, that counts as nothing.
    pub fn kernel_queues(&self) -> KernelQueues {
        self.raw_socket().map_or_else(KernelQueues::default, |socket| KernelQueues {
            unsent: driver::unsent_bytes(socket.as_fd()).unwrap_or(0),
            unread: driver::unread_bytes(socket.as_fd()).unwrap_or(0),
        })
    }

    pub fn queued_bytes(&self) -> u64 {
        self.state().output().map_or(0, Output::len)
    }

    pub fn unacknowledged_bytes(&self) -> u64 {
        self.queued_bytes() + self.kernel_queues().unsent as u64
    }

    /// Cancels the loop timer of the connection's deadlines.
    pub(super) fn disarm(&mut self) {
        let entry = entry(self.cx, self.key);
        if let Timer::Set(_, id) = entry.timer() {
            entry.set_timer(Timer::Unset);
            self.cx.cancel(id);
        }
    }

    pub fn begin_shutdown(&mut self, plan: ShutdownPlan) {
        let (unread, now) = (self.kernel_queues().unread, self.cx.clock());
        self.state_mut().begin_shutdown(plan, unread, now);
    }
}

impl Group {
    /// The group's connections on this loop.
    pub fn connections(&self, cx: &mut Context) -> Vec<ConnId> {
        let is_member = |membership: &Membership| std::ptr::eq(&**membership.group(), self);
        let owner = driver::loop_id(cx);
        let entries = Reactor::of(cx).table.entries.iter();
        let members = entries.filter(|(_, entry)| entry.membership.as_ref().is_some_and(is_member));
        members.map(|(key, _)| ConnId { owner, key }).collect()
    }

    /// Begins the shutdown of the group's connections on this loop, and of any that come later to
    /// any loop. If there is a plan already, the nearer deadline stands.
    pub fn shut_down(&self, cx: &mut Context, plan: ShutdownPlan) {
        let plan = self.adopt_plan(plan);
        for ConnId { key, .. } in self.connections(cx) {
            ConnRef { cx, key }.begin_shutdown(plan);
        }
    }
}

type BeforeOpen = std::rc::Rc<dyn Fn(&mut ConnRef, Option<LoopChoice>)>;
