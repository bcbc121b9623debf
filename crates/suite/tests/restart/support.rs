//! A server that can be restarted, its handler, and a client that checks every reply.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::topics::Topics;
use handbell::{Acceptor, Backend, EventLoopThread, LoopHandle, Restart, Saved, ServerBuilder};
use suite::{PATIENCE, wait_until};
use tempfile::TempDir;

pub const ANY_PORT: &str = "127.0.0.1:0";

type Hook = fn() -> io::Result<()>;
type Script = Box<dyn FnOnce(&mut Session, &mut TcpConnection) + Send>;

/// What the handlers of one server share with the test.
#[derive(Default)]
pub struct App {
    /// Every reply begins with this, so that a client can tell which server it has.
    pub name: &'static str,
    pub path: PathBuf,
    /// The loop that starts the server.
    pub home: OnceLock<LoopHandle>,
    /// Runs at the start of each `Handler::restore`.
    pub on_restore: Mutex<Option<Hook>>,
    pub opened: Mutex<Vec<ConnId>>,
    pub restored: AtomicUsize,
    pub closings: AtomicUsize,
    /// How many handlers have been shut down, and have seen that the cause is a restart.
    pub left_behind: AtomicUsize,
    pub closes: Mutex<Vec<CloseKind>>,
    /// The server's own state, as the old server saved it.
    pub state: Mutex<String>,
    pub stopped: AtomicBool,
    pub topics: Topics,
    script: Mutex<Option<Script>>,
}

impl App {
    pub fn named(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn at(name: &'static str, path: PathBuf) -> Self {
        Self { path, ..Self::named(name) }
    }

    pub fn session(self: &Arc<Self>) -> Session {
        Session { app: self.clone(), lines: 0, moves: true, is_busy: false, outlives_eof: false }
    }

    /// Its state is the names of all the servers so far.
    pub fn restart(self: &Arc<Self>) -> Restart {
        let (old, new) = (self.clone(), self.clone());
        Restart::new(&self.path).timeout(PATIENCE).shutdown_deadline(PATIENCE).state(
            move |_| format!("{}{};", old.state.lock().unwrap(), old.name).into(),
            move |saved, _| {
                *new.state.lock().unwrap() = String::from_utf8_lossy(saved).into();
                Ok(())
            },
        )
    }

    /// A server with two loops besides the one that accepts.
    pub fn listening<A: Into<Acceptor>>(
        self: &Arc<Self>,
        acceptors: impl IntoIterator<Item = A>,
    ) -> ServerBuilder {
        let builder = TcpServer::builder().threads(2).restart(self.restart());
        acceptors.into_iter().fold(builder, |builder, acceptor| {
            let app = self.clone();
            builder.listen(acceptor, move |_| app.session())
        })
    }

    pub fn usual(self: &Arc<Self>) -> ServerBuilder {
        self.listening([ANY_PORT])
    }
}

/// Greets, and then answers each line with the server's name, the line's number and the line.
/// The line `run` runs the test's script instead. From `begin` to `commit`, it is too busy to move.
pub struct Session {
    pub app: Arc<App>,
    pub lines: u64,
    pub moves: bool,
    is_busy: bool,
    pub outlives_eof: bool,
}

impl Handler for Session {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.app.opened.lock().unwrap().push(conn.id());
        if conn.is_restored() {
            self.app.restored.fetch_add(1, SeqCst);
        } else {
            conn.send("hello\n");
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while !conn.is_read_paused()
            && let Some(line) = input.take_line(1 << 20)?
        {
            if line == b"run" {
                let script = self.app.script.lock().unwrap().take();
                script.unwrap()(self, conn);
            } else {
                self.lines += 1;
                self.is_busy = line == b"begin" || (self.is_busy && line != b"commit");
                conn.send(format!("{} {} ", self.app.name, self.lines));
                // A long line is lent to the output, and not copied.
                conn.send(line);
                conn.send("\n");
            }
        }
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        conn.send(format!("{} saw the end\n", self.app.name));
        if !self.outlives_eof {
            conn.close();
        }
        Ok(())
    }

    fn on_shutdown(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        self.app.left_behind.fetch_add(conn.is_restarting().into(), SeqCst);
        conn.send("goodbye\n");
        conn.close();
        Ok(())
    }

