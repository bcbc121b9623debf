//! Joins the servers that one loop starts into one restart, so that they take over together.
//!
//! `start` takes only the old process's listeners. The pause and the commit wait for the loop's first
//! turn, by when the program has done all that can fail.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::{self, Rc};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use handbell_core::driver::{self, explain};
use handbell_core::{Context, EventLoopThread, LoopHandle};

use super::predecessor::Predecessor;
use super::successor::{self, OldProcess};
use super::{Restart, RestoreState, control};
use crate::server::bind::Offered;
use crate::server::start::{Starting, TakeOver};

/// How often a take-over that has been postponed looks again.
const RECHECK: Duration = Duration::from_millis(2);

/// The restart of one loop's servers. It lasts for as long as any of them listens.
struct Registration {
    home: LoopHandle,
    path: PathBuf,
    predecessor: Weak<Predecessor>,
    thread: Weak<EventLoopThread>,
    take_over: rc::Weak<RefCell<PendingTakeOver>>,
}

thread_local! {
    static REGISTRATIONS: RefCell<Vec<Registration>> = const { RefCell::new(Vec::new()) };
}

/// What a server needs in order to be part of its loop's restart.
#[derive(Clone)]
struct Process {
    /// The side that will answer this process's own successor.
    predecessor: Arc<Predecessor>,
    /// The thread that listens on the restart socket.
    thread: Arc<EventLoopThread>,
    take_over: Option<Rc<RefCell<PendingTakeOver>>>,
}

/// A take-over that waits for its loop to run.
struct PendingTakeOver {
    /// An error means that one of the servers could not start.
    old: io::Result<OldProcess>,
    unused: Vec<Offered>,
    servers: Vec<Starting>,
    restorers: Vec<Option<RestoreState>>,
    postponements: Vec<Weak<()>>,
}

/// One server's way into the restart.
pub(super) struct Joining {
    restart: Restart,
    process: Option<Process>,
}

impl Joining {
    pub fn new(restart: Restart) -> Self {
        Self { restart, process: None }
    }

    /// Finds the restart that the loop has already, with its path.
    fn find(home: &LoopHandle) -> Option<(PathBuf, Process)> {
        REGISTRATIONS.with_borrow_mut(|all| {
            all.retain(|it| it.thread.strong_count() > 0);
            let Registration { path, predecessor, thread, take_over, .. } =
                all.iter().find(|it| it.home == *home)?;
            Some((
                path.clone(),
                Process {
                    predecessor: predecessor.upgrade()?,
                    thread: thread.upgrade()?,
                    take_over: take_over.upgrade(),
                },
            ))
        })
    }

    /// Begins the loop's restart, with the restart socket of any process that is running.
    fn open(&self, cx: &mut Context) -> io::Result<Process> {
        let Restart { path, settings, .. } = &self.restart;
        let failed = |action: &str, error| {
            explain(format_args!("cannot {action} {}", path.display()), error)
        };
        let thread = Arc::new(control::spawn().map_err(|error| failed("listen at", error))?);
        let (socket, take_over) = match successor::connect(path, settings.timeout)
            .map_err(|error| failed("use the restart socket", error))?
        {
            None => (
                control::bind(path).map_err(|error| failed("make the restart socket", error))?,
                None,
            ),
            Some(link) => {
                let (old, socket, unused) = OldProcess::greet(link, path, settings.timeout)
                    .map_err(|error| failed("take over from the server at", error))?;
                let (servers, restorers, postponements) = Default::default();
                (
                    socket,
                    Some(Rc::new(RefCell::new(PendingTakeOver {
                        old: Ok(old),
                        unused,
                        servers,
                        restorers,
                        postponements,
                    }))),
                )
            }
        };
        let process = Process {
            predecessor: Arc::new(Predecessor::new(socket, cx.handle())),
            thread,
            take_over,
        };
        let registration = Registration {
            home: cx.handle(),
            path: path.clone(),
            predecessor: Arc::downgrade(&process.predecessor),
            thread: Arc::downgrade(&process.thread),
            take_over: process.take_over.as_ref().map(Rc::downgrade).unwrap_or_default(),
        };
        REGISTRATIONS.with_borrow_mut(|all| all.push(registration));
        Ok(process)
    }
}

