//! `Pipe`: moves bytes from one socket to another with `splice`, which does not copy them.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, SpliceFFlags, fcntl, splice};
use nix::libc;

use super::sigpipe::{SigpipeGuard, without_sigpipe};
use crate::sys::Spliced;

/// The size that a pipe asks for. It takes no memory for bytes that it does not hold, but all of it
/// counts against the user's `fs.pipe-user-pages-soft`, which is 64 MiB by default.
const WANTED_SIZE: libc::c_int = 512 << 10;
/// Through a smaller pipe, splicing would take more calls than copying does.
const SMALLEST_SIZE: libc::c_int = 64 << 10;

/// Invariant: no transfer begins while bytes of an earlier one are in the pipe.
#[derive(Debug)]
pub struct Pipe {
    reader: PipeReader,
    writer: PipeWriter,
    is_empty: bool,
}

impl Pipe {
    /// Makes a pipe, which takes two descriptors.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = nix::unistd::pipe2(OFlag::O_CLOEXEC | OFlag::O_NONBLOCK)?;
        // Past a limit, the kernel refuses to enlarge a pipe. It may also have made a tiny one.
        let size = fcntl(&writer, FcntlArg::F_SETPIPE_SZ(WANTED_SIZE))
            .or_else(|_| fcntl(&writer, FcntlArg::F_GETPIPE_SZ))?;
        if size < SMALLEST_SIZE {
            return Err(io::Error::other("this user's pipes are past fs.pipe-user-pages-soft"));
        }
        Ok(Self { reader: reader.into(), writer: writer.into(), is_empty: true })
    }

    /// Begins a run of transfers. `splice` has no `MSG_NOSIGNAL`, so this thread blocks `SIGPIPE`
    /// until the result is dropped. Run no callback meanwhile.
    pub fn splicer(&mut self) -> Splicer<'_> {
        Splicer { pipe: self, _guard: SigpipeGuard::block() }
    }
}

/// A run of transfers through one [`Pipe`], none of which raises `SIGPIPE`.
#[derive(Debug)]
pub struct Splicer<'a> {
    pipe: &'a mut Pipe,
    _guard: SigpipeGuard,
}

impl Splicer<'_> {
    /// Receives up to `most` bytes from one non-blocking socket, and sends them on another.
    ///
    /// `None` means that nothing could be received this way, and that an ordinary receive must say
    /// why: `splice` also stops at urgent data, and cannot tell that from the end of the input.
    ///
    /// # Errors
    /// If `from` has failed. Here and in [`Spliced::sent`], [`io::ErrorKind::Unsupported`] means
    /// that the sockets are sound, and that the system refuses to splice.
    pub fn transfer(
        &mut self,
        from: BorrowedFd<'_>,
        to: BorrowedFd<'_>,
        most: usize,
    ) -> io::Result<Option<Spliced>> {
        let pipe = &mut *self.pipe;
        if !pipe.is_empty {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let received = interpret(splice_once(from, pipe.writer.as_fd(), most))?;
        if received == 0 {
            return Ok(None);
        }
        let send = || splice_once(pipe.reader.as_fd(), to, received);
        let sent = interpret(without_sigpipe(received, send));
        let mut rest = vec![0; received - sent.as_ref().unwrap_or(&0)];
        let rest = pipe.reader.read_exact(&mut rest).map(|()| rest);
        pipe.is_empty = rest.is_ok();
        Ok(Some(Spliced { received, sent, rest }))
    }
}

fn splice_once(from: BorrowedFd<'_>, to: BorrowedFd<'_>, most: usize) -> nix::Result<usize> {
    splice(from, None, to, None, most, SpliceFFlags::SPLICE_F_NONBLOCK)
}

/// Gives zero for a call that would have had to wait, and tells a refusal from a socket's failure.
fn interpret(outcome: nix::Result<usize>) -> io::Result<usize> {
    match outcome {
        Err(Errno::EAGAIN | Errno::EINTR | Errno::ENOBUFS | Errno::ENOMEM) => Ok(0),
        Err(Errno::EINVAL | Errno::ENOSYS | Errno::EOPNOTSUPP | Errno::EPERM | Errno::EACCES) => {
            Err(io::ErrorKind::Unsupported.into())
        }
        outcome => Ok(outcome?),
    }
}
