//! Takes connections from a listening socket, for as long as the server has room for them.

use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use handbell_core::driver::{self, KeepAlive, SpareDescriptors, explain};
use handbell_core::{Channel, ChannelId, Context, Interest, Trigger};

use super::listener::{AcceptedBy, Listener};
use super::service::Service;
use crate::client::DescriptorClaim;
use crate::reactor::{Group, Membership};
use crate::{Address, Payload};

/// The most connections that one socket yields in one turn.
const BATCH: usize = 64;
/// The most connections that a socket yields when it closes. Clients that keep coming must not keep it open.
const LAST_BATCH: usize = 1 << 16;
/// After the backlog was found empty, each turn takes only one connection for this long. A batch
/// ends with an `accept` that fails, and the kernel makes and frees a whole socket for that call.
const ONE_AT_A_TIME: Duration = Duration::from_millis(1);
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
    /// Accept, send this short message, and close. It may be empty. A protocol can send its own in
    /// its place, as HTTP does with 503: see [`Needs::refusal`](crate::Needs::refusal).
    Refuse(Payload),
    /// Leave them in the kernel's backlog, where another process on the same socket can take them.
    Wait,
}

struct Accepting {
    service: Arc<Service>,
    group: Arc<Group>,
    /// When batches may start again. See [`ONE_AT_A_TIME`].
    next_batch: Instant,
    /// The listener's keep-alive, for as long as its connections need to be given its options.
    uninherited: Option<KeepAlive>,
}

pub(crate) fn start(
    cx: &mut Context,
    listener: Arc<Listener>,
    service: Arc<Service>,
    group: Arc<Group>,
) -> io::Result<()> {
    let what = format!("cannot listen on {}", listener.address);
    let trigger = match listener.accepted_by {
        AcceptedBy::HomeAndOthers | AcceptedBy::AnyLoop => Trigger::Exclusive,
        AcceptedBy::Home | AcceptedBy::Loop(_) => Trigger::Level,
    };
    let listeners = service.server.0.listeners.clone();
    let is_tcp = listener.address.as_inet().is_some();
    let uninherited = (is_tcp && (listener.has_older_backlog || !KeepAlive::IS_INHERITED))
        .then(|| KeepAlive::of(&listener.socket).map_err(|error| explain(&what, error)))
        .transpose()?;
    let mut accepting = Accepting { service, group, next_batch: cx.now(), uninherited };
    let channel = Channel::new(listener)
        .trigger(trigger)
        .register(cx, move |listener, event, cx| accepting.run(cx, listener, event.channel()))
        .map_err(|error| explain(what, error))?;
    listeners.add(cx, channel);
    Ok(())
}

/// Why accepting has stopped for this turn.
enum Stop {
    /// The backlog is empty, or the turn has had its share.
    Done,
    Full,
    /// A dial waits for a descriptor, and comes first.
    Yielding,
    Failed(io::Error),
}

impl Accepting {
    fn run(&mut self, cx: &mut Context, listener: &Listener, channel: ChannelId) {
        if !listener.is_owned() {
            // A successor has taken the socket, with its backlog. This loop may have had the only wake-up for
            // a client that waits there.
            cx.remove_channel(channel);
            return driver::wake_other_acceptors(&listener.socket);
        }
        let closing = self.service.server.0.listeners.are_closing();
        let most = match (closing, cx.now() < self.next_batch) {
            (true, _) => LAST_BATCH,
            (false, true) => 1,
            (false, false) => BATCH,
        };
        let yields = !closing && DescriptorClaim::exists();
        match if yields { Stop::Yielding } else { self.accept_up_to(most, cx, listener) } {
            _ if closing => cx.remove_channel(channel),
            Stop::Done => return,
            Stop::Full => pause(cx, channel),
            Stop::Yielding => {
                self.rest(cx, listener, channel, &"dials are waiting for descriptors")
            }
            Stop::Failed(error) => {
                if driver::is_out_of_descriptors(&error) {
                    crate::relay::release_pipes(&self.group);
                    SpareDescriptors::reclaim(cx);
                }
                self.rest(cx, listener, channel, &error);
            }
        }
        if listener.accepted_by == AcceptedBy::HomeAndOthers {
            driver::wake_other_acceptors(&listener.socket);
        }
    }

    fn rest(
        &mut self,
        cx: &mut Context,
        listener: &Listener,
        channel: ChannelId,
        why: &dyn Display,
    ) {
        if listener.accept_lock.lock().allows(cx.now()) {
            log::warn!("cannot accept on {} for now: {why}", listener.address);
        }
        pause(cx, channel);
        resume_later(cx, channel);
    }

    fn accept_up_to(&mut self, most: usize, cx: &mut Context, listener: &Listener) -> Stop {
        for _ in 0..most {
            let in_order = listener.accept_lock.lock();
            let mut membership = None;
            if self.service.rules.when_full == WhenFull::Wait {
                membership = self.admit().or_else(|| self.admit_or_await_vacancy());
                if membership.is_none() {
                    return Stop::Full;
                }
            }
            match driver::accept(&listener.socket) {
                Ok((socket, peer)) => {
                    if let Some(keep_alive) = self.uninherited {
                        // These fail only if the connection has, which its first read reports.
                        let _ = socket.set_tcp_nodelay(true);
                        let _ = keep_alive.apply(&socket);
                    }
                    let peer = Address::from_kernel(&peer);
                    if let Some(membership) = membership.or_else(|| self.admit()) {
                        let assigned = self.service.accept(
                            cx,
                            (socket, peer),
                            membership,
                            listener.accepted_by,
                        );
                        // The other loops can accept while this one wakes a loop or runs `on_open`.
                        drop(in_order);
                        if let Some(assigned) = assigned {
                            self.service.hand_to_loop(cx, assigned, &self.group);
                        }
                    } else {
                        self.service.refuse_as_full(cx, (socket, peer));
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.next_batch = cx.now() + ONE_AT_A_TIME;
                    // Any connections that were older than the listener's options are gone now.
                    self.uninherited.take_if(|_| KeepAlive::IS_INHERITED);
                    break;
                }
                Err(error) if driver::is_failed_connection(&error) => {}
                Err(error) => return Stop::Failed(error),
            }
        }
        Stop::Done
    }

    fn admit(&self) -> Option<Membership> {
        self.group.admit(self.service.rules.max_connections, self.service.id.0)
    }

    /// Asks to be resumed, and then looks again, since a connection may have gone in between.
    fn admit_or_await_vacancy(&self) -> Option<Membership> {
        self.service.server.0.listeners.await_vacancy();
        self.admit()
    }
}

fn pause(cx: &mut Context, channel: ChannelId) {
    // This fails only if the channel is gone.
    let _ = cx.set_interest(channel, Interest::None);
}

/// Has a listener that cannot accept for now try again after a rest.
pub(crate) fn resume_later(cx: &mut Context, channel: ChannelId) {
    cx.run_after(REST, move |cx| {
        if cx
            .set_interest(channel, Interest::Read)
            .is_err_and(|e| e.kind() != io::ErrorKind::NotFound)
        {
            resume_later(cx, channel);
        }
    });
}
