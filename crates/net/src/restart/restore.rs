//! Makes one connection of the old process again: its buffers, its handler, and its place in a server.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Instant;
use std::{io, mem};

use handbell_core::driver::{self, explain};
use handbell_core::{Context, LoopHandle};
use socket2::Socket;

use super::convert;
use super::format::{
    LateChange, Origin, OutputEnd, SavedConnection, SavedHandler, SavedPiece, invalid,
};
use super::parts::Settings;
use crate::buffer::{FileRange, MessageFormat, Output, Pool, QueuedPayload};
use crate::conn::{Direction, Role, Sender};
use crate::rate::SetBy;
use crate::reactor::{Detached, Group, attach};
use crate::server::Incoming;
use crate::server::peers::Arrival;
use crate::server::service::{ServerHandler, Service};
use crate::topics::restore_subscriptions;
use crate::{
    CloseKind, CloseReason, ContextExt, Handler, Input, Payload, ProxyHeader, Rate, TcpConnection,
    Throttle, TimerKey,
};

/// What several connections of the old process may have shared.
#[derive(Default)]
pub(super) struct Tables {
    pub payloads: Vec<Payload>,
    throttles: HashMap<[u64; 3], Throttle>,
}

/// A connection that has its buffers, and is on its way to its loop.
pub(super) struct Arrived {
    number: u32,
    service: Arc<Service>,
    group: Arc<Group>,
    detached: Detached,
    saved: SavedConnection,
}

/// A connection that has its handler, and waits on its loop for the commit.
pub(super) struct Staged {
    number: u32,
    detached: Detached,
    handler: Box<dyn ServerHandler>,
    output_end: OutputEnd,
    relay: Option<u32>,
}

pub(super) enum Outcome {
    Staged(Box<Staged>),
    /// The connection with this number stays with the old process, for this reason.
    Declined(u32, String),
}

/// The handler of a connection that only drains its output, or is a side of a relay.
struct NoHandler;

impl Handler for NoHandler {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

impl Arrived {
    pub fn new(
        number: u32,
        service: Arc<Service>,
        mut saved: SavedConnection,
        descriptors: &mut impl Iterator<Item = OwnedFd>,
        tables: &mut Tables,
    ) -> io::Result<Self> {
        let group =
            service.server.0.group.upgrade().filter(|_| !service.server.0.listeners.are_closing());
        let group = group.ok_or_else(|| io::Error::other("the new process was told to stop"))?;
        let socket = Socket::from(descriptors.next().expect("the format has checked the count"));
        let peer = convert::restore_address(&saved.peer)?;
        // These clients were let in already, so no limit or filter turns them away.
        let (role, membership) = match saved.origin {
            Origin::Dialled => (Role::Dialled, Some(group.admit_dialled(group.event_loop(0)))),
            _ => (Role::Accepted, group.admit(usize::MAX, service.id.0)),
        };
        let own_limits = saved.limits.as_ref().map(|it| Arc::new(convert::restore_limits(it)));
        let (limits, now) =
            (own_limits.unwrap_or_else(|| service.rules.limits.clone()), Instant::now());
        let mut detached = Detached {
            socket: Some(socket),
            ..Detached::without_socket(role, limits, membership, now)
        };
        detached.conn.peer = peer;
        if let Some(bytes) = &saved.proxy_header {
            let header = ProxyHeader::parse(bytes, detached.peer(), usize::MAX)?;
            detached
                .conn
                .set_proxy_header(header.ok_or_else(|| invalid("a PROXY header is cut short"))?);
        }
        if role == Role::Accepted {
            service.count_peer(&mut detached, Arrival::Restored);
        }
        for (direction, throttle) in
            [Direction::Read, Direction::Write].into_iter().zip(saved.throttles)
        {
            if let Some(key @ [_, per_second, burst]) = throttle {
                let shared = tables
                    .throttles
                    .entry(key)
                    .or_insert_with(|| Throttle::new(Rate::per_second(per_second).burst(burst)));
                detached.conn.set_throttle(direction, SetBy::User, Some(shared.clone()));
            }
        }
        for &(key, left) in &saved.timers {
            detached.conn.state.set_timer(TimerKey(key), now.checked_add(left));
        }

        if let Some(timeout) = saved.deadline {
            detached.conn.state.set_protocol_deadline(crate::conn::Awaited::Input, timeout);
        }

        detached.conn.state.restore_input(&mem::take(&mut saved.input));
        let wire = mem::take(&mut saved.wire);
        if !wire.is_empty() {
            queue(&mut detached, |output| output.append_wire(|_, own| own.append(&wire)));
        }
        for piece in mem::take(&mut saved.output) {
            match piece {
                SavedPiece::Bytes(bytes) => queue_bytes(&mut detached, &bytes),
                SavedPiece::Payload(number, sent) => {
                    let payload =
                        tables.payloads.get(number as usize).filter(|it| sent < it.len() as u64);
                    let payload =
                        payload.ok_or_else(|| invalid("a connection came before its output"))?;
                    let mut queued =
                        QueuedPayload::new(payload.clone(), Some(group.budget().ledger()));
                    queued.advance(sent as usize);
                    queue(&mut detached, |output| output.push_payload(queued));
                }
                SavedPiece::File(start, end) if start < end && end <= i64::MAX as u64 => {
                    let file = Arc::new(File::from(
                        descriptors.next().expect("the format has checked the count"),
                    ));
                    queue(&mut detached, |output| {
                        output.push_file(FileRange { file, range: start..end })
                    });
                }
                SavedPiece::File(..) => return Err(invalid("a file has an impossible range")),
            }
        }
        Ok(Self { number, service, group, detached, saved })
    }

