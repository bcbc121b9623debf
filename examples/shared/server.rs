//! Turns the shared flags into a running server.

use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::tls::ServerTls;
use handbell::{Acceptor, Address, Endpoint, LoopHandle, Restart, ServerBuilder, Signal, WhenFull};
use listenfd::ListenFd;
use nix::sys::resource::{Resource, getrlimit};

use crate::restart::Launcher;
use crate::{ServerFlags, TlsFlags};

const SHUTDOWN_DEADLINE: Duration = Duration::from_secs(10);

/// A server whose loops exist, and which has yet to listen.
#[derive(Debug)]
#[must_use]
pub struct Server {
    flags: ServerFlags,
    acceptors: Vec<Acceptor>,
    event_loop: EventLoop,
    pool: EventLoopThreadPool,
    builder: ServerBuilder,
    limits: Limits,
    refusal: Payload,
    /// How many clients the process has descriptors for, if the example has said what each takes.
    capacity: usize,
    tls: Option<ServerTls>,
    restart: Option<Restart>,
    /// How many of the first listeners come from [`web`](Self::web).
    web_listeners: usize,
}

impl Server {
    /// Starts the loops. Without `--listen`, the server uses the sockets that systemd has passed
    /// it, or else `default_address`.
    pub fn new(flags: ServerFlags, default_address: &str) -> io::Result<Self> {
        let named = flags.listen.iter().map(Acceptor::new).collect();
        let mut acceptors = if flags.listen.is_empty() { inherited()? } else { named };
        if acceptors.is_empty() {
            acceptors.push(Acceptor::new(default_address));
        }
        let spin = Duration::from_micros(flags.busy_poll.unwrap_or(0).into());
        let mut event_loop = EventLoop::builder().backend(flags.backend).busy_poll(spin).build()?;
        let cores = thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let pool = EventLoopThreadPool::start(
            event_loop.context(),
            flags.threads.map_or(cores, usize::from),
        )?;
        let builder = TcpServer::builder().pool(&pool);
        Ok(Self {
            restart: flags.restart_socket.as_ref().map(Restart::new),
            flags,
            acceptors,
            event_loop,
            pool,
            builder,
            limits: Limits::new(),
            refusal: Payload::default(),
            capacity: usize::MAX,
            tls: None,
            web_listeners: 0,
        })
    }

    /// The loops that connections run on.
    #[must_use]
    pub fn loops(&self) -> &[LoopHandle] {
        self.pool.loops()
    }

    /// Those, and the one that accepts.
    #[must_use]
    pub fn all_loops(&self) -> Vec<LoopHandle> {
        let mut loops = [&[self.event_loop.handle()], self.loops()].concat();
        loops.dedup();
        loops
    }

    /// Serves TLS, if the flags ask for it.
    pub fn tls(mut self, flags: TlsFlags, alpn: &[&str]) -> io::Result<Self> {
        let (chains, keys) = (flags.tls_cert.len(), flags.tls_key.len());
        if chains != keys {
            return Err(io::Error::other(format!(
                "--tls-cert and --tls-key go in pairs, but got {chains} --tls-cert and {keys} --tls-key"
            )));
        }
        if chains == 0 {
            return Ok(self);
        }
        let tls = ServerTls::from_pem_pairs(flags.tls_cert.iter().zip(&flags.tls_key))?.alpn(alpn);
        self.tls = Some(tls.clone());
        self.event_loop.context().on_signal(Signal::HangUp, move |_| {
            tls.reload()
                .unwrap_or_else(|error| log::error!("keeping the old certificates: {error}"));
        })?;
        Ok(self)
    }

    /// Sets the limits of each connection. `--idle-timeout` is added to them.
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Lowers the budget for all the connections' buffers. In a small container it is lower already.
    pub fn buffer_budget(self, bytes: usize) -> Self {
        let bytes = bytes.min(ServerBuilder::default_buffer_budget());
        Self { builder: self.builder.buffer_budget(bytes), ..self }
    }

    /// Runs `callback` on each loop, before it has a connection.
    pub fn on_each_loop(self, callback: impl Fn(&mut Context) + Send + Sync + 'static) -> Self {
        Self { builder: self.builder.on_each_loop(callback), ..self }
    }

    /// Sets what a client is told when a limit on connections turns it away. HTTP clients get 503.
    pub fn refusal(self, message: &'static str) -> Self {
        Self { refusal: message.into(), ..self }
    }

