//! `Server`: a server on a thread of its own, which ends when this is dropped.

use std::net::SocketAddr;
use std::sync::mpsc;

use handbell::prelude::*;
use handbell::{Backend, Connector, EventLoopThread, ServerBuilder, Stats};

use super::{Client, On, Script, Setup, next};

/// Changes a server's settings.
pub trait Configure: FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static {}
impl<F: FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static> Configure for F {}

#[derive(Debug)]
pub struct Server {
    pub server: TcpServer,
    /// Its first address. For a Unix socket, this has port 0.
    pub address: SocketAddr,
    /// The handle of each scripted connection, as it opens.
    pub opened: mpsc::Receiver<ConnHandle>,
    /// The reason of each scripted connection, as it closes.
    pub closed: mpsc::Receiver<CloseReason>,
    pub stopped: mpsc::Receiver<()>,
    pub thread: EventLoopThread,
    pub setup: Setup,
}

/// Starts a server on a new thread, and waits until it serves, which is after any take-over.
pub fn start_server(
    backend: Backend,
    build: impl FnOnce(&mut Context) -> io::Result<ServerBuilder> + Send + 'static,
) -> io::Result<(EventLoopThread, TcpServer)> {
    let (on_start, started) = mpsc::channel();
    let start =
        move |cx: &mut Context| build(cx)?.on_started(move |_, _| _ = on_start.send(())).start(cx);
    let (thread, server) = EventLoop::builder().backend(backend).spawn("server", start)?;
    match started.recv() {
        Ok(()) => Ok((thread, server)),
        Err(_) => Err(thread.stop().expect_err("the server has not started")),
    }
}

impl Setup {
    /// Starts the server that `build` makes of a new builder. This adds no listener.
    pub fn start(self, build: impl Configure) -> io::Result<Server> {
        let (on_stop, stopped) = mpsc::channel();
        let build = move |_: &mut Context| {
            Ok(build(TcpServer::builder()).on_stopped(move |_| _ = on_stop.send(())))
        };
        let (thread, server) = start_server(self.0, build)?;
        let address = server.local_addr().as_inet().unwrap_or(([127, 0, 0, 1], 0).into());
        let (opened, closed) = (mpsc::channel().1, mpsc::channel().1);
        Ok(Server { server, address, opened, closed, stopped, thread, setup: self })
    }

    /// Starts a server with default settings on a free port, whose handlers `new` makes.
    pub fn listen<H: Handler + 'static>(
        self,
        new: impl Fn() -> H + Send + Sync + 'static,
    ) -> Server {
        self.listen_with(|builder| builder, new)
    }

    pub fn listen_with<H: Handler + 'static>(
        self,
        configure: impl Configure,
        new: impl Fn() -> H + Send + Sync + 'static,
    ) -> Server {
        let acceptor = self.acceptor("127.0.0.1:0".into());
        self.start(|it: ServerBuilder| configure(it.listen(acceptor, move |_| new()))).unwrap()
    }

    /// Starts a server with default settings, whose connections each get a clone of `script`.
    pub fn serve(
        self,
        script: impl FnMut(On, &mut TcpConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
    ) -> Server {
        self.serve_with(|builder| builder, script)
    }

    pub fn serve_with(
        self,
        configure: impl Configure,
        script: impl FnMut(On, &mut TcpConnection) -> io::Result<()> + Clone + Send + Sync + 'static,
    ) -> Server {
        let ((on_open, opened), (on_close, closed)) = (mpsc::channel(), mpsc::channel());
        let handler = move || {
            let (mut script, on_open, on_close) =
                (script.clone(), on_open.clone(), on_close.clone());
            Script::new(move |on, conn| {
                match &on {
                    On::Open => drop(on_open.send(conn.handle())),
                    On::Close(reason) => drop(on_close.send((*reason).clone())),
                    _ => {}
                }
                script(on, conn)
            })
        };
        Server { opened, closed, ..self.listen_with(configure, handler) }
    }
}

impl Server {
    pub fn connect(&self) -> Client {
        Client::new(crate::connect(self.address), self.setup.1)
    }

    pub fn connector(&self) -> Connector {
        self.setup.connector(self.address)
    }

    /// A client, and the handle of its connection once that has opened.
    pub fn accept(&self) -> (Client, ConnHandle) {
        (self.connect(), next(&self.opened))
    }

    #[track_caller]
    pub fn next_close(&self) -> CloseKind {
        next(&self.closed).kind()
    }

    /// Waits until its first loop has counted a close of this kind.
    #[track_caller]
    pub fn wait_for_close(&self, kind: CloseKind) {
        crate::wait_until(&format!("a connection ends as {kind:?}"), || {
            self.stats().closes().any(|(closed, count)| closed == kind && count > 0)
        });
    }

    /// The figures of its first loop.
    pub fn stats(&self) -> Stats {
        Stats::of(&self.server.loops()[0])
    }

    /// Blocks the loop that started the server, until the result is dropped.
    pub fn block(&self) -> mpsc::Sender<()> {
        super::hold(&self.thread.handle())
    }

    #[track_caller]
    pub fn wait_until_stopped(&self) {
        next(&self.stopped);
    }
}
