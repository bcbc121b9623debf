//! `TcpServer`: a running server, as any thread sees it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use handbell_core::LoopHandle;

use super::doors::Doors;
use crate::Address;
use crate::conn::{self, Group};

pub(super) struct Shared {
    pub addresses: Vec<Address>,
    pub loops: Vec<LoopHandle>,
    pub doors: Arc<Doors>,
    pub group: Weak<Group>,
}

/// A running server. Cheap to clone and send to any thread, and dropping it does nothing: the
/// server runs until [`shutdown`](Self::shutdown), or until the loop that started it ends.
///
/// ```
/// use std::time::Duration;
/// use handbell::prelude::*;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
/// # }
///
/// let mut event_loop = EventLoop::new()?;
/// let server = TcpServer::builder()
///     .listen("127.0.0.1:0", |_| Echo)
///     .on_stopped(|cx| cx.quit())
///     .start(event_loop.context())?;
/// println!("listening on {}", server.local_addr());
/// server.shutdown(Duration::from_secs(10));
/// event_loop.run()?;
/// # Ok::<(), io::Error>(())
/// ```
#[derive(Clone)]
pub struct TcpServer(pub(super) Arc<Shared>);

impl TcpServer {
    /// The first address that it listens on, with the port that the kernel chose for port 0.
    #[must_use]
    pub fn local_addr(&self) -> &Address {
        &self.0.addresses[0]
    }

    /// All the addresses, in the order in which they were given.
    #[must_use]
    pub fn local_addrs(&self) -> &[Address] {
        &self.0.addresses
    }

    /// The loops that its connections run on.
    #[must_use]
    pub fn loops(&self) -> &[LoopHandle] {
        &self.0.loops
    }

    /// Stops accepting, and calls every handler's [`on_shutdown`](crate::Handler::on_shutdown).
    /// Connections that are still there after `deadline` are reset. When the last has gone, the
    /// server has [stopped](crate::ServerBuilder::on_stopped).
    ///
    /// This returns at once. Calling it again can only bring the deadline nearer.
    pub fn shutdown(&self, deadline: Duration) {
        self.0.doors.shut();
        let Some(group) = self.0.group.upgrade() else { return };
        for target in &self.0.loops {
            let group = group.clone();
            let _ = target.queue_in_loop(move |cx| conn::shut_down(cx, &group, deadline));
        }
    }
}

impl fmt::Debug for TcpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TcpServer")
            .field("addresses", &self.0.addresses)
            .field("loops", &self.0.loops)
            .finish_non_exhaustive()
    }
}