impl TakeOver for Joining {
    fn offered(&mut self, cx: &mut Context, loops: &[LoopHandle]) -> io::Result<Vec<Offered>> {
        let refused = |cause| {
            Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                format!("cannot start the server: {cause}"),
            ))
        };
        let (path, process) = match Self::find(&cx.handle()) {
            Some(found) => found,
            None => (self.restart.path.clone(), self.open(cx)?),
        };
        let process = self.process.insert(process);
        if path != self.restart.path {
            return refused(format!(
                "a process has one restart socket, so give this server {} too",
                path.display()
            ));
        } else if !self.restart.settings.loop_states.iter().all(|state| state.bind(loops)) {
            return refused(
                "the state of Restart::loop_state was not made for the server's loops".into(),
            );
        }
        process.predecessor.add_settings(mem::take(&mut self.restart.settings))?;
        Ok(process
            .take_over
            .as_ref()
            .map(|it| mem::take(&mut it.borrow_mut().unused))
            .unwrap_or_default())
    }

    fn refuse(&mut self, error: &io::Error) {
        if let Some(take_over) = self.process.take().and_then(|process| process.take_over) {
            let failure = Err(handbell_core::driver::copy_error(error));
            if let Ok(mut old) = mem::replace(&mut take_over.borrow_mut().old, failure) {
                old.refuse(error);
            }
        }
    }

    fn start(
        self: Box<Self>,
        cx: &mut Context,
        servers: Vec<Starting>,
        unused: Vec<Offered>,
    ) -> io::Result<()> {
        let process = self.process.expect("the listeners were offered first");
        let Some(take_over) = &process.take_over else {
            return process.serve(cx, servers, false);
        };
        let mut pending = take_over.borrow_mut();
        pending.unused = unused;
        let is_first = pending.servers.is_empty();
        pending.servers.extend(servers);
        pending.restorers.extend(self.restart.restorers);
        pending.postponements.extend(self.restart.postponements);
        if is_first {
            let (process, latest) = (
                process.clone(),
                Instant::now().checked_add(process.predecessor.settings().timeout / 2),
            );
            cx.defer(move |cx| process.take_over_when_ready(cx, latest));
        }
        Ok(())
    }
}

impl Process {
    fn take_over_when_ready(mut self, cx: &mut Context, latest: Option<Instant>) {
        let is_postponed = |pending: &Rc<RefCell<PendingTakeOver>>| {
            pending.borrow().postponements.iter().any(|it| it.strong_count() > 0)
        };
        if self.take_over.as_ref().is_some_and(is_postponed)
            && latest.is_none_or(|latest| Instant::now() < latest)
        {
            cx.run_after(RECHECK, move |cx| self.take_over_when_ready(cx, latest));
            return;
        }
        let pending =
            self.take_over.take().and_then(Rc::into_inner).expect("no server is starting now");
        let PendingTakeOver { old, unused, servers, restorers, .. } = pending.into_inner();
        drop(unused);
        let outcome =
            match old.and_then(|old| old.take_over(cx, &self.predecessor, &servers, restorers)) {
                Ok(()) => self.serve(cx, servers, true),
                Err(error) => {
                    servers.into_iter().for_each(|server| server.abandon(cx));
                    Err(error)
                }
            };
        driver::excuse_delay(cx);
        if let Err(error) = outcome {
            driver::fail(cx, error);
        }
    }

    /// Has the servers accept, and listens for the next successor until they all begin to shut down.
    fn serve(&self, cx: &mut Context, servers: Vec<Starting>, took_over: bool) -> io::Result<()> {
        self.predecessor.socket.set_owned(true);
        let is_first = !self.predecessor.has_servers();
        for starting in servers {
            let server = starting.server.clone();
            self.predecessor.add_server(&server, starting.begin(cx, took_over)?);
            server.0.listeners.keep_until_closed(self.thread.clone());
        }
        if is_first { control::start(&self.thread, self.predecessor.clone()) } else { Ok(()) }
    }
}
