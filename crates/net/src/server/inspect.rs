//! A second server that watches the first, from a thread of its own.

use std::rc::Rc;
use std::time::Duration;
use std::{io, mem};

use super::listener::AcceptedBy;
use super::start::Starting;
use super::{ServerBuilder, TcpServer};
use crate::reactor::Reactor;

/// How long an inspector gets to answer its last requests, once the other server has stopped.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

/// What makes the server of an inspector. `handbell::inspect::Inspector` does, and so does a closure, for an
/// admin port of your own.
///
/// ```no_run
/// use handbell::prelude::*;
/// # struct Echo;
/// # impl Handler for Echo {
/// #     fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> { Ok(()) }
/// # }
///
/// struct Admin(TcpServer);
///
/// impl Handler for Admin {
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         input.take_all();
///         conn.send(format!("{} bytes are buffered\n", self.0.buffered_bytes()));
///         Ok(())
///     }
/// }
///
/// TcpServer::builder()
///     .listen("127.0.0.1:2007", |_| Echo)
///     .inspect(|server: TcpServer| {
///         Ok(TcpServer::builder().listen("127.0.0.1:2017", move |_| Admin(server.clone())))
///     })
///     .run()?;
/// # Ok::<(), io::Error>(())
/// ```
pub trait Inspect: 'static {
    /// Describes the server that is to watch `inspected`. An error keeps both from starting.
    fn server(self, inspected: TcpServer) -> io::Result<ServerBuilder>;
}

impl<F: FnOnce(TcpServer) -> io::Result<ServerBuilder> + 'static> Inspect for F {
    fn server(self, inspected: TcpServer) -> io::Result<ServerBuilder> {
        self(inspected)
    }
}

pub(crate) type MakeInspector = Box<dyn FnOnce(TcpServer) -> io::Result<ServerBuilder>>;

impl ServerBuilder {
    /// Runs an inspector beside this server, and has the server's loops keep the figures that it shows.
    ///
    /// The inspector has a thread of its own, so it answers while a loop is blocked. It is outside the
    /// server's limits and statistics, stops only when the server has, and is part of the same restart.
    pub fn inspect(mut self, inspector: impl Inspect) -> Self {
        self.inspector = Some(Box::new(|inspected| inspector.server(inspected)));
        self.on_each_loop(|cx| Reactor::of(cx).is_inspected = true)
    }
}

/// Has the inspector accept on its own thread, and stop after `main`. The `on_stopped` of `main` waits for both.
pub(super) fn join(main: &mut Starting, inspector: &mut Starting) {
    for listener in inspector.services.iter_mut().flat_map(|(_, bound)| &mut bound.listeners) {
        listener.accepted_by = AcceptedBy::Loop(0);
    }
    let server = main.server.0.inspector.get_or_init(|| inspector.server.clone()).clone();
    let callbacks = Rc::new(mem::take(&mut main.on_stopped));
    main.on_stopped.push(Box::new(move |_| server.shutdown(LAST_REQUESTS)));
    for (starting, callbacks) in [(main, callbacks.clone()), (inspector, callbacks)] {
        starting.on_stopped.push(Box::new(move |cx| {
            for callback in Rc::into_inner(callbacks).unwrap_or_default() {
                callback(cx);
            }
        }));
    }
}
