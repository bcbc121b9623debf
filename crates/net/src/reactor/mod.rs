//! `Reactor`: a loop's connections. It makes the system calls and runs the callbacks that their
//! state machines ask for.
//!
//! Data goes one way in a turn. `receive` reads, and gives the input to a handler through `call`.
//! The handler records what it wants through `api`. `write` flushes, and `settle` acts on the rest.

mod api;
mod arena;
mod attach;
mod call;
mod commands;
mod connect;
mod encode;
mod entry;
mod follower;
mod group;
mod hand_over;
mod handler;
mod handshake;
mod memory;
mod notices;
mod preamble;
mod receive;
mod relay;
mod release;
mod settle;
#[cfg(feature = "restart")]
mod snapshot;
mod throttle;
mod timers;
mod work;
mod wrappers;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::{io, mem};

use handbell_core::driver::{self, Driver, Io, Key, LogLimit, Ready, Token};
use handbell_core::{Context, LoopHandle};
use slotmap::SlotMap;

use crate::buffer::{Output, Pool, Unread};
use crate::stats::Counters;
pub use api::{ConnId, TcpConnection, layer};
use arena::Arena;
pub(crate) use attach::{Detached, attach};
pub(crate) use call::MAX_POSTS;
pub(crate) use connect::{Attempt, start_connecting};
use encode::Encoder;
use entry::Entry;
pub(crate) use entry::Owner;
pub(crate) use follower::{Before, Follower};
pub(crate) use group::{Group, GroupListener, Membership};
pub use handler::Handler;
use notices::Notices;
pub(crate) use preamble::read_preamble;
use relay::Relays;
pub(crate) use relay::release_pipe;
use release::Release;
#[cfg(feature = "restart")]
pub(crate) use snapshot::WhyStay;
use work::WorkQueue;
pub use wrappers::WithState;

/// Only `settle` removes a connection, and no callback can run that.
const PRESENT: &str = "a connection stays in the table while it is worked on";

/// A loop's connections, and which of them the next flush must look at.
#[derive(Default)]
struct Table {
    entries: SlotMap<Key, Entry>,
    dirty: Vec<Key>,
}

impl Table {
    /// The connection, which the next flush will look at. Every change goes through here.
    #[inline]
    fn mark_dirty(&mut self, key: Key) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(key)?;
        if !mem::replace(&mut entry.dirty, true) {
            self.dirty.push(key);
        }
        Some(entry)
    }
}

/// Buffers that a step fills and empties. They are kept only for their capacity.
#[derive(Default)]
struct Scratch {
    keys: Vec<Key>,
    offered: Vec<usize>,
    outcomes: Vec<io::Result<usize>>,
    encoder: Encoder,
}

struct Reactor {
    table: Table,
    arena: Arena,
    inputs: Pool<Unread>,
    outputs: Pool<Output>,
    scratch: Scratch,
    /// The connections whose handshake has input waiting, in the order in which it came.
    handshakes: VecDeque<Key>,
    work: WorkQueue,
    relays: Relays,
    notices: Notices,
    /// The bytes that connections have queued or stored since the last flush.
    allocated: usize,
    release: Release,
    counters: Arc<Counters>,
    refusals: LogLimit,
}

impl Reactor {
    #[inline]
    fn of(cx: &mut Context) -> &mut Self {
        driver::get_mut(cx).0
    }

    #[inline]
    fn with_io(cx: &mut Context) -> (&mut Self, &mut Io) {
        driver::get_mut(cx)
    }
}

/// A connection that is known to be there, without marking it dirty.
#[inline]
fn entry(cx: &mut Context, key: Key) -> &mut Entry {
    Reactor::of(cx).table.entries.get_mut(key).expect(PRESENT)
}

/// A connection that may have gone, to make a change that the next flush acts on.
#[inline]
fn mark_dirty(cx: &mut Context, key: Key) -> Option<&mut Entry> {
    Reactor::of(cx).table.mark_dirty(key)
}

impl Driver for Reactor {
    fn new(handle: &LoopHandle) -> Self {
        Self {
            table: Table::default(),
            arena: Arena::new(),
            inputs: Pool::default(),
            outputs: Pool::default(),
            scratch: Scratch::default(),
            handshakes: VecDeque::new(),
            work: WorkQueue::default(),
            relays: Relays::default(),
            notices: Notices::default(),
            allocated: 0,
            release: Release::default(),
            counters: driver::published(handle),
            refusals: LogLimit::default(),
        }
    }

    fn dispatch(cx: &mut Context, events: &[(Token, Ready)]) {
        receive::dispatch(cx, events);
    }

    fn has_work(&self) -> bool {
        !self.table.dirty.is_empty() || !self.handshakes.is_empty() || !self.work.is_empty()
    }

    /// What the callbacks of `settle` send waits for the next turn, so that none can starve it.
    fn flush(cx: &mut Context) {
        let (mut reactor, mut io) = Self::with_io(cx);
        if !reactor.handshakes.is_empty() {
            handshake::serve_queue(cx);
            (reactor, io) = Self::with_io(cx);
        }
        if !reactor.work.is_empty() {
            work::serve_queue(cx);
            (reactor, io) = Self::with_io(cx);
        }
        reactor.work.restart();
        reactor.allocated = 0;
        write::write_all(reactor, io);
        let (written, mut flushed_at) = (reactor.table.dirty.len(), None);
        for index in 0..written {
            settle::settle(cx, index, &mut flushed_at);
        }
        let dirty = &mut Self::of(cx).table.dirty;
        if dirty.len() == written { dirty.clear() } else { drop(dirty.drain(..written)) }
    }

    fn close(cx: &mut Context) {
        Self::flush(cx);
        // The second round is for connections that `on_close` dials.
        for _ in 0..2 {
            let table = &mut Self::of(cx).table;
            for key in table.entries.keys().collect::<Vec<_>>() {
                table.mark_dirty(key).expect(PRESENT).state.cut_short();
            }
            Self::flush(cx);
        }
    }
}
