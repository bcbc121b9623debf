//! Turns a client away, and sees to it that the client can read why.
//!
//! Sending the message and closing is not enough. A TLS client needs its handshake first, some HTTP clients
//! reject a reply that comes before their request, and input that meets a closed socket causes a reset, which
//! can overtake the message. So a refused client is briefly a connection of the loop that accepted it, with a
//! handler of ours and no place in the server.

use std::cell::Cell;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use handbell_core::{Context, TimerId, driver};
use socket2::Socket;

use super::service::Service;
use crate::conn::Role;
use crate::reactor::{self, Detached};
use crate::transport::CodecFactory;
use crate::{Address, CloseKind, CloseReason, Handler, Input, Payload, TcpConnection, TimerKey};

/// The most refusals that one server has under way. Each takes a descriptor.
const MOST_AT_ONCE: usize = 64;
/// How long the message waits for the client to speak first.
const CLIENTS_TURN: Duration = Duration::from_millis(250);
/// How long a refusal may take, with its handshake and the client's close.
const LONGEST: Duration = Duration::from_secs(10);

/// Counts a server's refusals that are under way.
#[derive(Default)]
pub(crate) struct Refusals(Arc<AtomicUsize>);

/// Counts one refusal as under way, until it is dropped.
struct Place(Arc<AtomicUsize>);

impl Refusals {
    fn take_place(&self) -> Option<Place> {
        let place = Place(self.0.clone());
        (self.0.fetch_add(1, Relaxed) < MOST_AT_ONCE).then_some(place)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Ends a connection at once, and in order unless more input arrives.
pub(super) fn close(mut socket: &Socket) {
    let _ = socket.shutdown(Shutdown::Write);
    let _ = socket.read(&mut [0; 16 << 10]);
}

impl Service {
    /// Tells a client that there is no room for it, after reading any `preamble` that it owes.
    pub fn turn_away(
        &self,
        cx: &mut Context,
        (socket, peer): (Socket, Address),
        preamble: Option<CodecFactory>,
    ) {
        if self.refusal.is_empty() {
            return close(&socket);
        }
        let Some(place) = self.rules.refusals.take_place() else {
            if self.codec.is_none() {
                let _ = driver::send(socket.as_fd(), &self.refusal);
            }
            return close(&socket);
        };
        let refuser =
            Refuser { message: self.refusal.clone(), deadline: Rc::default(), _place: place };
        let codec = self.codec.clone();
        let Some(preamble) = preamble else { return refuser.start(cx, socket, peer, codec) };
        let detached = Detached::accepted(socket, peer.clone(), Arc::default(), None, cx.now());
        reactor::read_preamble(cx, detached, &preamble, move |cx, outcome| {
            if let Ok((detached, _)) = outcome {
                refuser.start(cx, detached.into_socket(), peer, codec);
            }
        });
    }
}

struct Refuser {
    message: Payload,
    deadline: Rc<Cell<Option<TimerId>>>,
    _place: Place,
}

impl Refuser {
    fn start(self, cx: &mut Context, socket: Socket, peer: Address, codec: Option<CodecFactory>) {
        let (deadline, settings) = (self.deadline.clone(), (Role::Accepted, Arc::default()));
        let mut conn = reactor::start_connecting(cx, Box::new(self), settings, None, None);
        let id = conn.id();
        deadline.set(Some(conn.cx.run_after(LONGEST, move |cx| {
            if let Some(mut conn) = id.find(cx).map(TcpConnection::found) {
                conn.abort();
            }
        })));
        match conn.set_socket(Some(socket), peer) {
            Ok(()) => conn.connected(codec.as_ref(), 0),
            Err(error) => conn.state_mut().fail(CloseReason::because(CloseKind::Io, error)),
        }
    }

    fn answer(&self, conn: &mut TcpConnection) -> io::Result<()> {
        conn.send(&*self.message);
        conn.close();
        Ok(())
    }
}

impl Handler for Refuser {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.set_timer(TimerKey(0), CLIENTS_TURN);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        _: &mut Input,
    ) -> io::Result<()> {
        self.answer(conn)
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        self.answer(conn)
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), _: TimerKey) -> io::Result<()> {
        self.answer(conn)
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        if let Some(deadline) = self.deadline.take() {
            conn.context().cancel(deadline);
        }
    }
}
