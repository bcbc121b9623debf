//! `WebSocket`: receives a connection's callbacks, and calls the user's `WsHandler`.

use std::any::Any;
use std::cell::Cell;
use std::{fmt, io, mem};

use handbell_net::{CloseReason, Conn, Handler, Input, Saved, TcpConnection, TimerKey};

use crate::codec::{Decoder, Event, Role, Scratch, Violation};
use crate::handle::CloseRequest;
use crate::handshake::Agreement;
use crate::session::{Phase, Session};
use crate::{CloseCode, WsConfig, WsConnection, WsHandler, WsRequest};

thread_local! {
    /// `None` while a callback has it.
    static SCRATCH: Cell<Option<Box<Scratch>>> = const { Cell::new(None) };
}

/// The [`Handler`] that speaks WebSocket for a [`WsHandler`]. [`WsConfig::client`] and
/// [`WsConfig::restored`] make one.
#[must_use = "a handler does nothing until it is given a connection"]
pub struct WebSocket<H> {
    session: Session,
    handler: H,
}

impl WsConfig {
    /// A handler for an outgoing connection, which sends `request` and then runs `handler`. Give it
    /// to `connect` or a `TcpClient`. For `wss://`, dial with a `Connector` that has TLS.
    ///
    /// ```
    /// use handbell::prelude::*;
    /// use handbell::ws::{WsConfig, WsHandler, WsRequest};
    ///
    /// fn follow(cx: &mut Context, feed: impl WsHandler + 'static) {
    ///     let request = WsRequest::new("localhost:8080", "/feed");
    ///     cx.connect("localhost:8080", WsConfig::new().client(request, feed));
    /// }
    /// ```
    pub fn client<H: WsHandler>(&self, request: WsRequest, handler: H) -> WebSocket<H> {
        WebSocket::new(Session::client(self, request), handler)
    }

    /// A handler for a WebSocket that arrives in a restart. Return it from the closure that
    /// `Restart::handler` takes.
    pub fn restored<H: WsHandler>(&self, handler: H) -> WebSocket<H> {
        WebSocket::new(Session::new(self, Role::Server, Agreement::default()), handler)
    }
}

impl<H: WsHandler> WebSocket<H> {
    pub(crate) fn new(session: Session, handler: H) -> Self {
        Self { session, handler }
    }

    /// Runs `work`, and then `on_closing` if that has begun to close the WebSocket.
    #[inline]
    fn run(
        &mut self,
        conn: &mut TcpConnection,
        work: impl FnOnce(&mut H, &mut WsConnection) -> io::Result<()>,
    ) -> io::Result<()> {
        let ws = &mut WsConnection::new(conn, &mut self.session);
        let outcome = work(&mut self.handler, ws);
        if outcome.is_err() {
            ws.close(CloseCode::INTERNAL_ERROR, "");
            ws.session.stop(&mut ws.conn);
        }
        if ws.session.take_closing() {
            let status = ws.session.status();
            self.handler.on_closing(ws, &mut (), &status);
        }
        outcome
    }

    /// Runs one of the user's callbacks, if the WebSocket is open.
    #[inline]
    fn run_if_open(
        &mut self,
        conn: &mut TcpConnection,
        callback: impl FnOnce(&mut H, &mut WsConnection) -> io::Result<()>,
    ) -> io::Result<()> {
        if self.session.phase() == Phase::Open { self.run(conn, callback) } else { Ok(()) }
    }
}

fn open(handler: &mut impl WsHandler, ws: &mut WsConnection) -> io::Result<()> {
    ws.session.note_opened();
    handler.on_open(ws, &mut ())
}

/// Does one callback's share of the work in `input`, and has the rest come again.
#[inline]
fn read_input(
    handler: &mut impl WsHandler,
    ws: &mut WsConnection,
    input: &mut Input,
) -> io::Result<()> {
    let (mut decoder, mut scratch) =
        (ws.session.take_decoder(), SCRATCH.take().unwrap_or_default());
    let memory = decoder.memory();
    // Otherwise many large messages could all reach their handlers in one turn.
    let must_wait = decoder.has_large_partial() && ws.is_open() && ws.conn.protocol().count_work(0);
    let outcome = if must_wait {
        Ok(())
    } else {
        read_frames(handler, ws, input, &mut decoder, &mut scratch)
    };
    let work = mem::take(&mut scratch.work);
    scratch.trim();
    SCRATCH.set(Some(scratch));
    ws.session.keep_decoder(&mut ws.conn, decoder, memory);
    if work.bytes() > 0 {
        ws.conn.protocol().count_work(work.bytes());
    }
    if (must_wait || work.is_enough()) && !input.is_empty() {
        ws.conn.protocol().yield_turn();
    }
    outcome
}

