//! `TcpServer`: a running server, as any thread sees it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use handbell_core::LoopHandle;

use super::listeners::Listeners;
use super::shutdown;
use crate::buffer::Ledger;
use crate::reactor::Group;
use crate::{Address, ClientBuilder};

/// What the clones of a `TcpServer` share.
pub(crate) struct RunningServer {
    pub addresses: Vec<Address>,
    pub loops: Vec<LoopHandle>,
    pub listeners: Arc<Listeners>,
    pub group: Weak<Group>,
    pub ledger: Ledger,
    pub budget: usize,
    /// The loop that started the server.
    pub home: LoopHandle,
    pub inspector: std::sync::OnceLock<TcpServer>,
    /// This server is another server's inspector.
    #[cfg_attr(not(feature = "restart"), expect(dead_code))]
    pub is_inspector: bool,
    /// What answers this server's successors, if it has a `Restart`.
    #[cfg(feature = "restart")]
    pub predecessor: std::sync::OnceLock<Weak<dyn std::any::Any + Send + Sync>>,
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
pub struct TcpServer(pub(crate) Arc<RunningServer>);

impl TcpServer {
    /// The first address that the server listens on, with the port that the kernel chose for port 0.
    #[must_use]
    pub fn local_addr(&self) -> &Address {
        &self.0.addresses[0]
    }

    /// All the addresses, in the order in which they were given.
    #[must_use]
    pub fn local_addrs(&self) -> &[Address] {
        &self.0.addresses
    }

    /// The loops that the server's connections run on.
    #[must_use]
    pub fn loops(&self) -> &[LoopHandle] {
        &self.0.loops
    }

    /// Every loop that works for the server: the one that started it, its own, and any that its connections
    /// have moved to.
    #[must_use]
    pub fn all_loops(&self) -> Vec<LoopHandle> {
        let mut loops =
            self.0.group.upgrade().map_or_else(|| self.0.loops.clone(), |it| it.all_loops());
        loops.push(self.0.home.clone());
        loops.sort_by_key(LoopHandle::number);
        loops.dedup();
        loops
    }

    /// The server of its [inspector](crate::ServerBuilder::inspect), if it has one.
    #[must_use]
    pub fn inspector(&self) -> Option<&Self> {
        self.0.inspector.get()
    }

    /// Whether a shutdown has begun. This is false after a restart, since the new process serves the
    /// same addresses.
    #[must_use]
    pub fn is_shutting_down(&self) -> bool {
        self.0.listeners.are_closing() && !self.0.listeners.are_replaced()
    }

    /// The server's [buffer budget](crate::ServerBuilder::buffer_budget), in bytes.
    #[must_use]
    pub fn buffer_budget(&self) -> usize {
        self.0.budget
    }

    /// The bytes of memory that count against its
    /// [buffer budget](crate::ServerBuilder::buffer_budget) now.
    #[must_use]
    pub fn buffered_bytes(&self) -> usize {
        self.0.ledger.total()
    }

    /// Accepts the connections that are waiting, and then stops listening. Each handler gets the
    /// input that has already arrived, and then [`on_shutdown`](crate::Handler::on_shutdown).
    /// Connections that are still there after `deadline` are reset.
    ///
    /// The server has [stopped](crate::ServerBuilder::on_stopped) when the last connection has
    /// gone, and the jobs that its loops gave to workers are done or `deadline` has passed.
    ///
    /// This returns at once. Calling it again can only bring the deadline nearer.
    pub fn shutdown(&self, deadline: Duration) {
        // This is taken first, since the listeners may be all that keeps the group alive.
        let group = self.0.group.upgrade();
        self.0.listeners.close();
        group.inspect(|group| shutdown::shut_down(group, deadline));
    }
}

impl ClientBuilder {
    /// Makes the client part of `server`. Its connection counts in the server's buffer budget, gets
    /// `on_shutdown`, and is waited for. Once the shutdown has begun, it does not dial again.
    pub fn part_of(mut self, server: &TcpServer) -> Self {
        self.server = Some(server.0.group.clone());
        self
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