    fn on_closing(&mut self, _: &mut TcpConnection, _: &mut (), _: &CloseReason) {
        self.app.closings.fetch_add(1, SeqCst);
    }

    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        if !conn.is_open() {
            conn.send("no client may see this\n");
        }
        self.app.closes.lock().unwrap().push(reason.kind());
    }

    fn on_timer(&mut self, conn: &mut TcpConnection, _: &mut (), key: TimerKey) -> io::Result<()> {
        conn.send(format!("{} timer {}\n", self.app.name, key.0));
        Ok(())
    }

    fn try_save(&self, _: &mut Conn, _: &()) -> Saved {
        if self.is_busy {
            Saved::Later
        } else {
            self.moves.then(|| self.lines.to_string().into()).into()
        }
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        let hook = *self.app.on_restore.lock().unwrap();
        hook.map_or(Ok(()), |hook| hook())?;
        self.lines = String::from_utf8_lossy(saved).parse().map_err(io::Error::other)?;
        Ok(())
    }
}

/// The folder of a restart socket, and the back end of the servers that are started there.
pub struct Site {
    dir: TempDir,
    pub backend: Backend,
}

impl Site {
    pub fn new(backend: Backend) -> Self {
        Self { dir: TempDir::new().unwrap(), backend }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn path(&self) -> PathBuf {
        self.file("restart.sock")
    }

    pub fn try_start(&self, name: &'static str, build: impl Build) -> io::Result<Generation> {
        Generation::start(self.backend, name, self.path(), build)
    }

    #[track_caller]
    pub fn start(&self, name: &'static str, build: impl Build) -> Generation {
        self.try_start(name, build).unwrap()
    }

    /// Starts a server after a restart that has failed, which the old one may not have seen yet.
    pub fn start_again(&self, name: &'static str, build: impl Build + Clone) -> Generation {
        let mut server = None;
        wait_until("the failed restart is over", || {
            match self.try_start(name, build.clone()) {
                Ok(started) => server = Some(started),
                Err(error) => assert_says(&error, "a restart is under way"),
            }
            server.is_some()
        });
        server.unwrap()
    }
}

pub trait Build: FnOnce(&Arc<App>) -> ServerBuilder + Send + 'static {}
impl<F: FnOnce(&Arc<App>) -> ServerBuilder + Send + 'static> Build for F {}

pub struct Generation {
    pub app: Arc<App>,
    pub server: TcpServer,
    _thread: EventLoopThread,
}

impl Generation {
    pub fn start(
        backend: Backend,
        name: &'static str,
        path: PathBuf,
        build: impl Build,
    ) -> io::Result<Self> {
        let app = Arc::new(App::at(name, path));
        let shared = app.clone();
        let (thread, server) = suite::rig::start_server(backend, move |cx| {
            shared.home.set(cx.handle()).unwrap();
            Ok(build(&shared).on_stopped(move |_| shared.stopped.store(true, SeqCst)))
        })?;
        Ok(Self { app, server, _thread: thread })
    }

    pub fn address(&self, index: usize) -> SocketAddr {
        self.server.local_addrs()[index].as_inet().unwrap()
    }

    /// A client that has been greeted, and has had one reply.
    pub fn client(&self) -> Client {
        Client::connect(self.address(0))
    }

    pub fn clients(&self, count: usize) -> Vec<Client> {
        (0..count).map(|_| self.client()).collect()
    }

    /// Runs `script` in a callback of the client's connection.
    pub fn run<R: Send + 'static>(
        &self,
        client: &mut Client<impl Read + Write>,
        script: impl FnOnce(&mut Session, &mut TcpConnection) -> R + Send + 'static,
    ) -> R {
        self.run_before("", client, script)
    }