    pub fn saved(&self) -> &SavedConnection {
        &self.saved
    }

    pub fn service(&self) -> &Service {
        &self.service
    }

    /// The index of the loop that a new connection from this peer would get. This may run users' code.
    pub fn choose_loop(&self) -> usize {
        self.service.choose_loop(self.detached.peer(), &self.group)
    }

    pub fn assign(&mut self, home: &LoopHandle) {
        if let Some(membership) = &mut self.detached.conn.membership {
            membership.move_to(home);
        }
    }

    /// An error makes the whole restart fail.
    pub fn restore(mut self, cx: &mut Context, settings: &Settings) -> io::Result<Outcome> {
        let restored =
            driver::contain(cx, "a handler factory", |cx| self.restore_handler(cx, settings));
        let Self { number, detached, saved, .. } = self;
        let failed = format!("cannot restore the connection of {}", detached.peer());
        match restored.unwrap_or_else(|| Err(io::Error::other("its handler panicked"))) {
            Ok(Ok(handler)) => {
                let SavedConnection { output_end, relay, .. } = saved;
                Ok(Outcome::Staged(Box::new(Staged {
                    number,
                    detached,
                    handler,
                    output_end,
                    relay,
                })))
            }
            Ok(Err(why)) => Ok(Outcome::Declined(number, why)),
            Err(error) => Err(explain(failed, error)),
        }
    }

    /// The inner error is the reason to leave only this connection behind.
    fn restore_handler(
        &mut self,
        cx: &Context,
        settings: &Settings,
    ) -> io::Result<Result<Box<dyn ServerHandler>, String>> {
        // After the commit it would be too late to find that the loop cannot watch the socket.
        self.detached.socket.iter().try_for_each(|socket| driver::check_watchable(cx, socket))?;
        if let Err(why) = self.restore_transport() {
            return Ok(Err(why.into()));
        }
        let handler = match mem::replace(&mut self.saved.handler, SavedHandler::None) {
            SavedHandler::None => Box::new(NoHandler),
            SavedHandler::Unopened => self.first_handler(),
            SavedHandler::Entering { kind, state, .. } => {
                let Some(handler) = self.restore_kind(settings, Some(&kind), true, &state)? else {
                    return Ok(Err(format!("the new process has no Restart::handler for {kind}")));
                };
                self.detached.conn.state.forget_restored();
                handler
            }
            SavedHandler::Saved { kind, was_handed_over, state } => {
                match self.restore_kind(settings, kind.as_deref(), was_handed_over, &state)? {
                    Some(handler) => handler,
                    None if self.saved.relay.is_some() && self.saved.timers.is_empty() => {
                        Box::new(NoHandler)
                    }
                    None => {
                        return Ok(Err(format!(
                            "the new process has no Restart::handler for {}",
                            kind.unwrap_or_default()
                        )));
                    }
                }
            }
        };
        // A protocol registers its framings when it is restored.
        let framing = convert::restore_framing(self.saved.framing.take(), settings)?;
        self.detached.conn.set_format(MessageFormat { framing, is_reserved: false });
        let subscriptions = mem::take(&mut self.saved.subscriptions).into_iter();
        let subscriptions: io::Result<_> =
            subscriptions.map(|it| convert::restore_subscription(it, settings)).collect();
        restore_subscriptions(&mut self.detached, &settings.topics(), subscriptions?);
        Ok(Ok(handler))
    }

    fn restore_transport(&mut self) -> Result<(), &'static str> {
        let listener = self.service.codec.as_ref().filter(|_| self.saved.origin != Origin::Dialled);
        if listener.is_some() != (self.saved.origin == Origin::TlsListener) {
            return Err("its address has changed to or from TLS");
        }
        let Some(saved) = self.saved.tls.take() else {
            return if listener.is_some() { Err("its TLS session is missing") } else { Ok(()) };
        };
        #[cfg(feature = "tls")]
        if let Some(codec) = crate::tls::restore_session(&saved.0) {
            if listener.and_then(|it| it.admits.as_ref()).is_some_and(|admits| !admits(&*codec)) {
                return Err("its address now requires a client certificate that it has not shown");
            } else if codec.peer_has_finished() {
                self.detached.conn.state.input_ended(true);
            }
            self.detached.conn.transport = crate::transport::Transport::new(codec, 0);
            return Ok(());
        }
        drop(saved);
        Err("the new process cannot restore its TLS session")
    }

