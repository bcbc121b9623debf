//! Dialling: look the name up, then try each address.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{io, vec};

use handbell_core::driver::{self, Key, explain};
use handbell_core::{Context, Interest, WorkerPool};
use socket2::{Socket, Type};

use super::call::open;
use super::state::{Conn, Exit, Flags, Phase};
use super::table::Table;
use super::{Connector, Handler, TcpConnection};
use crate::{Address, CloseKind, CloseReason, Endpoint};

/// A Unix socket with a full backlog cannot be waited for, so it is tried again this often.
const BACKLOG_RETRY: Duration = Duration::from_millis(10);

/// A client that follows its connection.
pub(crate) trait Owner {
    /// Once this is true, the handler gets only `on_close`.
    fn is_gone(&self) -> bool;
    fn opened(&self, now: Instant);
    fn closed(self: Rc<Self>, cx: &mut Context);
}

/// The state of a connection that is not yet made.
pub(super) struct Dial {
    connector: Connector,
    untried: vec::IntoIter<Address>,
    pub deadline: Option<Instant>,
}

pub(crate) fn dial<'a>(
    cx: &'a mut Context,
    connector: &Connector,
    handler: Box<dyn Handler>,
    owner: Option<Rc<dyn Owner>>,
) -> TcpConnection<'a> {
    let now = driver::clock(cx);
    let mut conn = Conn::new(handler, connector.limits.clone(), now);
    conn.flags.set(Flags::DIALLED, true);
    let deadline = now.checked_add(connector.timeout);
    let dial = Dial { connector: connector.clone(), untried: Vec::new().into_iter(), deadline };
    conn.extra().dial = Some(Box::new(dial));
    conn.extra().owner = owner;
    let key = Table::of(cx).insert(conn);
    Table::of(cx).touch(key);

    if let Some(address) = connector.endpoint.known() {
        start(cx, key, Ok(vec![address.clone()]));
    } else if let Err(error) = look_up(cx, key, connector.endpoint.clone()) {
        start(cx, key, Err(error));
    }
    TcpConnection { cx, key }
}

fn look_up(cx: &mut Context, key: Key, endpoint: Endpoint) -> io::Result<()> {
    /// Started by the first name that the process dials.
    static RESOLVERS: OnceLock<WorkerPool> = OnceLock::new();
    if RESOLVERS.get().is_none() {
        let _ = RESOLVERS.set(WorkerPool::new(4, 16_384)?);
    }
    let resolvers = RESOLVERS.get().expect("set above");
    Ok(resolvers.submit(
        cx,
        move || endpoint.resolve(),
        move |found, cx| start(cx, key, found.unwrap_or_else(|error| Err(error.into()))),
    )?)
}

/// The connection and its dial, unless it has been closed meanwhile.
fn dialling(cx: &mut Context, key: Key) -> Option<(&mut Option<Socket>, &mut Dial)> {
    let conn = Table::of(cx).touch(key).filter(|conn| conn.phase == Phase::Connecting)?;
    Some((&mut conn.socket, conn.extra.as_mut()?.dial.as_mut()?))
}

fn start(cx: &mut Context, key: Key, found: io::Result<Vec<Address>>) {
    let Some((_, dial)) = dialling(cx, key) else { return };
    let error = match found {
        Ok(addresses) => {
            dial.untried = addresses.into_iter();
            io::ErrorKind::AddrNotAvailable.into()
        }
        Err(error) => error,
    };
    try_next(cx, key, error);
}

/// Gives up the attempt that is under way, and starts the next. The last error is the reason.
fn try_next(cx: &mut Context, key: Key, mut error: io::Error) {
    let now = driver::clock(cx);
    let (table, io) = driver::get_mut::<Table>(cx);
    let Some(conn) = table.touch(key).filter(|conn| conn.phase == Phase::Connecting) else {
        return;
    };
    if let Some(old) = conn.socket.take() {
        let _ = io.watch(old.as_fd(), key, conn.watched.take(), None);
    }
    let mut dial = conn.extra().dial.take().expect("it is connecting");
    for address in dial.untried.by_ref() {
        let attempt = connect(&address).and_then(|socket| {
            io.watch(socket.as_fd(), key, None, Some(Interest::Write))?;
            Ok(socket)
        });
        conn.peer = address;
        match attempt {
            Ok(socket) => {
                (conn.socket, conn.watched) = (Some(socket), Some(Interest::Write));
                dial.deadline = now.checked_add(dial.connector.timeout);
                conn.extra().dial = Some(dial);
                return;
            }
            Err(full)
                if full.kind() == io::ErrorKind::WouldBlock && conn.peer.as_path().is_some() =>
            {
                conn.extra().dial = Some(dial);
                return retry_soon(cx, key, full);
            }
            Err(failed) => error = failed,
        }
    }
    let error = explain(format_args!("cannot connect to {}", dial.connector.endpoint), error);
    conn.end(Exit::Orderly, CloseReason::because(CloseKind::ConnectFailed, error));
}

fn retry_soon(cx: &mut Context, key: Key, error: io::Error) {
    cx.run_after(BACKLOG_RETRY, move |cx| {
        let Some(conn) = Table::of(cx).conns.get(key) else { return };
        let address = conn.peer.clone();
        if let Some((_, dial)) = dialling(cx, key) {
            dial.untried = vec![address].into_iter();
            try_next(cx, key, error);
        }
    });
}

fn connect(address: &Address) -> io::Result<Socket> {
    let target = address.to_kernel()?;
    let socket = Socket::new(target.domain(), Type::STREAM.nonblocking(), None)?;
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

/// Acts on the poller's word that an attempt has ended.
pub(super) fn finish_attempt(cx: &mut Context, key: Key) {
    let Some((Some(socket), _)) = dialling(cx, key) else { return };
    if let Err(error) = check_connected(socket) {
        return try_next(cx, key, error);
    }
    let mut conn = TcpConnection { cx, key };
    match conn.entry().extra().dial.take().and_then(|dial| dial.connector.security) {
        Some(security) => conn.begin_handshake(&security),
        None => open(cx, key),
    }
}

pub(super) fn time_out(cx: &mut Context, key: Key) {
    try_next(cx, key, io::ErrorKind::TimedOut.into());
}