    /// As `run`, with `behind` in the same packet.
    pub fn run_before<R: Send + 'static>(
        &self,
        behind: &str,
        client: &mut Client<impl Read + Write>,
        script: impl FnOnce(&mut Session, &mut TcpConnection) -> R + Send + 'static,
    ) -> R {
        let (sender, result) = mpsc::channel();
        *self.app.script.lock().unwrap() =
            Some(Box::new(move |session, conn| sender.send(script(session, conn)).unwrap()));
        client.send(&format!("run\n{behind}"));
        result.recv_timeout(PATIENCE).unwrap()
    }

    /// Waits until the server has stopped, and returns why each of its connections ended.
    #[track_caller]
    pub fn wait(&self) -> Vec<CloseKind> {
        wait_until("the server stops", || self.app.stopped.load(SeqCst));
        self.app.closes.lock().unwrap().clone()
    }

    /// Checks that it still has all of `clients`, and that it accepts.
    #[track_caller]
    pub fn assert_goes_on(&self, clients: &mut Vec<Client>) {
        clients.push(self.client());
        assert_served_by(self.app.name, clients);
        assert_eq!(*self.app.closes.lock().unwrap(), []);
    }
}

pub struct Client<S = TcpStream> {
    pub stream: BufReader<S>,
    pub lines: u64,
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::greeted(suite::connect(address))
    }
}

impl Client<UnixStream> {
    pub fn connect_unix(path: &Path) -> Self {
        Self::greeted(patient(UnixStream::connect(path).unwrap()))
    }
}

impl<S: Read + Write> Client<S> {
    /// A client whose server has answered so many `lines` already.
    pub fn new(stream: S, lines: u64) -> Self {
        Self { stream: BufReader::new(stream), lines }
    }

    #[track_caller]
    pub fn greeted(stream: S) -> Self {
        let mut client = Self::new(stream, 0);
        assert_eq!(client.line(), "hello");
        client.server();
        client
    }

    pub fn send(&mut self, text: &str) {
        self.stream.get_mut().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stream.read_line(&mut line).unwrap();
        line.strip_suffix('\n').expect("a whole line").into()
    }

    /// Checks that the next line is the reply to `text`, and returns its server's name.
    #[track_caller]
    pub fn reply_to(&mut self, text: &str) -> String {
        self.lines += 1;
        let line = self.line();
        let (name, rest) = line.split_once(' ').unwrap_or(("", &line));
        assert_eq!(rest, format!("{} {text}", self.lines));
        name.into()
    }

    /// The name of the server that answers now.
    #[track_caller]
    pub fn server(&mut self) -> String {
        self.send("ping\n");
        self.reply_to("ping")
    }

    #[track_caller]
    pub fn assert_receives(&mut self, expected: &[u8]) {
        let mut received = vec![0; expected.len()];
        self.stream.read_exact(&mut received).unwrap();
        assert!(received == expected, "the bytes differ");
    }

    /// Everything up to an orderly end.
    #[track_caller]
    pub fn rest(mut self) -> String {
        let mut rest = String::new();
        self.stream.read_to_string(&mut rest).unwrap();
        rest
    }
}

/// A client that keeps sending lines, cut in their middles, and checks each reply.
pub struct Traffic(mpsc::Sender<()>, JoinHandle<Client>);

impl Traffic {
    pub fn start(mut client: Client) -> Self {
        let ((stop, stopped), start) = (mpsc::channel(), Instant::now());
        let thread = thread::spawn(move || {
            let pause = Duration::from_millis(2);
            client.send("half ");
            while stopped.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout)
                && start.elapsed() < PATIENCE
            {
                client.send("and half\nhalf ");
                client.reply_to("half and half");
            }
            client.send("and half\n");
            client.reply_to("half and half");
            client
        });
        Self(stop, thread)
    }

    pub fn stop(self) -> Client {
        drop(self.0);
        self.1.join().unwrap()
    }
}

pub fn patient(stream: UnixStream) -> UnixStream {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

pub fn unix(path: &Path) -> String {
    format!("unix:{}", path.display())
}

#[track_caller]
pub fn assert_served_by(name: &str, clients: &mut [Client]) {
    for client in clients {
        assert_eq!(client.server(), name);
    }
}

#[track_caller]
pub fn assert_says(error: &impl ToString, cause: &str) {
    let text = error.to_string();
    assert!(text.contains(cause), "{text:?} does not say {cause:?}");
}

/// The error of a start that must fail.
#[track_caller]
pub fn failure(start: io::Result<Generation>) -> io::Error {
    start.err().expect("the start should have failed")
}
