//! The calls in which FreeBSD differs from macOS.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::{io, mem};

use nix::errno::Errno;
use nix::libc::{self, CPU_LEVEL_WHICH, CPU_WHICH_TID, off_t};
use nix::sys::sendfile::{SfFlags, sendfile};
use socket2::Socket;

/// The control message with a datagram's local IPv4 address, which here is the bare address.
pub mod ipv4_info {
    use nix::libc::{self, in_addr};

    /// The option, and the type of a received message. `IP_SENDSRCADDR` is the same number.
    pub const KIND: libc::c_int = libc::IP_RECVDSTADDR;

    pub fn from(source: in_addr) -> in_addr {
        source
    }

    pub fn local_address(destination: in_addr) -> in_addr {
        destination
    }
}

/// Pins the calling thread to the `nth` of the CPUs that it may use. Past the last of them, the
/// count starts again from the first.
pub fn pin_thread(nth: usize) -> io::Result<()> {
    let (this_thread, size) = (-1, size_of::<libc::cpuset_t>());
    // SAFETY: zeroes are an empty set, both calls get a set with its true size, and every CPU's
    // number is less than the set's count of bits.
    unsafe {
        let mut set: libc::cpuset_t = mem::zeroed();
        let got =
            libc::cpuset_getaffinity(CPU_LEVEL_WHICH, CPU_WHICH_TID, this_thread, size, &mut set);
        Errno::result(got)?;
        let cpus: Vec<_> = (0..8 * size).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect();
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(cpus[nth % cpus.len()], &mut set);
        let set = libc::cpuset_setaffinity(CPU_LEVEL_WHICH, CPU_WHICH_TID, this_thread, size, &set);
        Errno::result(set)?;
    }
    Ok(())
}

/// Lets other sockets bind the same port, and has the kernel spread the connections over them.
pub fn share_port(socket: &Socket) -> io::Result<()> {
    socket.set_reuse_port_lb(true)
}

/// Whether `listen` has been called on the socket.
pub fn is_listener(socket: &Socket) -> io::Result<bool> {
    socket.is_listener()
}

/// How much of what was written to the socket the peer has yet to acknowledge.
pub fn unsent_bytes(socket: BorrowedFd<'_>) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: this request writes one `int` through the pointer.
    Errno::result(unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONWRITE, &raw mut bytes) })?;
    Ok(bytes as usize)
}

/// The outcome of `sendfile`, and how many bytes it sent.
pub fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    offset: off_t,
    len: usize,
) -> (nix::Result<()>, off_t) {
    sendfile(file, socket, offset, Some(len), None, None, SfFlags::empty(), 0)
}
