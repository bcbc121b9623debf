//! `Conn`: all that a loop knows of one connection, and the transitions of its life. Nothing here
//! makes a system call or runs a callback.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use handbell_core::Interest;
use handbell_core::driver::PostMeter;
use socket2::Socket;

use super::deadlines::Deadlines;
use super::dial::{Dial, Owner};
use super::link::Link;
use super::secure::Secure;
use super::{Handler, Seat};
use crate::buffer::{Output, Unread};
use crate::{Address, CloseReason, Limits};

/// The most that one connection is read in one turn.
pub(super) const READ_SIZE: usize = 64 << 10;

/// A connection only moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Phase {
    Connecting,
    Handshaking,
    Open,
    /// Output is flushed and ended, and input discarded, until the peer ends too.
    Closing,
    /// Over. The next `settle` closes the socket and runs `on_close`.
    Closed(Exit),
}

/// What the peer sees when the socket is closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exit {
    Orderly,
    Reset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Inbound {
    Open,
    /// The end has been read, and waits behind undelivered input.
    Ending,
    /// The handler knows of the end, or has no need to.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outbound {
    Open,
    /// Ended for all but the holds.
    Held,
    /// FIN follows what is queued.
    Ending,
    Ended,
    /// The peer has reset. What it sent before that is still delivered.
    Broken,
}

/// Whether the handler is owed another look at input that it has not consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Redeliver {
    No,
    AfterDrain,
    Now,
}

/// Small facts about a connection, which can hold in any combination.
#[derive(Clone, Copy, Default)]
pub(super) struct Flags(u16);

impl Flags {
    /// The user has paused reading.
    pub const PAUSED: Self = Self(1);
    /// Too many of its posts have yet to run.
    pub const POSTS_WAITING: Self = Self(1 << 1);
    /// A new handler, or TLS, takes over in the next `settle`.
    pub const SWITCHING: Self = Self(1 << 2);
    /// Output passed the high-water mark, and has not drained to half.
    pub const ABOVE_MARK: Self = Self(1 << 3);
    /// The last write was short, and the poller has not reported room since.
    pub const KERNEL_FULL: Self = Self(1 << 4);
    /// The queue has emptied, and `on_write_complete` follows once TLS's has too.
    pub const DRAINING: Self = Self(1 << 5);
    /// The poller reported a hang-up, which it would repeat even without any interest.
    pub const HUNG_UP: Self = Self(1 << 6);
    /// It is in the table's list for the next flush.
    pub const LISTED: Self = Self(1 << 7);
    /// This side made the connection.
    pub const DIALLED: Self = Self(1 << 8);
    /// This turn's flush wrote something.
    pub const WROTE: Self = Self(1 << 9);

    const HOLDS: Self = Self(Self::PAUSED.0 | Self::POSTS_WAITING.0 | Self::SWITCHING.0);

    #[inline]
    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    /// Returns whether the flag was set before.
    #[inline]
    pub fn set(&mut self, flag: Self, on: bool) -> bool {
        let was = self.has(flag);
        self.0 = if on { self.0 | flag.0 } else { self.0 & !flag.0 };
        was
    }
}

/// Kept small, since every idle connection costs one.
pub(super) struct Conn {
    /// `None` while a name is looked up.
    pub socket: Option<Socket>,
    /// `None` while it runs.
    pub handler: Option<Box<dyn Handler>>,
    pub phase: Phase,
    pub inbound: Inbound,
    pub outbound: Outbound,
    pub redeliver: Redeliver,
    pub flags: Flags,
    pub watched: Option<Interest>,
    /// These two are `None` rather than empty.
    pub input: Option<Box<Unread>>,
    pub output: Option<Box<Output>>,
    /// The weight of the output that the last flush left.
    pub backlog: usize,
    /// What it counts for in its server's budget.
    pub charged: usize,
    pub last_active: Instant,
    pub limits: Arc<Limits>,
    pub meter: Option<PostMeter>,
    pub seat: Option<Seat>,
    pub secure: Option<Box<Secure>>,
    pub extra: Option<Box<Extra>>,
    pub peer: Address,
}

/// What most connections lack for most of their life.
#[derive(Default)]
pub(super) struct Extra {
    pub reason: Option<CloseReason>,
    pub deadlines: Deadlines,
    pub link: Option<Link>,
    pub dial: Option<Box<Dial>>,
    pub owner: Option<Rc<dyn Owner>>,
    /// Handlers that take over, in turn.
    pub successors: Vec<Box<dyn Handler>>,
}