    /// Leaves clients in the backlog while the process could not give each this many descriptors.
    pub fn descriptors_per_client(self, each: usize) -> io::Result<Self> {
        let limit = usize::try_from(getrlimit(Resource::RLIMIT_NOFILE)?.0).unwrap_or(usize::MAX);
        // A loop takes up to four, and two for its relays. The rest is for signals and look-ups.
        let own = 6 * self.all_loops().len() + self.acceptors.len() + 16;
        let capacity = (limit.saturating_sub(own) / each).max(1);
        if self.flags.max_conns.is_some_and(|most| most.get() > capacity) {
            log::warn!("{limit} descriptors are enough for {capacity} clients, so more will wait");
        }
        Ok(Self { capacity, ..self })
    }

    /// Changes how a restart goes, if `--restart-socket` was given.
    pub fn restart(self, change: impl FnOnce(Restart) -> Restart) -> Self {
        Self { restart: self.restart.map(change), ..self }
    }

    /// Also serves a web page on `endpoint`, with the same limits. Call [`tls`](Self::tls) first.
    pub fn web<H: Handler + 'static>(
        self,
        endpoint: Endpoint,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        let acceptor = configure(Acceptor::new(endpoint), &self.flags, self.tls.as_ref());
        let builder = self.builder.listen(acceptor, move |_| factory());
        Self { builder, web_listeners: self.web_listeners + 1, ..self }
    }

    /// Listens, says so, and serves until SIGINT, SIGTERM or a restart.
    pub fn run<H: Handler + 'static>(
        mut self,
        factory: impl Fn() -> H + Send + Sync + 'static,
    ) -> io::Result<()> {
        let most = self.flags.max_conns.map_or(usize::MAX, NonZeroUsize::get);
        let when_full =
            if most <= self.capacity { WhenFull::Refuse(self.refusal) } else { WhenFull::Wait };
        let mut builder = self
            .builder
            .limits(self.limits.idle_timeout(self.flags.idle_timeout))
            .max_connections(most.min(self.capacity), when_full)
            .peer_limits(self.flags.peer_limits())
            .shutdown_on_signals(SHUTDOWN_DEADLINE)
            .on_stopped(|cx| cx.quit());

        let factory = Arc::new(factory);
        for acceptor in self.acceptors {
            let acceptor = configure(acceptor, &self.flags, self.tls.as_ref());
            let factory = factory.clone();
            builder = builder.listen(acceptor, move |_| factory());
        }
        let launcher = Launcher::new(self.event_loop.context(), self.restart.is_some())?;
        if let Some(restart) = self.restart {
            builder = builder.restart(restart.shutdown_deadline(SHUTDOWN_DEADLINE));
        }
        let addresses = builder.start(self.event_loop.context())?.local_addrs().to_vec();
        let (pages, addresses) = addresses.split_at(self.web_listeners);
        if self.flags.listen.is_empty() {
            launcher.borrow_mut().pass_listeners(addresses);
        }
        launcher.borrow().announce_ready();
        for address in addresses {
            writeln!(io::stdout(), "listening on {address}")?;
        }
        for address in pages {
            writeln!(io::stdout(), "web page at {}", url(address, self.tls.is_some()))?;
        }
        self.event_loop.run()?;
        launcher.borrow_mut().wait_for_successor();
        Ok(())
    }
}

/// Adds the layers that the flags ask for.
fn configure(acceptor: Acceptor, flags: &ServerFlags, tls: Option<&ServerTls>) -> Acceptor {
    let acceptor = flags.proxy_protocol().into_iter().fold(acceptor, Acceptor::proxy_protocol);
    tls.into_iter().fold(acceptor, Acceptor::tls)
}

/// Where a browser on this host finds a listener. A Unix socket has no URL, and prints as it is.
fn url(address: &Address, is_tls: bool) -> String {
    let Some(mut address) = address.as_inet() else { return address.to_string() };
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    format!("{}://{address}/", if is_tls { "https" } else { "http" })
}

/// The sockets of systemd's socket activation. This changes the environment, so it must run before
/// any thread starts.
fn inherited() -> io::Result<Vec<Acceptor>> {
    let mut passed = ListenFd::from_env();
    let take = |index| match passed.take_tcp_listener(index) {
        Ok(tcp) => tcp.map(|tcp| Ok(Acceptor::from_fd(tcp))),
        Err(_) => {
            passed.take_unix_listener(index).transpose().map(|unix| unix.map(Acceptor::from_fd))
        }
    };
    let acceptors: io::Result<_> = (0..).map_while(take).collect();
    acceptors.map_err(|error| io::Error::other(format!("cannot listen on LISTEN_FDS: {error}")))
}
