//! Socket options that need more care than one call of `socket2`.

use std::io;
use std::time::Duration;

use nix::libc;
use nix::unistd::geteuid;
use socket2::Socket;

use crate::sys::os::peer_user;

/// Bounds the wait of each blocking receive and send. The timeout must not be zero.
pub fn set_timeouts(socket: &Socket, timeout: Option<Duration>) -> io::Result<()> {
    match socket.set_read_timeout(timeout).and_then(|()| socket.set_write_timeout(timeout)) {
        // macOS refuses every option once both directions have ended. No call can wait then, and
        // the peer's last bytes must still be read.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) && socket.peer_addr().is_err() => {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Fails unless the other end of a Unix socket belongs to this process's user.
pub fn check_same_user(socket: &Socket) -> io::Result<()> {
    let (theirs, ours) = (peer_user(socket)?, geteuid());
    if theirs != ours {
        let message = format!("the other process runs as user {theirs}, and this one as {ours}");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    Ok(())
}
