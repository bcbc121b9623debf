//! Dialling: look the name up, and then try each address.

use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use handbell_core::driver::{self, explain};
use handbell_core::{Context, WorkerPool};
use socket2::Socket;

use super::Connector;
use crate::conn::{Exit, Role};
use crate::reactor::{Attempt, Membership, Owner, release_pipe, start_connecting};
use crate::{Address, CloseKind, CloseReason, ConnId, Handler, TcpConnection};

/// A Unix socket with a full backlog cannot be waited for, so it is tried again this often.
const BACKLOG_RETRY: Duration = Duration::from_millis(10);

/// What is left to try for one connection.
struct Dial {
    connector: Connector,
    untried: VecDeque<Address>,
}

pub(super) fn dial(
    cx: &mut Context,
    connector: Connector,
    handler: Box<dyn Handler>,
    membership: Option<Membership>,
    owner: Option<Rc<dyn Owner>>,
) -> ConnId {
    let settings = (Role::Dialled, connector.limits.clone());
    let conn = &mut start_connecting(cx, handler, settings, membership, owner);
    if !connector.preamble.is_empty() {
        conn.send_preamble(&connector.preamble);
    }
    let known = connector.endpoint.known().cloned();
    let dial = Dial { connector, untried: known.into_iter().collect() };
    if conn.is_connecting() {
        dial.give_up_at_deadline(conn, Some(dial.connector.timeout));
        if !dial.untried.is_empty() {
            dial.try_next(conn, io::ErrorKind::AddrNotAvailable.into());
        } else if let Err(error) = dial.look_up(conn) {
            fail(conn, &dial.connector, error);
        }
    }
    conn.id()
}

fn fail(conn: &mut TcpConnection, connector: &Connector, error: io::Error) {
    let error = explain(format_args!("cannot connect to {}", connector.endpoint), error);
    conn.state_mut().end(Exit::Orderly, CloseReason::because(CloseKind::ConnectFailed, error));
}

/// The connection, unless it has been closed or has timed out meanwhile.
fn still_connecting(cx: &mut Context, id: ConnId) -> Option<TcpConnection<'_>> {
    id.find(cx).filter(TcpConnection::is_connecting)
}

impl Dial {
    /// Makes the connection fail if it still has no socket at its deadline.
    fn give_up_at_deadline(&self, conn: &mut TcpConnection, timeout: Option<Duration>) {
        let connector = self.connector.clone();
        conn.await_attempt(timeout, move |conn, _| {
            fail(conn, &connector, io::ErrorKind::TimedOut.into());
        });
    }

    fn look_up(&self, conn: &mut TcpConnection) -> io::Result<()> {
        /// The first name that the process dials starts these threads.
        static RESOLVERS: OnceLock<WorkerPool> = OnceLock::new();
        if RESOLVERS.get().is_none() {
            let _ = RESOLVERS.set(WorkerPool::new(4, 16_384)?);
        }
        let resolvers = RESOLVERS.get().expect("set above");
        let (id, connector) = (conn.id(), self.connector.clone());
        let endpoint = connector.endpoint.clone();
        let resume = move |found: Result<io::Result<Vec<Address>>, _>, cx: &mut Context| {
            let Some(conn) = &mut still_connecting(cx, id) else { return };
            match found.map_err(io::Error::from).and_then(|found| found) {
                Ok(addresses) => Self { connector, untried: addresses.into() }
                    .try_next(conn, io::ErrorKind::AddrNotAvailable.into()),
                Err(error) => fail(conn, &connector, error),
            }
        };
        Ok(resolvers.submit(conn.context(), move || endpoint.resolve(), resume)?)
    }

    /// Starts the next attempt. If there is none, `error` is why the connection fails.
    fn try_next(mut self, conn: &mut TcpConnection, mut error: io::Error) {
        while let Some(address) = self.untried.pop_front() {
            // Without a socket, this cannot fail.
            let _ = conn.set_socket(None, address.clone());
            match connect(conn.context(), &address)
                .and_then(|socket| conn.set_socket(Some(socket), address.clone()))
            {
                Ok(()) => {
                    let timeout = Some(self.connector.timeout);
                    return conn.await_attempt(timeout, |conn, attempt| self.finish(conn, attempt));
                }
                Err(full)
                    if full.kind() == io::ErrorKind::WouldBlock && address.as_inet().is_none() =>
                {
                    self.untried.push_front(address);
                    return self.retry_soon(conn, full);
                }
                Err(failed) => error = failed,
            }
        }
        fail(conn, &self.connector, error);
    }

    fn retry_soon(self, conn: &mut TcpConnection, error: io::Error) {
        self.give_up_at_deadline(conn, None);
        let id = conn.id();
        conn.context().run_after(BACKLOG_RETRY, move |cx| {
            if let Some(conn) = &mut still_connecting(cx, id) {
                self.try_next(conn, error);
            }
        });
    }

    fn finish(self, conn: &mut TcpConnection, attempt: Attempt) {
        let outcome = match (attempt, conn.raw_socket()) {
            (Attempt::Ended, Some(socket)) => check_connected(socket),
            _ => Err(io::ErrorKind::TimedOut.into()),
        };
        match outcome {
            Ok(()) => conn.connected(self.connector.codec.as_ref(), self.connector.preamble.len()),
            Err(error) => self.try_next(conn, error),
        }
    }
}

fn connect(cx: &mut Context, address: &Address) -> io::Result<Socket> {
    let target = address.to_kernel()?;
    let open = || driver::stream_socket(target.domain());
    let socket = match open() {
        Err(error) if driver::is_out_of_descriptors(&error) => {
            release_pipe(cx);
            driver::SpareDescriptors::reclaim(cx);
            open()?
        }
        opened => opened?,
    };
    if !target.is_unix() {
        socket.set_tcp_nodelay(true)?;
    }
    match socket.connect(&target) {
        Err(error) if !driver::is_in_progress(&error) => Err(error),
        _ => Ok(socket),
    }
}

fn check_connected(socket: &Socket) -> io::Result<()> {
    if let Some(error) = socket.take_error()? {
        return Err(error);
    }
    // With nobody listening on a local port, TCP can pick that port as the source and meet itself.
    let local = socket.local_addr()?.as_socket();
    if local.is_some() && local == socket.peer_addr()?.as_socket() {
        // Without this, TIME_WAIT would keep the real server off its port.
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(io::Error::new(io::ErrorKind::ConnectionRefused, "the socket reached itself"));
    }
    Ok(())
}
