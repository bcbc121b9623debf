//! Runs a server as a systemd service: socket activation, notices, and a restart on SIGUSR2.

use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::{self, Child, Command};
use std::rc::Rc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::{env, io};

use handbell_core::driver::explain;
use handbell_core::{Context, Signal};
use listenfd::ListenFd;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::server::acceptor::Source;
use crate::{Acceptor, Endpoint, ServerBuilder, TcpServer};

/// The id of the successor that this process has started, or 0.
static LAUNCHED: AtomicU32 = AtomicU32::new(0);

impl Acceptor {
    /// Listens on the sockets of systemd's socket activation, or on `endpoint` if there are none. In a
    /// restart, the new process gets those sockets from the old one.
    ///
    /// This removes `LISTEN_FDS` from the environment, so call it before any thread starts.
    ///
    /// # Errors
    /// If one of the descriptors is not a stream socket.
    pub fn activated_or(endpoint: impl Into<Endpoint>) -> io::Result<Self> {
        let mut passed = ListenFd::from_env();
        let take = |index| match passed.take_tcp_listener(index) {
            Ok(tcp) => tcp.map(|tcp| Ok(Socket::from(tcp))),
            Err(_) => {
                passed.take_unix_listener(index).transpose().map(|unix| unix.map(Socket::from))
            }
        };
        let sockets: io::Result<_> = (0..).map_while(take).collect();
        let sockets = sockets.map_err(|error| explain("cannot listen on LISTEN_FDS", error))?;
        Ok(Self::with(Source::Activated(sockets, endpoint.into())))
    }
}

impl ServerBuilder {
    /// Has SIGUSR2 start this program again, with the same arguments, as the server's successor. The
    /// program's path is looked up afresh, so a replaced binary or link takes effect. It needs a
    /// [restart socket](Self::restart), but no systemd.
    ///
    /// If `NOTIFY_SOCKET` is set, this also tells systemd when the server is ready, and which process is
    /// its main one. Call it for only one server of a process.
    pub fn systemd(self) -> Self {
        self.on_started(|server, cx| {
            if let Err(error) = catch_signals(cx, server) {
                log::error!("SIGUSR2 will not restart the server: {error}");
            }
            notify(&format!("MAINPID={}\nREADY=1\n", process::id()));
        })
    }
}

/// Tells systemd of a successor that has taken over. If this process exited before the successor had
/// announced itself, systemd would take the service for ended.
pub(super) fn note_successor(id: u32) {
    if id == LAUNCHED.load(SeqCst) {
        notify(&format!("MAINPID={id}\n"));
    }
}

fn catch_signals(cx: &mut Context, server: &TcpServer) -> io::Result<()> {
    let (successor, server) = (Rc::new(RefCell::new(None)), server.clone());
    if server.0.predecessor.get().is_some() {
        let successor = successor.clone();
        cx.on_signal(Signal::Child, move |_| reap(&mut successor.borrow_mut()))?;
    }
    let restart = move |_: &mut Context| {
        if let Err(error) = launch(&server, &mut successor.borrow_mut()) {
            log::error!("not restarting: {error}");
        }
    };
    cx.on_signal(Signal::User2, restart).map(drop)
}

fn launch(server: &TcpServer, successor: &mut Option<Child>) -> io::Result<()> {
    reap(successor);
    if server.0.predecessor.get().is_none() {
        return Err(io::Error::other("SIGUSR2 needs a server that has a restart socket"));
    } else if let Some(child) = successor {
        return Err(io::Error::other(format!("process {} is the successor", child.id())));
    } else if server.0.listeners.are_closing() {
        return Err(io::Error::other("the server is shutting down"));
    }
    // `current_exe` would name the old binary, even after a deploy has replaced it.
    let mut arguments = env::args_os();
    let program = arguments.next().unwrap_or_default();
    let child = Command::new(&program).args(arguments).spawn();
    let child = child
        .map_err(|error| explain(format_args!("cannot start {}", program.display()), error))?;
    LAUNCHED.store(successor.insert(child).id(), SeqCst);
    Ok(())
}

fn reap(successor: &mut Option<Child>) {
    if let Some(child) = successor
        && let Ok(Some(status)) = child.try_wait()
    {
        if !status.success() {
            log::error!("the successor, process {}, has failed: {status}", child.id());
        }
        *successor = None;
    }
}

/// Sends `state` to the socket that `NOTIFY_SOCKET` names, if that is set.
fn notify(state: &str) {
    let Some(mut name) = env::var_os("NOTIFY_SOCKET").map(OsString::into_vec) else { return };
    if let [first @ b'@', ..] = &mut name[..] {
        // systemd writes `@` for the NUL byte that begins an abstract name.
        *first = 0;
    }
    let send =
        |address| Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to(state.as_bytes(), &address);
    if let Err(error) = SockAddr::unix(OsString::from_vec(name)).and_then(send) {
        log::warn!("cannot notify systemd: {error}");
    }
}