/// Acts on the frames in `input`, until it has to wait or has done enough.
#[inline]
fn read_frames(
    handler: &mut impl WsHandler,
    ws: &mut WsConnection,
    input: &mut Input,
    decoder: &mut Decoder,
    scratch: &mut Scratch,
) -> io::Result<()> {
    while !input.is_empty() {
        if ws.session.phase() == Phase::Closed {
            input.take_all();
        }
        if ws.conn.protocol().should_stop() {
            break;
        }
        let is_open = ws.session.phase() == Phase::Open;
        match decoder.next(input, ws.session.rules(), scratch) {
            Ok(None) => break,
            Ok(Some(Event::Close(code, why))) => ws.session.peer_closed(&mut ws.conn, code, why),
            Ok(Some(_)) if !is_open => {}
            Ok(Some(Event::Message(message))) => handler.on_message(ws, &mut (), message)?,
            Ok(Some(Event::Ping(payload))) => ws.session.answer_ping(&mut ws.conn, payload),
            Ok(Some(Event::Pong(payload))) => handler.on_pong(ws, &mut (), payload)?,
            Err(violation @ Violation(code, why)) => {
                ws.close(code, why);
                return Err(violation.into());
            }
        }
    }
    Ok(())
}

impl<H: WsHandler> Handler for WebSocket<H> {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.session.start(conn)?;
        if self.session.phase() == Phase::Opening { Ok(()) } else { self.run(conn, open) }
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        self.run(conn, |handler, ws| {
            if ws.session.phase() == Phase::Opening {
                if !ws.session.read_answer(&mut ws.conn, input)? {
                    return Ok(());
                }
                open(handler, ws)?;
            }
            ws.session.note_input(&mut ws.conn);
            read_input(handler, ws, input)
        })
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.run(conn, |_, ws| ws.session.input_ended(&mut ws.conn))
    }

    fn on_high_water(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.run_if_open(conn, |handler, ws| handler.on_high_water(ws, &mut ()))
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.session.send_owed_pong(conn);
        self.run_if_open(conn, |handler, ws| handler.on_write_complete(ws, &mut ()))
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        self.run_if_open(conn, |handler, ws| handler.on_timer(ws, &mut (), key))
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        self.run_if_open(conn, |handler, ws| match value.downcast_ref() {
            Some(CloseRequest(code, reason)) => {
                ws.close(*code, reason);
                Ok(())
            }
            None => handler.on_notify(ws, &mut (), value),
        })
    }

    fn on_deadline(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.run(conn, |_, ws| ws.session.deadline_passed(&mut ws.conn))
    }

    fn on_close_request(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.session.phase() == Phase::Opening {
            conn.close();
        }
        self.run_if_open(conn, |_, ws| {
            ws.close(CloseCode::NORMAL, "");
            Ok(())
        })
    }

    /// The handshakes have deadlines of their own.
    fn on_idle(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.run_if_open(conn, |handler, ws| handler.on_idle(ws, &mut ()))
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.session.phase() == Phase::Opening {
            conn.close();
        }
        self.run_if_open(conn, |handler, ws| handler.on_shutdown(ws, &mut ()))
    }

    /// After a reset, the input that had arrived is still delivered, and may hold the peer's Close
    /// frame. So the session goes on reading.
    fn on_closing(&mut self, conn: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        if self.session.take_owed_closing() {
            let status = self.session.status();
            let ws = &mut WsConnection::new(conn, &mut self.session);
            self.handler.on_closing(ws, &mut (), &status);
        }
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        self.session.arrive();
        let status = self.session.status();
        let ws = &mut WsConnection::new(conn, &mut self.session);
        self.handler.on_close(ws, &mut (), &status, reason);
        self.session.pass_on();
    }

    fn save(&self) -> Option<Vec<u8>> {
        let handler = self.handler.save().filter(|_| self.session.why_it_stays().is_none())?;
        if let Saved::Now(saved) = self.session.save(&handler) { Some(saved) } else { None }
    }

    fn try_save(&self, conn: &mut Conn, (): &()) -> Saved {
        let own = self.handler.try_save(conn, &());
        self.session.with_real(|session| {
            let answer = own.wrapped(conn, |state| session.save(state));
            session.why_it_stays().map_or(answer, Saved::Never)
        })
    }

    fn kind(&self) -> &'static str {
        crate::kind::around(self.handler.kind())
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.handler.restore(self.session.restore(saved)?)
    }
}

impl<H> fmt::Debug for WebSocket<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket").field("phase", &self.session.phase()).finish_non_exhaustive()
    }
}