    fn first_handler(&self) -> Box<dyn ServerHandler> {
        (self.service.factory)(&Incoming::new(&self.detached, &self.service.server))
    }

    /// Finds the handler for a saved state, or `None` if this process has none of that kind.
    fn restore_kind(
        &mut self,
        settings: &Settings,
        kind: Option<&str>,
        was_handed_over: bool,
        state: &[u8],
    ) -> io::Result<Option<Box<dyn ServerHandler>>> {
        let (mut handler, is_first) = match kind.and_then(|kind| settings.handler_for(kind)) {
            Some(make) if was_handed_over || self.saved.origin == Origin::Dialled => {
                (make(), false)
            }
            _ if self.saved.origin == Origin::Dialled => return Ok(None),
            _ => (self.first_handler(), true),
        };
        // The listener's handler may have a new name, and only a hand-over leaves any doubt.
        if !is_first || kind.is_some_and(|kind| !was_handed_over || kind == handler.kind()) {
            self.detached.conn.state.note_restored(!is_first);
            return handler.restore(state).map(|()| Some(handler));
        }

        // A program that lists no kinds has its listener's handler tell them apart, which an empty state cannot.
        let refusal = if kind.is_none() || (settings.handlers.is_empty() && !state.is_empty()) {
            handler.restore(state).err()
        } else {
            Some(invalid("it is another kind"))
        };
        let Some(refusal) = refusal else {
            self.detached.conn.state.note_restored(false);
            return Ok(Some(handler));
        };
        let upgraded = handler.upgraded().map(|next| Box::new(next) as Box<dyn ServerHandler>);
        // Format 1 names no kinds, so any that is listed may be the one.
        let unnamed = settings.handlers.iter().filter(|_| kind.is_none()).map(|(_, make)| make());
        let mut last_error = refusal;
        for mut candidate in upgraded.into_iter().chain(unnamed) {
            match candidate.restore(state) {
                Ok(()) => {
                    self.detached.conn.state.note_restored(true);
                    return Ok(Some(candidate));
                }
                Err(error) => last_error = error,
            }
        }
        if kind.is_none() { Err(last_error) } else { Ok(None) }
    }
}

fn queue(detached: &mut Detached, push: impl FnOnce(&mut Output)) {
    if let Some(output) = detached.conn.state.queue(Sender::Ordinary, &mut Pool::default()) {
        push(output);
    }
}

fn queue_bytes(detached: &mut Detached, bytes: &[u8]) {
    if !bytes.is_empty() {
        queue(detached, |output| output.push_copy(bytes));
    }
}

/// Puts the connections on this loop, and runs `on_open` for each. No input is delivered yet.
pub(super) fn start_all(cx: &mut Context, staged: Vec<Staged>, changes: &HashMap<u32, LateChange>) {
    let (mut first_sides, mut passed_ends) = (HashMap::new(), Vec::new());
    for Staged { number, mut detached, handler, output_end, relay } in staged {
        match changes.get(&number) {
            Some(LateChange::Stays) => {
                driver::contain(cx, "a handler", |_| drop(handler));
                continue;
            }
            Some(LateChange::MoreOutput(output)) if output_end == OutputEnd::Open => {
                queue_bytes(&mut detached, output)
            }
            // What is sent after the end of the output is dropped, as it would have been in the old process.
            Some(LateChange::MoreOutput(_)) | None => {}
        }
        // This comes first, so that nothing which `on_open` sends can follow the end.
        let conn = &mut detached.conn;
        match output_end {
            OutputEnd::Open => {}
            OutputEnd::Close => conn.state.end_output(),
            OutputEnd::HalfClose | OutputEnd::RelayedEnd => {
                if conn.state.restore_end() {
                    conn.finish_transport(&mut Pool::default());
                }
            }
        }
        let id = attach(cx, detached, Some(handler), None);
        let mut conn = id.find(cx).expect("no turn has passed");
        if output_end == OutputEnd::Close {
            conn.state_mut().close(CloseReason::new(CloseKind::Closed));
        }
        // A listener's handler that has restored another's state hands over to it in `on_open`.
        crate::reactor::finish_hand_over(cx, id.key);

        let Some(other) = relay else { continue };
        first_sides.insert(number, id);
        passed_ends.extend((output_end == OutputEnd::RelayedEnd).then_some(id));
        if let Some(&other) = first_sides.get(&other)
            && cx.connection(id).is_some_and(|mut conn| conn.relay(other).is_err())
        {
            [id, other]
                .into_iter()
                .for_each(|side| cx.connection(side).expect("no turn has passed").abort());
        }
    }
    for id in passed_ends {
        crate::relay::note_passed_end(cx, id);
    }
}