impl Conn {
    pub fn new(handler: Box<dyn Handler>, limits: Arc<Limits>, now: Instant) -> Self {
        Self {
            socket: None,
            handler: Some(handler),
            phase: Phase::Connecting,
            inbound: Inbound::Open,
            outbound: Outbound::Open,
            redeliver: Redeliver::No,
            flags: Flags::default(),
            watched: None,
            input: None,
            output: None,
            backlog: 0,
            charged: 0,
            last_active: now,
            limits,
            meter: None,
            seat: None,
            secure: None,
            extra: None,
            peer: Address::UNNAMED,
        }
    }

    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    pub fn reason(&self) -> Option<&CloseReason> {
        self.extra.as_ref()?.reason.as_ref()
    }

    #[inline]
    pub fn is_closed(&self) -> bool {
        self.phase > Phase::Closing
    }

    /// Output that the kernel has not taken, as the limits count it.
    #[inline]
    pub fn output_weight(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.weight())
            + self.secure.as_ref().map_or(0, |secure| secure.wire.len())
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.output_weight() > 0
    }

    #[inline]
    pub fn is_output_full(&self) -> bool {
        self.flags.has(Flags::ABOVE_MARK) || self.output_weight() > self.limits.high_water
    }

    #[inline]
    pub fn unread_len(&self) -> usize {
        self.input.as_ref().map_or(0, |unread| unread.bytes.len())
    }

    /// Whether the handler may be given input.
    #[inline]
    pub fn takes_input(&self) -> bool {
        self.phase == Phase::Open && !self.flags.has(Flags::HOLDS)
    }

    /// Whether so much input waits for a drain that another read would only add to the pile.
    #[inline]
    fn has_input_enough(&self) -> bool {
        self.redeliver == Redeliver::AfterDrain
            && self.unread_len() + READ_SIZE > self.limits.max_input.min(2 * READ_SIZE)
    }

    #[inline]
    pub fn wants_read(&self) -> bool {
        let backed_up = || {
            (self.flags.has(Flags::ABOVE_MARK) || self.has_input_enough())
                // Output cannot drain until the peer's handshake has been read.
                && !self.secure.as_ref().is_some_and(|secure| secure.is_handshaking())
                && self.limits.pause_at_high_water.unwrap_or(!self.flags.has(Flags::DIALLED))
        };
        self.inbound == Inbound::Open
            && match self.phase {
                Phase::Open => self.takes_input() && !backed_up(),
                // A peer that is stuck in a write would never get round to reading.
                Phase::Handshaking | Phase::Closing => true,
                Phase::Connecting | Phase::Closed(_) => false,
            }
    }

    /// How the poller should watch the socket, if at all.
    #[inline]
    pub fn interest(&self) -> Option<Interest> {
        self.socket.as_ref()?;
        let write = self.phase == Phase::Connecting || self.flags.has(Flags::KERNEL_FULL);
        let interest = match (self.wants_read(), write) {
            (false, false) => Interest::None,
            (true, false) => Interest::Read,
            (false, true) => Interest::Write,
            (true, true) => Interest::ReadWrite,
        };
        (interest != Interest::None || !self.flags.has(Flags::HUNG_UP)).then_some(interest)
    }

    /// Whether the handler's output is not all written, or more can still come.
    pub fn owes_output(&self) -> bool {
        self.output.is_some() || self.outbound < Outbound::Ending
    }

    pub fn end_output(&mut self) {
        if self.outbound < Outbound::Ending {
            let held = self
                .extra
                .as_ref()
                .and_then(|extra| extra.link.as_ref())
                .is_some_and(|link| link.holds > 0);
            self.outbound = if held { Outbound::Held } else { Outbound::Ending };
        }
    }

    /// Closes in order: what is queued or held for is still written. The first reason stands.
    pub fn close(&mut self, reason: CloseReason) {
        if self.is_closed() {
            return;
        }
        self.extra().reason.get_or_insert(reason);
        self.end_output();
        if self.phase == Phase::Open {
            self.phase = Phase::Closing;
        } else if self.phase < Phase::Open && !self.owes_output() {
            self.phase = Phase::Closed(Exit::Orderly);
        }
    }

    /// Ends at once. An earlier reason stands only if it names a failure.
    pub fn end(&mut self, exit: Exit, reason: CloseReason) {
        if !self.is_closed() {
            self.blame(reason);
            self.phase = Phase::Closed(exit);
        }
    }

    /// Ends at once, in a way that the peer cannot take for a complete stream.
    pub fn fail(&mut self, reason: CloseReason) {
        self.end(Exit::Reset, reason);
    }

    /// Records that nothing more can be written.
    pub fn break_output(&mut self, reason: CloseReason) {
        self.blame(reason);
        self.outbound = Outbound::Broken;
        self.flags.set(Flags::KERNEL_FULL, false);
        self.flags.set(Flags::HUNG_UP, true);
        self.output = None;
        if let Some(secure) = &mut self.secure {
            secure.wire.clear();
        }
    }

    pub fn blame(&mut self, reason: CloseReason) {
        if self.reason().is_none_or(CloseReason::is_clean) {
            self.extra().reason = Some(reason);
        }
    }
}
