//! All that the reactor calls in the folders above it.

use std::any::Any;
use std::io;
use std::rc::Rc;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::Key;

use crate::{CloseReason, Input, TimerKey};

/// Something other than input that has happened on a connection, as a [`Layer`](crate::Layer) sees
/// it. Each variant stands for one callback of [`Handler`](crate::Handler).
#[derive(Debug)]
#[non_exhaustive]
pub enum ConnEvent<'a, 'b> {
    /// `on_open`
    Open,
    /// `on_eof`, with the input that is left
    Eof(&'a mut Input<'b>),
    /// `on_high_water`
    HighWater,
    /// `on_write_complete`
    WriteComplete,
    /// `on_timer`
    Timer(TimerKey),
    /// `on_notify`
    Notify(Box<dyn Any>),
    /// `on_idle`
    Idle,
    /// `on_shutdown`
    Shutdown,
    /// `on_deadline`
    Deadline,
    /// `on_peer_end`
    PeerEnd,
    /// `on_close_request`
    CloseRequest,
    /// `on_closing`
    Closing(&'a CloseReason),
    /// `on_close`
    Close(&'a CloseReason),
}

impl ConnEvent<'_, '_> {
    pub(crate) fn callback_name(&self) -> &'static str {
        match self {
            Self::Open => "on_open",
            Self::Eof(_) => "on_eof",
            Self::HighWater => "on_high_water",
            Self::WriteComplete => "on_write_complete",
            Self::Timer(_) => "on_timer",
            Self::Notify(_) => "on_notify",
            Self::Idle => "on_idle",
            Self::Shutdown => "on_shutdown",
            Self::Deadline => "on_deadline",
            Self::PeerEnd => "on_peer_end",
            Self::CloseRequest => "on_close_request",
            Self::Closing(_) => "on_closing",
            Self::Close(_) => "on_close",
        }
    }
}

/// A handler's answer when a restart asks whether its connection can move to the new process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Saved {
    /// The connection moves, and the new process's handler gets these bytes.
    Now(Vec<u8>),
    /// The connection is busy, as in a transaction. It goes on working here, and is asked again until it can follow.
    Later,
    /// The connection stays, and gets `on_shutdown`. The text says why, for the log.
    Never(&'static str),
}

/// What `save` has given.
impl From<Option<Vec<u8>>> for Saved {
    fn from(saved: Option<Vec<u8>>) -> Self {
        saved.map_or(Self::Never("its handler does not save itself"), Self::Now)
    }
}

/// A handler, as the reactor sees it.
pub(crate) trait Callbacks {
    /// A stand-in of the library's own gives itself, so that the code which made it can find it again.
    #[cfg(feature = "restart")]
    fn as_stand_in(&self) -> Option<&dyn Any> {
        None
    }
    fn handler_kind(&self) -> &'static str;

    fn on_message(&mut self, cx: &mut Context, key: Key, input: &mut Input) -> io::Result<()>;

    fn on_event(&mut self, cx: &mut Context, key: Key, event: ConnEvent) -> io::Result<()>;

    /// [`ConnEvent::WriteComplete`]. It follows nearly every message, so it has a call of its own.
    fn on_write_complete(&mut self, cx: &mut Context, key: Key) -> io::Result<()>;

    /// The handler's kind and its answer to a restart. `None` if it has yet to be opened, and so has no state.
    #[cfg(feature = "restart")]
    fn save(&self, cx: &mut Context, key: Key) -> Option<(&'static str, Saved)>;
}

/// A client that follows its connection.
pub(crate) trait Owner {
    /// Once this is true, the handler gets only `on_close`.
    fn is_gone(&self) -> bool;
    fn opened(&self, now: Instant);
    fn closed(self: Rc<Self>, cx: &mut Context);
}

/// A connection's subscriptions, which `topics` implements. They stay through a hand-over or a move, and end
/// with the connection.
pub(crate) trait SubscriberHooks: Any + Send {
    /// The connection is leaving its loop.
    fn depart(&mut self);

    /// The connection has been put on a loop, and its handler has yet to run there.
    fn arrive(&mut self, cx: &mut Context, key: Key);

    /// Queues the output that is on its way to the connection, and must come before something.
    fn catch_up(&mut self, cx: &mut Context, key: Key, before: Before);

    /// The connection's framing has changed.
    fn reframe(&mut self, cx: &mut Context, key: Key);
}

/// What must not overtake a subscription's output.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Before {
    /// A direct send, which may be the middle of a message that takes several.
    Send,
    /// The end of the output, or of a subscription.
    End,
}

/// Where a loop's relays take part in its turn.
pub(crate) struct RelayHooks {
    /// Puts the relay in front of the handler of a side that is open.
    pub start: fn(&mut Context, Key),
    /// Takes a side that closed before it had started out of its relay.
    pub end: fn(&mut Context, Key, &CloseReason),
    /// Reads a side that splices.
    pub splice: fn(&mut Context, Key),
    /// The connection that a side is joined to.
    pub other_side: fn(&mut Context, Key) -> Option<Key>,
}
