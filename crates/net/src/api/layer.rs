//! `Layer`: the trait with which users wrap a handler.

use std::{fmt, io};

use super::{Handler, TcpConnection};
use crate::{ConnEvent, Input};

/// Adds behaviour to any handler, through [`Handler::layer`]. The handler still gets every event, and
/// is saved and restored as before. A hand-over replaces the layer along with its handler.
///
/// ```
/// use handbell::prelude::*;
/// use handbell::{ConnEvent, Layer};
///
/// struct Logged;
///
/// impl Layer for Logged {
///     fn on_event(&mut self, conn: &mut TcpConnection, event: &ConnEvent) -> io::Result<()> {
///         if let ConnEvent::Close(reason) = event {
///             println!("{}: {reason}", conn.peer_addr());
///         }
///         Ok(())
///     }
/// }
/// ```
#[allow(unused_variables)]
pub trait Layer {
    /// Bytes have arrived. The default passes them on.
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        next: Next,
    ) -> io::Result<()> {
        next.on_message(conn, input)
    }

    /// Something else has happened. The handler gets the event right after this, whatever this returns.
    /// An `Err` then closes the connection.
    fn on_event(&mut self, conn: &mut TcpConnection, event: &ConnEvent) -> io::Result<()> {
        Ok(())
    }

    /// Whether a timer or a notified value is the layer's own, which the handler then does not get.
    /// This is asked of no other event.
    fn owns(&self, event: &ConnEvent) -> bool {
        false
    }
}

type OnMessage<'a> = &'a mut dyn FnMut(&mut TcpConnection, &mut Input) -> io::Result<()>;

/// The handler inside a [`Layer`].
#[must_use = "the handler gets the input only if you pass it on"]
pub struct Next<'a>(OnMessage<'a>);

impl Next<'_> {
    /// Runs the handler's `on_message`.
    #[inline]
    pub fn on_message(self, conn: &mut TcpConnection, input: &mut Input) -> io::Result<()> {
        self.0(conn, input)
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

/// A handler inside a [`Layer`], made by [`Handler::layer`].
#[derive(Debug)]
#[must_use = "a handler does nothing until it is given a connection"]
pub struct Layered<H, L> {
    pub(super) handler: H,
    pub(super) layer: L,
}

impl<H, L: Layer> Layered<H, L> {
    #[inline]
    pub(super) fn pass_message<S>(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()>
    where
        H: Handler<S>,
    {
        self.layer.on_message(
            conn,
            input,
            Next(&mut |conn, input| self.handler.on_message(conn, state, input)),
        )
    }

    #[inline]
    pub(super) fn pass_event<S>(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        event: ConnEvent,
    ) -> io::Result<()>
    where
        H: Handler<S>,
    {
        let is_own =
            matches!(event, ConnEvent::Timer(_) | ConnEvent::Notify(_)) && self.layer.owns(&event);
        let outcome = self.layer.on_event(conn, &event);
        if is_own { outcome } else { outcome.and(event.deliver(&mut self.handler, conn, state)) }
    }
}
