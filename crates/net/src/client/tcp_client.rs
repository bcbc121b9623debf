//! `TcpClient`: an outgoing connection with an owner, which can come back after it is lost.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use handbell_core::driver::{self, DropGuard};
use handbell_core::{Context, TimerId};

use super::dial;
use crate::reactor::Callbacks;
use crate::reactor::{Group, Owner};
use crate::{ConnId, Connector, ContextExt, Handler, TcpConnection};

/// Keeps a connection to one server, on the loop that started it.
///
/// Dropping it closes the connection and stops redialling. From then on, the handler gets only
/// `on_close`. For a connection that is dialled once and needs no owner, use
/// [`ContextExt::connect`].
///
/// ```
/// use std::time::Duration;
/// use handbell::prelude::*;
/// use handbell::TcpClient;
///
/// struct Listener;
///
/// impl Handler for Listener {
///     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         println!("{:?}", input.take_all());
///         Ok(())
///     }
/// }
///
/// fn follow(cx: &mut Context, server: &str) -> TcpClient {
///     TcpClient::builder(server)
///         .reconnect(Duration::from_millis(100), Duration::from_secs(30))
///         .start(cx, || Listener)
/// }
/// ```
#[must_use = "dropping it closes the connection"]
pub struct TcpClient {
    state: Rc<ClientState>,
    /// Dropping this has the loop close the connection, which a `Drop` cannot reach by itself.
    _closer: DropGuard,
}

/// The settings of a [`TcpClient`], whose example shows them in use.
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `start`"]
pub struct ClientBuilder {
    connector: Connector,
    backoff: Option<Backoff>,
    /// The connections of the server that it is part of.
    pub(crate) server: Option<Weak<Group>>,
}

#[derive(Clone, Copy, Debug)]
struct Backoff {
    first: Duration,
    longest: Duration,
}

#[derive(Clone, Copy)]
enum Stage {
    Idle,
    Dialled(ConnId),
    BackingOff(TimerId),
}

/// What a client shares with its connection and its timer.
struct ClientState {
    settings: ClientBuilder,
    factory: RefCell<Box<dyn FnMut() -> Box<dyn Callbacks>>>,
    stage: Cell<Stage>,
    opened: Cell<Option<Instant>>,
    delay: Cell<Option<Duration>>,
    gone: Cell<bool>,
}

impl ClientBuilder {
    /// Dials again whenever the connection fails or ends, for whatever reason.
    ///
    /// The delay starts at `first`, of at least 1 ms, and doubles up to `longest`. Each wait is a
    /// random time between half the delay and all of it. The delay goes back to `first` only after
    /// a connection has lasted for `longest`, so a server that accepts and closes at once is not
    /// dialled in a tight loop.
    pub fn reconnect(self, first: Duration, longest: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        Self { backoff: Some(Backoff { first, longest: longest.max(first) }), ..self }
    }

    /// Dials. `factory` makes a new handler for each attempt. If it panics, that attempt fails.
    pub fn start<H: Handler + 'static>(
        self,
        cx: &mut Context,
        mut factory: impl FnMut() -> H + 'static,
    ) -> TcpClient {
        let state = Rc::new(ClientState {
            settings: self,
            factory: RefCell::new(Box::new(move || Box::new(factory()))),
            stage: Cell::new(Stage::Idle),
            opened: Cell::new(None),
            delay: Cell::new(None),
            gone: Cell::new(false),
        });
        state.dial(cx);
        let stopped = state.clone();
        TcpClient { state, _closer: DropGuard::new(cx, move |cx| stopped.stop(cx)) }
    }
}

impl TcpClient {
    /// Starts from the defaults: one attempt at `target`, which is an address or a [`Connector`].
    pub fn builder(target: impl Into<Connector>) -> ClientBuilder {
        ClientBuilder { connector: target.into(), backoff: None, server: None }
    }

    /// The present connection, or `None` between attempts. While it is still connecting, it is not
    /// [open](crate::Conn::is_open), and what it is sent is lost if the attempt fails.
    pub fn connection<'a>(&self, cx: &'a mut Context) -> Option<TcpConnection<'a>> {
        let Stage::Dialled(id) = self.state.stage.get() else { return None };
        cx.connection(id)
    }
}

impl ClientState {
    fn dial(self: &Rc<Self>, cx: &mut Context) {
        let group = self.settings.server.as_ref().map(Weak::upgrade);
        let is_running = |group: &Arc<Group>| group.shutdown_plan().is_none();
        if self.is_gone() || group.as_ref().is_some_and(|it| !it.as_ref().is_some_and(is_running)) {
            return;
        }
        let Some(handler) =
            driver::contain(cx, "a handler factory", |_| self.factory.borrow_mut()())
        else {
            return self.clone().closed(cx);
        };
        let (connector, owner) = (self.settings.connector.clone(), self.clone());
        let membership = group.flatten().map(|group| group.admit_dialled(&cx.handle()));
        self.stage.set(Stage::Dialled(dial::dial(cx, connector, handler, membership, Some(owner))));
    }

    fn stop(&self, cx: &mut Context) {
        self.gone.set(true);
        match self.stage.replace(Stage::Idle) {
            Stage::Idle => {}
            Stage::Dialled(id) => {
                if let Some(mut conn) = id.find(cx) {
                    conn.state_to_end().close_normally();
                }
            }
            Stage::BackingOff(timer) => cx.cancel(timer),
        }
    }
}

impl Owner for ClientState {
    fn is_gone(&self) -> bool {
        self.gone.get()
    }

    fn opened(&self, now: Instant) {
        self.opened.set(Some(now));
    }

    fn closed(self: Rc<Self>, cx: &mut Context) {
        self.stage.set(Stage::Idle);
        let Some(backoff) = self.settings.backoff.filter(|_| !self.is_gone()) else { return };
        let lasted = self.opened.take().is_some_and(|opened| cx.now() - opened >= backoff.longest);
        let doubled = self.delay.get().filter(|_| !lasted).map(|delay| delay.saturating_mul(2));
        let delay = doubled.unwrap_or(backoff.first).min(backoff.longest);
        self.delay.set(Some(delay));

        let wait = dial::jittered(delay);
        let state = self.clone();
        self.stage.set(Stage::BackingOff(cx.run_after(wait, move |cx| state.dial(cx))));
    }
}

impl Drop for TcpClient {
    fn drop(&mut self) {
        self.state.gone.set(true);
    }
}

impl fmt::Debug for TcpClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TcpClient").field(&self.state.settings).finish()
    }
}
