//! Signals as loop callbacks.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use signal_hook::{SigId, consts, low_level};

use crate::error::explain;
use crate::{Channel, ChannelId, Context};

/// A signal that a loop can receive.
///
/// ```
/// use handbell::{EventLoop, Signal};
///
/// let mut event_loop = EventLoop::new()?;
/// event_loop.context().on_signal(Signal::HangUp, |_| println!("reloading"))?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`
    HangUp,
    /// `SIGINT`
    Interrupt,
    /// `SIGQUIT`
    Quit,
    /// `SIGTERM`
    Terminate,
    /// `SIGUSR1`
    User1,
    /// `SIGUSR2`
    User2,
    /// `SIGCHLD`
    Child,
    /// `SIGWINCH`
    WindowChange,
}

impl Signal {
    /// The signal's number on this system.
    #[must_use]
    pub fn number(self) -> i32 {
        match self {
            Self::HangUp => consts::SIGHUP,
            Self::Interrupt => consts::SIGINT,
            Self::Quit => consts::SIGQUIT,
            Self::Terminate => consts::SIGTERM,
            Self::User1 => consts::SIGUSR1,
            Self::User2 => consts::SIGUSR2,
            Self::Child => consts::SIGCHLD,
            Self::WindowChange => consts::SIGWINCH,
        }
    }
}

/// A socket to which the signal handler writes a byte. A signalfd would work only if every thread
/// of the process blocked the signal.
struct Subscription {
    socket: UnixStream,
    id: SigId,
}

impl Subscription {
    fn new(signal: Signal) -> io::Result<Self> {
        let (socket, writer) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, id: low_level::pipe::register(signal.number(), writer)? })
    }
}

impl AsFd for Subscription {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        low_level::unregister(self.id);
    }
}

impl Context {
    /// Runs `callback` on this loop whenever the process gets `signal`, until the channel is
    /// removed.
    ///
    /// This installs a handler for the whole process. The signal's default action does not come
    /// back afterwards.
    pub fn on_signal(
        &mut self,
        signal: Signal,
        mut callback: impl FnMut(&mut Self) + 'static,
    ) -> io::Result<ChannelId> {
        let subscription = Subscription::new(signal)
            .map_err(|error| explain(format_args!("cannot catch the signal {signal:?}"), error))?;
        Channel::new(subscription).register(self, move |subscription, _, cx| {
            if matches!((&subscription.socket).read(&mut [0]), Ok(1)) {
                callback(cx);
            }
        })
    }
}
