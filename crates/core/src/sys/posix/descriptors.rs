//! Passes descriptors to another process over a Unix socket.

use std::io::{self, IoSlice};
use std::mem;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use socket2::SockRef;

use super::as_macos;
use crate::sys::os::RECEIVE_CLOSE_ON_EXEC;

/// The most descriptors that one message carries. Linux's own limit is 253, and macOS and
/// FreeBSD must fit a pointer for each, and a header, into 2 KiB.
pub const DESCRIPTORS_PER_MESSAGE: usize = 250;

/// Sends one byte, with up to [`DESCRIPTORS_PER_MESSAGE`] descriptors, on a blocking socket. If the
/// socket's write timeout passes before it has room, the error is `WouldBlock`.
pub fn send_descriptors(socket: BorrowedFd<'_>, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let raw: Vec<RawFd> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (rights, byte) = ([ControlMessage::ScmRights(&raw)], [IoSlice::new(&[0])]);
    // nix has no name for this flag on macOS.
    let flags = MsgFlags::from_bits_retain(libc::MSG_NOSIGNAL);
    let began = Instant::now();
    loop {
        let sent = as_macos::check_room_for_descriptors(socket)
            .and_then(|()| sendmsg::<()>(socket.as_raw_fd(), &byte, &rights, flags, None));
        if sent != Err(Errno::EMSGSIZE) {
            return Ok(sent.map(drop)?);
        }
        // macOS does not block when the buffer has less room than the descriptors take.
        let timeout = SockRef::from(&socket).write_timeout()?.unwrap_or(Duration::MAX);
        let left = timeout.checked_sub(began.elapsed()).ok_or(Errno::EAGAIN)?;
        wait_for_room(socket, left)?;
    }
}

/// Returns whether a send on `socket` would now be taken, or fail, without waiting.
pub(super) fn wait_for_room(socket: BorrowedFd<'_>, timeout: Duration) -> nix::Result<bool> {
    let timeout = PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX);
    Ok(poll(&mut [PollFd::new(socket, PollFlags::POLLOUT)], timeout)? > 0)
}

/// Receives what one call of [`send_descriptors`] has sent. It blocks if `socket` does.
///
/// nix's `recvmsg` is not used, because it leaks the descriptors of a message that was cut short.
pub fn receive_descriptors(socket: BorrowedFd<'_>) -> io::Result<Vec<OwnedFd>> {
    // A `u64` has the alignment that a control message needs, and holds two descriptors.
    let mut control = [0u64; DESCRIPTORS_PER_MESSAGE / 2 + 4];
    let mut byte = 0u8;
    let mut slice = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    // SAFETY: all zeroes is a valid `msghdr`.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    (header.msg_iov, header.msg_iovlen) = (&raw mut slice, 1);
    (header.msg_control, header.msg_controllen) =
        (control.as_mut_ptr().cast(), size_of_val(&control) as _);
    let flags = RECEIVE_CLOSE_ON_EXEC.unwrap_or(0);
    // SAFETY: the header points to live buffers of the lengths that it states.
    let received = unsafe { libc::recvmsg(socket.as_raw_fd(), &raw mut header, flags) };
    match Errno::result(received) {
        Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
        // This is how macOS and FreeBSD say that the process has no room for the descriptors.
        Err(Errno::EMSGSIZE) => return Err(Errno::EMFILE.into()),
        received => received?,
    };

    let mut descriptors = Vec::new();
    // SAFETY: the kernel has filled in the control messages. Those of type `SCM_RIGHTS` hold
    // descriptors that it has just opened, and that nothing else in this process owns.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(&raw const header);
        while let Some(message) = next.as_ref() {
            if (message.cmsg_level, message.cmsg_type) == (libc::SOL_SOCKET, libc::SCM_RIGHTS) {
                #[allow(clippy::unnecessary_cast, reason = "its type differs between systems")]
                let bytes = message.cmsg_len as usize - libc::CMSG_LEN(0) as usize;
                let data = libc::CMSG_DATA(next).cast::<RawFd>();
                let each =
                    (0..bytes / size_of::<RawFd>()).map(|index| data.add(index).read_unaligned());
                descriptors.extend(each.map(|fd| OwnedFd::from_raw_fd(fd)));
            }
            next = libc::CMSG_NXTHDR(&raw const header, next);
        }
    }
    if header.msg_flags & libc::MSG_CTRUNC != 0 {
        // The kernel drops the descriptors for which this process has no room.
        return Err(Errno::EMFILE.into());
    }
    if RECEIVE_CLOSE_ON_EXEC.is_none() {
        for descriptor in &descriptors {
            fcntl(descriptor, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
    }
    Ok(descriptors)
}

/// Grows this process's table of descriptors to `count` now. Later, each doubling of it would wait
/// for every other thread, for milliseconds. `any` is any open descriptor.
pub fn reserve_descriptors(any: BorrowedFd<'_>, count: usize) {
    // This fails past the process's limit, which the calls that need the descriptors will report.
    if let Ok(copy) = fcntl(any, FcntlArg::F_DUPFD_CLOEXEC(count.try_into().unwrap_or(RawFd::MAX)))
    {
        // SAFETY: the call has just opened it.
        drop(unsafe { OwnedFd::from_raw_fd(copy) });
    }
}
