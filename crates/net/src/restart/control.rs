//! Listens on the restart socket for a successor.
//!
//! This has a thread of its own, because the server's loops stand still during a restart, and a
//! second successor must still be told that one is under way.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{io, thread};

use handbell_core::driver::{self, LogLimit, explain};
use handbell_core::{Backend, Channel, Context, Event, EventLoop, EventLoopThread, Interest};
use socket2::SockAddr;

use super::format::Version;
use super::link::Link;
use super::predecessor::Predecessor;
use crate::server::accepting::resume_later;
use crate::server::listener::{AcceptedBy, Listener, SocketFile, remove_if_stale};

/// Makes the restart socket, for a server that has no predecessor to take it from.
pub(super) fn bind(path: &Path) -> io::Result<Listener> {
    let address = SockAddr::unix(path)?;
    remove_if_stale(path, &address)?;
    let socket = driver::stream_socket(address.domain())?;
    driver::bind_private(&socket, &address)?;
    let listener = Listener::new(socket, AcceptedBy::Home, Some(SocketFile::at(path)?))?;
    listener.socket.listen(16)?;
    Ok(listener)
}

/// Starts the thread. This needs descriptors, so it comes before a take-over can commit.
pub(super) fn spawn() -> io::Result<EventLoopThread> {
    Ok(EventLoop::builder().backend(Backend::Poll).spawn("restart", |_| Ok(()))?.0)
}

/// Has `thread` answer successors until it is dropped.
pub(super) fn start(thread: &EventLoopThread, predecessor: Arc<Predecessor>) -> io::Result<()> {
    let socket = predecessor.socket.clone();
    let busy = Arc::new(AtomicBool::new(false));
    let (mut log_limit, mut has_waited) = (LogLimit::default(), false);
    let answer = move |socket: &Arc<Listener>, event: Event, cx: &mut Context| {
        if !socket.is_owned() {
            // The socket has gone to a successor, which answers from now on.
            return cx.remove_channel(event.channel());
        }
        // A successor may have committed already, and its own successor then should get no refusal from us.
        has_waited = !has_waited && busy.load(SeqCst);
        if has_waited {
            let _ = cx.set_interest(event.channel(), Interest::None);
            return resume_later(cx, event.channel());
        }
        if let Err(error) = answer(socket, &predecessor, &busy)
            && error.kind() != io::ErrorKind::WouldBlock
        {
            if log_limit.allows(cx.now()) {
                log::warn!("cannot answer a successor: {error}");
            }
            let _ = cx.set_interest(event.channel(), Interest::None);
            resume_later(cx, event.channel());
        }
    };
    Ok(thread.handle().queue_in_loop(move |cx| {
        if let Err(error) = Channel::new(socket).register(cx, answer) {
            log::warn!("cannot listen for a successor: {error}");
        }
    })?)
}

fn answer(
    socket: &Listener,
    predecessor: &Arc<Predecessor>,
    busy: &Arc<AtomicBool>,
) -> io::Result<()> {
    let mut link = Link::new(driver::accept(&socket.socket)?.0, predecessor.settings().timeout)?;
    link.greet(Version::Two);
    if busy.swap(true, SeqCst) {
        link.refuse("a restart is under way");
        return Ok(());
    }
    let (predecessor, still_busy) = (predecessor.clone(), busy.clone());
    let exchange = move || {
        if let Err(error) = predecessor.hand_over(&mut link) {
            log::warn!("the restart has failed, and this process goes on: {error}");
            // A successor that is started because of this refusal must find the way clear.
            still_busy.store(false, SeqCst);
            link.refuse(error);
        }
    };
    thread::Builder::new().name("restart".into()).spawn(exchange).map(drop).map_err(|error| {
        busy.store(false, SeqCst);
        explain("cannot start a thread", error)
    })
}
