//! Starts a server's successor on SIGUSR2, and tells systemd which process is the server.

use std::cell::RefCell;
use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::process::{self, Child, Command};
use std::rc::Rc;
use std::time::Duration;

use handbell::{Address, Context, Signal};
use socket2::{Domain, SockAddr, Socket, Type};

/// How long a process that is done waits for its successor to be ready.
const READY_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts this program again when the process gets SIGUSR2.
pub(crate) struct Launcher {
    has_restart_socket: bool,
    /// The flags that the successor needs beside those of this process.
    extra_flags: Vec<OsString>,
    successor: Option<Successor>,
}

struct Successor {
    child: Child,
    /// The other end is the child's standard input, which it closes when it is ready.
    ready: UnixStream,
}

impl Launcher {
    /// Catches SIGUSR2, and SIGCHLD if there can be a successor.
    pub fn new(cx: &mut Context, has_restart_socket: bool) -> io::Result<Rc<RefCell<Self>>> {
        let launcher = Self { has_restart_socket, extra_flags: Vec::new(), successor: None };
        let launcher = Rc::new(RefCell::new(launcher));
        let (starter, reaper) = (launcher.clone(), launcher.clone());
        cx.on_signal(Signal::User2, move |_| {
            if let Err(error) = starter.borrow_mut().start() {
                log::error!("not restarting: {error}");
            }
        })?;
        if has_restart_socket {
            cx.on_signal(Signal::Child, move |_| reaper.borrow_mut().reap())?;
        }
        Ok(launcher)
    }

    /// Gives the successor a `--listen` for each address. systemd passes its sockets only to the
    /// first process, so the later ones must ask for them by address.
    pub fn pass_listeners(&mut self, addresses: &[Address]) {
        for address in addresses {
            let mut flag = OsString::from("--listen=");
            match address.as_path() {
                Some(path) => flag.extend(["unix:".as_ref(), path.as_os_str()]),
                None => flag.push(address.to_string()),
            }
            self.extra_flags.push(flag);
        }
    }

    fn start(&mut self) -> io::Result<()> {
        self.reap();
        if !self.has_restart_socket {
            return Err(io::Error::other("SIGUSR2 needs a server started with --restart-socket"));
        } else if let Some(Successor { child, .. }) = &self.successor {
            return Err(io::Error::other(format!("process {} is the successor", child.id())));
        }
        // `current_exe` would name the old binary, even after a deploy has replaced it.
        let mut arguments = env::args_os();
        let program = arguments.next().unwrap_or_default();
        let (ready, stdin) = UnixStream::pair()?;
        ready.set_read_timeout(Some(READY_TIMEOUT))?;
        let mut command = Command::new(&program);
        command.args(&self.extra_flags).args(arguments).stdin(OwnedFd::from(stdin));
        let child = command.spawn().map_err(|error| {
            io::Error::other(format!("cannot start {}: {error}", program.display()))
        })?;
        self.successor = Some(Successor { child, ready });
        Ok(())
    }

    fn reap(&mut self) {
        if let Some(Successor { child, .. }) = &mut self.successor
            && let Ok(Some(status)) = child.try_wait()
        {
            if !status.success() {
                log::error!("the successor, process {}, has failed: {status}", child.id());
            }
            self.successor = None;
        }
    }

    /// Tells systemd that this process is the server, and then lets its predecessor exit.
    pub fn announce_ready(&self) {
        if let Err(error) = notify_systemd(&format!("MAINPID={}\nREADY=1\n", process::id())) {
            log::warn!("cannot notify systemd: {error}");
        }
        if self.has_restart_socket
            && let Err(error) =
                File::open("/dev/null").and_then(|null| Ok(nix::unistd::dup2_stdin(null)?))
        {
            log::warn!("cannot close the standard input: {error}");
        }
    }

    /// Waits until any successor has announced itself. If this process exited before that, systemd
    /// would take the service for ended, and stop the successor.
    pub fn wait_for_successor(&mut self) {
        if let Some(Successor { mut ready, .. }) = self.successor.take() {
            let _ = ready.read_to_end(&mut Vec::new());
        }
    }
}

/// Sends `state` to the socket that `NOTIFY_SOCKET` names, if that is set.
fn notify_systemd(state: &str) -> io::Result<()> {
    let Some(mut name) = env::var_os("NOTIFY_SOCKET").map(OsString::into_vec) else {
        return Ok(());
    };
    if let [first @ b'@', ..] = &mut name[..] {
        // systemd writes `@` for the NUL byte that begins an abstract name.
        *first = 0;
    }
    let address = SockAddr::unix(OsString::from_vec(name))?;
    Socket::new(Domain::UNIX, Type::DGRAM, None)?.send_to(state.as_bytes(), &address).map(drop)
}
