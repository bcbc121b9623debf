//! `Handler`: the trait that users implement.

use std::any::Any;
use std::io;

use handbell_core::LoopState;

use super::{Conn, Layer, Layered, Needs, TcpConnection, WithState};
use crate::reason::PeerFault;
use crate::{CloseKind, CloseReason, Input, Saved, TimerKey};

/// The state of one connection, and what to do when something happens on it.
///
/// Each callback gets the handler, the connection, and the loop's state `S`, which is `()` unless
/// you give it one through [`with_state`](Self::with_state). All run on the connection's loop, one
/// at a time and never inside another, so nothing here needs a lock or to be `Send`.
///
/// An `Err` acts as [`close`](TcpConnection::close), with the error as its reason. A panic resets
/// the connection. Once it is closing, only [`on_closing`](Self::on_closing) and
/// [`on_close`](Self::on_close) run.
///
/// ```
/// use handbell::prelude::*;
///
/// struct Shout;
///
/// impl Handler for Shout {
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         while let Some(line) = input.take_line(1024)? {
///             conn.send(line.to_ascii_uppercase());
///             conn.send("\n");
///         }
///         Ok(())
///     }
/// }
/// ```
#[allow(unused_variables)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a `Handler<{S}>`",
    note = "if it is a handler with loop state, give it that state: `handler.with_state(&state)`, where `state` is a `LoopState`",
    note = "if it is a `WsHandler`, pass it to `ws::accept` in an HTTP route, and if it is an `async fn`, to `task::serve`"
)]
pub trait Handler<S = ()> {
    /// The connection is established, and any TLS handshake is done.
    fn on_open(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// Bytes have arrived. One call may bring part of a message, or several messages.
    ///
    /// Bytes that you leave in `input` are passed in again when more arrive, after
    /// [`resume_read`](Conn::resume_read), or when the output has drained, if you left
    /// them because [output was full](Conn::is_output_full).
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()>;

    /// The peer has ended its output, and `input` is what `on_message` left. The default closes,
    /// which first writes all that is queued, and gives an error as the reason if input was left. If
    /// you override it, the connection stays open until you close it or shut it down.
    fn on_eof(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        input: &mut Input,
    ) -> io::Result<()> {
        if !input.is_empty() {
            return Err(PeerFault::truncated(input.len()).into());
        }
        conn.close();
        Ok(())
    }

    /// The queued output has passed the [high-water mark](crate::Limits::high_water). This does not
    /// run again until the output has drained.
    fn on_high_water(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// The kernel has taken all the queued output.
    fn on_write_complete(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// A timer from [`set_timer`](Conn::set_timer) is due.
    fn on_timer(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        key: TimerKey,
    ) -> io::Result<()> {
        Ok(())
    }

    /// A value from [`Conn::notify`] or [`ConnHandle::notify`](crate::ConnHandle::notify) has arrived.
    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        state: &mut S,
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        Ok(())
    }

    /// The [idle deadline](crate::Limits::idle_timeout) has passed. The default closes. If the
    /// connection stays open, the deadline starts again.
    fn on_idle(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        conn.close_as_idle();
        Ok(())
    }

    /// The server is shutting down. The default closes. A connection that is still there at the
    /// server's deadline is reset.
    ///
    /// This comes after the input that had already arrived, unless that input stands still, as
    /// behind a pause, for half of the time that is left. A peer that has sent nothing yet, or only
    /// part of a message, first gets one second to send more. If the close drops any input, the peer
    /// gets a reset after the output.
    fn on_shutdown(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        conn.close();
        Ok(())
    }

    /// The deadline from [`Protocol::set_deadline`](crate::Protocol::set_deadline) has passed. The
    /// default closes, with [`PeerTimeout`](CloseKind::PeerTimeout) as the reason.
    fn on_deadline(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        let cause = io::Error::new(io::ErrorKind::TimedOut, "the protocol's deadline passed");
        Err(PeerFault::new(CloseKind::PeerTimeout, cause).into())
    }

    /// The peer has ended its output, and [`Protocol::watch_peer_end`](crate::Protocol::watch_peer_end)
    /// has asked to hear of that ahead of any unread input.
    fn on_peer_end(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        Ok(())
    }

    /// Someone else wants to close a connection whose output is
    /// [reserved](crate::Protocol::reserve_output). The default closes.
    fn on_close_request(&mut self, conn: &mut TcpConnection, state: &mut S) -> io::Result<()> {
        conn.close();
        Ok(())
    }

    /// The connection has begun to close, or the peer has reset it, so nothing more can be sent.
    /// `on_close` follows once the output has drained, which can take long. So release here
    /// whatever others are waiting for, such as a name or a lock. `reason` may still change before
    /// `on_close`. A hand-over, a move or a restart is no close, and calls only `on_close`.
    ///
    /// After a reset, input that had already arrived is still delivered, unless reading is paused
    /// when this returns.
    fn on_closing(&mut self, conn: &mut TcpConnection, state: &mut S, reason: &CloseReason) {}

    /// The last call, which every handler gets exactly once. After a failed connect or handshake
    /// it is the only one. If the connection has ended, what it sends on `conn` is dropped.
    ///
    /// After [`hand_over`](TcpConnection::hand_over) the reason is clean, and the connection lives
    /// on with the same id: check for [`HandedOver`](crate::CloseKind::HandedOver) before cleaning
    /// up. After a move or a restart it lives on elsewhere, and the reason is
    /// [`Moved`](crate::CloseKind::Moved).
    fn on_close(&mut self, conn: &mut TcpConnection, state: &mut S, reason: &CloseReason) {}

    /// Returns the handler's state as bytes, so that the connection can move to the new process in
    /// a restart. With the default, `None`, the connection stays in this process, which then shuts
    /// down.
    ///
    /// The framework moves the unread input, the queued output, the timers and any TLS session. A
    /// `pause_read` ends. If the restart succeeds, `on_close` follows with [`Moved`](crate::CloseKind::Moved).
    /// If it fails, the handler goes on as before.
    fn save(&self) -> Option<Vec<u8>> {
        None
    }

    /// Implement this in place of [`save`](Self::save) to see the connection and the loop's state, or to
    /// answer [`Later`](Saved::Later). It can be called before `on_open`, at any time between callbacks, and more than once.
    fn try_save(&self, conn: &mut Conn, state: &S) -> Saved {
        self.save().into()
    }

    /// The name under which a restart saves this type of handler, and by which `Restart::handler` finds it
    /// again. The default is the name of the type, so set it if that will change.
    fn kind(&self) -> &'static str {
        std::any::type_name::<Self>()
    }

    /// In a restart, makes the handler that this one hands its connections over to, as `Http` does for
    /// an upgrade. It is for a protocol that should work without `Restart::handler`.
    fn upgraded(&mut self) -> Option<Box<dyn Handler>> {
        None
    }

    /// Takes what [`save`](Self::save) gave in the old process, which may have been an older
    /// version of your program. This handler has just been made, by the server's factory or by
    /// `Restart::handler`. If its connection moves, `on_open` follows, and
    /// [`is_restored`](Conn::is_restored) is true. Otherwise the handler is dropped without any callback.
    ///
    /// # Errors
    /// An error makes the whole restart fail, and the old process goes on. After the take-over, an error
    /// keeps any further busy connections from following. The default accepts only an empty state.
    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        if !saved.is_empty() {
            let message = "the handler has saved state, and cannot restore any";
            return Err(io::Error::new(io::ErrorKind::Unsupported, message));
        }
        Ok(())
    }

    /// Lets a protocol say what it needs of the server. It is called once for each `listen` call whose factory
    /// makes this type. A `Box` around the handler does not pass this call on.
    fn prepare(needs: &mut Needs)
    where
        Self: Sized,
    {
    }

    /// Wraps the handler so that each callback gets this loop's value of `state`. The result is a
    /// `Handler<()>`, which is what servers and clients take.
    ///
    /// # Panics
    /// The callbacks panic if `state` belongs to other loops than the connection's.
    fn with_state(self, state: &LoopState<S>) -> WithState<Self, S>
    where
        Self: Sized,
    {
        WithState::new(self, state.clone())
    }

    /// Wraps the handler in `layer`, which sees its input and its events first.
    fn layer<L: Layer>(self, layer: L) -> Layered<Self, L>
    where
        Self: Sized,
    {
        Layered { handler: self, layer }
    }
}
