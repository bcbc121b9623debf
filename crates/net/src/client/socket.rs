//! The socket of one attempt to connect, and the claim of dials on the next free descriptor.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use handbell_core::Context;
use handbell_core::driver::{self, KeepAlive};
use socket2::Socket;

use crate::Address;
use crate::relay::release_pipe;

static CLAIMS: AtomicUsize = AtomicUsize::new(0);

/// A dial that waits for a descriptor. While there is one, no server of the process accepts, since
/// new clients would take the descriptors that those it has already are waiting for.
pub(crate) struct DescriptorClaim(());

impl DescriptorClaim {
    pub(super) fn new() -> Self {
        CLAIMS.fetch_add(1, Relaxed);
        Self(())
    }

    pub fn exists() -> bool {
        CLAIMS.load(Relaxed) > 0
    }
}

impl Drop for DescriptorClaim {
    fn drop(&mut self) {
        CLAIMS.fetch_sub(1, Relaxed);
    }
}

/// Makes a socket that has begun to connect to `address`.
pub(super) fn connect(cx: &mut Context, address: &Address) -> io::Result<Socket> {
    let target = address.to_kernel()?;
    let open = || driver::stream_socket(target.domain());
    let socket = match open() {
        Err(error) if driver::is_out_of_descriptors(&error) => {
            release_pipe(cx);
            driver::SpareDescriptors::reclaim(cx);
            open()?
        }
        opened => opened?,
    };
    if !target.is_unix() {
        socket.set_tcp_nodelay(true)?;
        KeepAlive::DEFAULT.apply(&socket)?;
    }
    match socket.connect(&target) {
        Err(error) if !driver::is_in_progress(&error) => Err(error),
        _ => Ok(socket),
    }
}

/// The outcome of an attempt that has ended.
pub(super) fn check_connected(socket: &Socket) -> io::Result<()> {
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
