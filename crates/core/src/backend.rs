//! The run-time choice of how a loop waits and moves bytes.

use std::{error::Error, fmt, io, str::FromStr};

use crate::sys::BACKENDS;

/// How a loop waits for descriptors and moves their bytes.
///
/// Every system has all of these names. Building a loop on a back end that the system lacks fails
/// with [`Unsupported`](io::ErrorKind::Unsupported).
///
/// ```
/// use handbell::{Backend, EventLoop};
///
/// let mut event_loop = EventLoop::builder().backend("poll".parse()?).build()?;
/// assert_eq!(event_loop.context().backend(), Backend::Poll);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// On Linux, `Uring` where the kernel allows it, else `Epoll`. On macOS and FreeBSD, `Kqueue`.
    #[default]
    Auto,
    /// epoll for readiness, and one io_uring call for each batch of receives or sends.
    /// Needs Linux 6.1.
    Uring,
    /// epoll, and one system call for each receive or send. Needs Linux.
    Epoll,
    /// poll(2). A wait costs time in proportion to the descriptors that are watched.
    Poll,
    /// select(2). Refuses descriptors numbered 1024 and above.
    Select,
    /// kqueue, and one system call for each receive or send. Needs macOS or FreeBSD.
    Kqueue,
}

const NAMES: [(Backend, &str); 6] = [
    (Backend::Auto, "auto"),
    (Backend::Uring, "uring"),
    (Backend::Epoll, "epoll"),
    (Backend::Poll, "poll"),
    (Backend::Select, "select"),
    (Backend::Kqueue, "kqueue"),
];

impl Backend {
    /// Fails if this system does not have the back end.
    pub(crate) fn check_available(self) -> io::Result<()> {
        if self == Self::Auto || BACKENDS.contains(&self) {
            return Ok(());
        }
        let names: Vec<_> = BACKENDS.iter().map(Self::to_string).collect();
        let message =
            format!("this system has no {self} back end: choose from auto, {}", names.join(", "));
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(NAMES[*self as usize].1)
    }
}

impl FromStr for Backend {
    type Err = UnknownBackend;

    fn from_str(text: &str) -> Result<Self, UnknownBackend> {
        let found = NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found.map(|&(backend, _)| backend).ok_or_else(|| UnknownBackend(text.to_owned()))
    }
}

/// The text names no [`Backend`].
///
/// ```
/// let error = "iocp".parse::<handbell::Backend>().unwrap_err();
/// assert!(error.to_string().contains("epoll"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownBackend(String);

impl fmt::Display for UnknownBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = NAMES.map(|(_, name)| name).join(", ");
        write!(f, "unknown back end {:?}: choose from {names}", self.0)
    }
}

impl Error for UnknownBackend {}
