//! Takes connections from a listening socket, and gives each to a loop.

use std::io::{self, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use handbell_core::driver::{self, LogLimit, explain};
use handbell_core::{Channel, ChannelId, Context, Interest, Trigger};
use socket2::Socket;

use super::acceptor::{Listener, Place};
use super::{Assignment, Incoming, TcpServer};
use crate::conn::{self, Accepted, Group, Seat, Security};
use crate::stats::Counters;
use crate::{Address, Handler, Limits, Payload};

/// The most connections that one socket yields in one turn.
const BATCH: usize = 64;
/// How long accepting rests when the process has no descriptor or memory to spare. The clients
/// wait in the kernel's backlog.
const REST: Duration = Duration::from_millis(100);

/// What a server does with new connections while it is at its
/// [limit](crate::ServerBuilder::max_connections).
///
/// ```
/// use handbell::{TcpServer, WhenFull};
///
/// let server = TcpServer::builder().max_connections(100, WhenFull::Refuse("full\n".into()));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// Accept, send this short message, and close. It may be empty, and TLS clients do not get it.
    Refuse(Payload),
    /// Leave them in the kernel's backlog, where another process on the same socket can take them.
    Wait,
}

pub(super) type Factory = dyn Fn(&Incoming) -> Box<dyn Handler> + Send + Sync;

/// What all the sockets of one `listen` call have in common.
pub(super) struct Service {
    pub server: TcpServer,
    pub factory: Box<Factory>,
    pub security: Option<Security>,
    pub limits: Arc<Limits>,
    pub max_connections: usize,
    pub when_full: WhenFull,
    pub assignment: Assignment,
}

struct Accepting {
    service: Arc<Service>,
    group: Arc<Group>,
    turn: usize,
    warnings: LogLimit,
}

pub(super) fn start(
    cx: &mut Context,
    listener: Listener,
    service: Arc<Service>,
    group: Arc<Group>,
) -> io::Result<()> {
    let what = format!("cannot listen on {}", listener.address);
    let trigger = if listener.place == Place::Shared { Trigger::Exclusive } else { Trigger::Level };
    let doors = service.server.0.doors.clone();
    let mut accepting = Accepting { service, group, turn: 0, warnings: LogLimit::default() };
    let channel = Channel::new(listener)
        .trigger(trigger)
        .register(cx, move |listener, event, cx| accepting.run(cx, listener, event.channel()))
        .map_err(|error| explain(what, error))?;
    doors.add(cx, channel);
    Ok(())
}

impl Accepting {
    fn run(&mut self, cx: &mut Context, listener: &Listener, channel: ChannelId) {
        for _ in 0..BATCH {
            let mut seat = None;
            if self.service.server.0.doors.are_shut() {
                return cx.remove_channel(channel);
            } else if self.service.when_full == WhenFull::Wait {
                seat = self.admit().or_else(|| self.admit_or_be_woken());
                if seat.is_none() {
                    return pause(cx, channel);
                }
            }
            match listener.socket.accept4(driver::ACCEPT_FLAGS) {
                Ok((socket, peer)) => match seat.or_else(|| self.admit()) {
                    Some(seat) => {
                        self.assign(cx, socket, Address::from_kernel(&peer), seat, listener.place)
                    }
                    None => self.refuse(cx, &socket),
                },
                Err(error) => match error.kind() {
                    io::ErrorKind::WouldBlock => return,
                    io::ErrorKind::ConnectionAborted | io::ErrorKind::Interrupted => {}
                    _ => return self.rest(cx, listener, channel, &error),
                },
            }
        }
    }

    fn admit(&self) -> Option<Seat> {
        self.group.admit(self.service.max_connections)
    }

    /// Asks to be woken, and then looks again, since a connection may have gone in between.
    fn admit_or_be_woken(&self) -> Option<Seat> {
        self.service.server.0.doors.waiting.store(true, Ordering::SeqCst);
        self.admit()
    }

    fn rest(
        &mut self,
        cx: &mut Context,
        listener: &Listener,
        channel: ChannelId,
        error: &io::Error,
    ) {
        if self.warnings.allows(cx.now()) {
            log::warn!("cannot accept on {} for now: {error}", listener.address);
        }
        pause(cx, channel);
        resume_later(cx, channel);
    }

    fn refuse(&mut self, cx: &Context, mut socket: &Socket) {
        driver::published::<Counters>(&cx.handle()).refused.add(1);
        if self.warnings.allows(cx.now()) {
            log::warn!("refusing connections: {} are open", self.service.max_connections);
        }
        if let (WhenFull::Refuse(message), None) = (&self.service.when_full, &self.service.security)
        {
            let _ = socket.send_with_flags(message, driver::SEND_FLAGS);
        }
        // Closing with input unread would reset, and the peer might lose the message.
        let _ = socket.shutdown(Shutdown::Write);
        let _ = socket.read(&mut [0; 16 << 10]);
    }

    fn assign(
        &mut self,
        cx: &mut Context,
        socket: Socket,
        peer: Address,
        mut seat: Seat,
        place: Place,
    ) {
        let choose =
            |_: &mut Context| self.service.assignment.choose(&peer, &self.group, self.turn);
        let index = match place {
            Place::Loop(index) => index,
            Place::Home | Place::Shared => {
                driver::contain(cx, "an assignment", choose).unwrap_or(0)
            }
        };
        self.turn = self.turn.wrapping_add(1);
        seat.assign(index);

        let service = self.service.clone();
        let target = self.group.event_loop(index).expect("the index is in range");
        // If that loop has quit, the socket is closed, and the server is about to stop.
        let _ = target.run_in_loop(cx, move |cx| {
            let incoming = Incoming { peer: &peer, server: &service.server };
            let Some(handler) =
                driver::contain(cx, "a handler factory", |_| (service.factory)(&incoming))
            else {
                return drop(socket.set_linger(Some(Duration::ZERO)));
            };
            let (limits, security) = (service.limits.clone(), service.security.clone());
            conn::adopt(cx, Accepted { socket, peer, limits, seat: Some(seat), security }, handler);
        });
    }
}

fn pause(cx: &mut Context, channel: ChannelId) {
    // This fails only if the channel is gone.
    let _ = cx.set_interest(channel, Interest::None);
}

fn resume_later(cx: &mut Context, channel: ChannelId) {
    cx.run_after(REST, move |cx| {
        if cx
            .set_interest(channel, Interest::Read)
            .is_err_and(|e| e.kind() != io::ErrorKind::NotFound)
        {
            resume_later(cx, channel);
        }
    });
}
