//! Dialling: look the name up, connect, and try again while the obstacle is a passing one.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use handbell_core::Context;
use handbell_core::driver::{self, explain};

use super::socket::{DescriptorClaim, check_connected, connect};
use super::{Connector, lookup, race};
use crate::conn::{Exit, Role};
use crate::reactor::ConnRef;
use crate::reactor::{Attempt, Callbacks, Membership, Owner, start_connecting};
use crate::{Address, CloseKind, CloseReason, ConnId};

/// A Unix socket with a full backlog cannot be waited for, so it is tried again this often.
const BACKLOG_RETRY: Duration = Duration::from_millis(10);
/// How often a dial is tried again while the process is out of descriptors.
const DESCRIPTOR_RETRY: Duration = Duration::from_millis(50);

/// One connection that is not yet established.
#[derive(Clone)]
struct Dial {
    connector: Connector,
    /// Empty until the name has been looked up.
    addresses: Vec<Address>,
    /// When the dial stops waiting for a descriptor, once it has begun to.
    patience_ends: Option<Instant>,
}

pub(super) fn dial(
    cx: &mut Context,
    connector: Connector,
    handler: Box<dyn Callbacks>,
    membership: Option<Membership>,
    owner: Option<Rc<dyn Owner>>,
) -> ConnId {
    let settings = (Role::Dialled, connector.limits.clone());
    let conn = &mut start_connecting(cx, handler, settings, membership, owner);
    if !connector.preamble.is_empty() {
        conn.send_preamble(&connector.preamble);
    }
    if conn.is_connecting() {
        let addresses = Vec::from_iter(connector.endpoint.known().cloned());
        let dial = Dial { connector, addresses, patience_ends: None };
        dial.give_up_at_deadline(conn, Some(dial.connector.timeout));
        dial.proceed(conn);
    }
    conn.id()
}

fn fail(conn: &mut ConnRef, connector: &Connector, error: io::Error) {
    let error = explain(format_args!("cannot connect to {}", connector.endpoint), error);
    conn.state_mut().end(Exit::Orderly, CloseReason::because(CloseKind::ConnectFailed, error));
}

/// A random time between half of `most` and all of it, so that those who wait do not all act at once.
pub(super) fn jittered(most: Duration) -> Duration {
    most - (most / 2).mul_f64(fastrand::f64())
}

impl Dial {
    /// Makes the connection fail if it still has no socket at its deadline.
    fn give_up_at_deadline(&self, conn: &mut ConnRef, timeout: Option<Duration>) {
        let connector = self.connector.clone();
        conn.await_attempt(timeout, move |conn, _| {
            fail(conn, &connector, io::ErrorKind::TimedOut.into());
        });
    }

    fn proceed(self, conn: &mut ConnRef) {
        match &self.addresses[..] {
            [] => {
                if let Err(error) = self.look_up(conn) {
                    fail(conn, &self.connector, error);
                }
            }
            [only] => {
                let address = only.clone();
                self.connect(conn, address);
            }
            several => {
                let dial = self.clone();
                race::start(conn, several, self.connector.timeout, |conn, won| {
                    let outcome =
                        won.and_then(|(socket, peer)| conn.set_socket(Some(socket), peer));
                    dial.finish(conn, outcome);
                });
            }
        }
    }

    fn look_up(&self, conn: &mut ConnRef) -> io::Result<()> {
        let (host, port) = self.connector.endpoint.name()?;
        let (id, dial) = (conn.id(), self.clone());
        lookup::look_up(conn.cx, host, move |cx, answer| {
            let Some(conn) = &mut id.find_connecting(cx) else { return };
            let with_port = |mut found: SocketAddr| {
                found.set_port(port);
                Address::inet(found)
            };
            match answer {
                Ok(found) => {
                    let addresses = found.iter().copied().map(with_port).collect();
                    Self { addresses, ..dial }.proceed(conn);
                }
                Err(error) => dial.finish(conn, Err(handbell_core::driver::copy_error(error))),
            }
        })
    }

    /// Makes the only attempt, on the connection's own socket.
    fn connect(self, conn: &mut ConnRef, address: Address) {
        let is_unix = address.as_inet().is_none();
        let begun = conn
            .set_socket(None, address.clone())
            .and_then(|()| connect(conn.cx, &address))
            .and_then(|socket| conn.set_socket(Some(socket), address));
        match begun {
            Ok(()) => conn.await_attempt(Some(self.connector.timeout), |conn, attempt| {
                let outcome = match (attempt, conn.raw_socket()) {
                    (Attempt::Ended, Some(socket)) => check_connected(socket),
                    _ => Err(io::ErrorKind::TimedOut.into()),
                };
                self.finish(conn, outcome);
            }),
            Err(full) if is_unix && full.kind() == io::ErrorKind::WouldBlock => {
                self.retry(conn, BACKLOG_RETRY, None);
            }
            Err(error) => self.finish(conn, Err(error)),
        }
    }

    fn finish(mut self, conn: &mut ConnRef, outcome: io::Result<()>) {
        match outcome {
            Ok(()) => conn.connected(self.connector.codec.as_ref(), self.connector.preamble.len()),
            Err(error) if driver::is_out_of_descriptors(&error) && self.may_wait(conn) => {
                self.retry(conn, DESCRIPTOR_RETRY, Some(DescriptorClaim::new()));
            }
            Err(error) => fail(conn, &self.connector, error),
        }
    }

    /// Whether to go on waiting for a descriptor. Each dial waits for a random time between half its
    /// timeout and all of it. If a proxy's clients hold every descriptor and all wait for another,
    /// the first to give up then frees one for the rest, where otherwise all would fail together.
    fn may_wait(&mut self, conn: &mut ConnRef) -> bool {
        let (now, timeout) = (conn.cx.now(), self.connector.timeout);
        let patience = jittered(timeout);
        self.patience_ends = self.patience_ends.or(now.checked_add(patience));
        self.patience_ends.is_none_or(|end| now < end)
    }

    fn retry(self, conn: &mut ConnRef, delay: Duration, claim: Option<DescriptorClaim>) {
        // A wait for a descriptor ends by itself, with the error that names the cause.
        self.give_up_at_deadline(
            conn,
            claim.as_ref().map(|_| self.connector.timeout.max(2 * delay)),
        );
        let id = conn.id();
        conn.cx.run_after(delay, move |cx| {
            if let Some(conn) = &mut id.find_connecting(cx) {
                self.proceed(conn);
            }
            drop(claim);
        });
    }
}
