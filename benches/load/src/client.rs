//! Spreads a kind of traffic over pinned threads, and runs rounds on them.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use anyhow::{Context, Result};

use crate::chat::Chat;
use crate::churn::Churn;
use crate::connect::Target;
use crate::exchange::Exchange;
use crate::handshakes::Handshakes;
use crate::protocol::Protocol;
use crate::round::{Driver, Pace, Round, Tally};
use crate::trickle::Trickle;

/// What a client does to a server.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    /// Each of `connections` sends `depth` requests in one write and waits for the replies. `idle` more stay silent.
    Exchange { protocol: Protocol, connections: usize, depth: usize, idle: usize },
    /// One speaker says `window` lines at a time to `listeners`.
    Chat { listeners: usize, window: usize },
    /// Connect, one echoed message, close, with `at_once` under way.
    Churn { at_once: usize },
    /// Connect, a full TLS handshake, HTTP hello, close.
    Handshakes,
    /// A `SET` of `bytes` in small pieces.
    Trickle { bytes: usize },
}

impl Traffic {
    /// How many threads can share this traffic.
    fn width(self) -> usize {
        match self {
            Traffic::Exchange { connections, .. } => connections,
            Traffic::Churn { at_once } => at_once,
            Traffic::Handshakes => 64,
            Traffic::Chat { .. } | Traffic::Trickle { .. } => 1,
        }
    }

    /// Opens one thread's `share` of the width.
    fn open(self, target: &Target, share: Range<usize>) -> Result<Box<dyn Driver>> {
        Ok(match self {
            Traffic::Exchange { protocol, depth, idle, .. } => {
                let idle = if share.start == 0 { idle } else { 0 };
                Box::new(Exchange::open(target, protocol, depth, share, idle)?)
            }
            Traffic::Chat { listeners, window } => {
                Box::new(Chat::open(target.address, listeners, window)?)
            }
            Traffic::Churn { .. } => Box::new(Churn::new(target.address, share.len())?),
            Traffic::Handshakes => Box::new(Handshakes(target.clone())),
            Traffic::Trickle { bytes } => Box::new(Trickle::open(target.address, bytes)?),
        })
    }
}

/// A processor, by the kernel's number.
#[derive(Clone, Copy, Debug)]
pub struct Core(usize);

impl Core {
    /// The cores that this thread may run on.
    pub fn allowed() -> io::Result<Vec<Core>> {
        // SAFETY: all zeros is an empty set, the kernel is told its size, and each index is within it.
        unsafe {
            let mut set = mem::zeroed();
            if libc::sched_getaffinity(0, size_of_val(&set), &mut set) < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok((0..libc::CPU_SETSIZE as usize)
                .filter(|&core| libc::CPU_ISSET(core, &set))
                .map(Core)
                .collect())
        }
    }

    /// Confines this thread to `cores`. It does not allocate, so it can run between `fork` and `exec`.
    pub fn pin(cores: &[Core]) -> io::Result<()> {
        // SAFETY: all zeros is an empty set, the kernel is told its size, and each index came from such a set.
        let result = unsafe {
            let mut set = mem::zeroed();
            cores.iter().for_each(|core| libc::CPU_SET(core.0, &mut set));
            libc::sched_setaffinity(0, size_of_val(&set), &set)
        };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

/// Open connections to one server, and the threads that load them. The threads sleep between rounds.
pub struct Client {
    workers: Vec<Worker>,
}

impl Client {
    /// Opens the connections, on a thread for each of `cores` that the traffic can use.
    pub fn open(target: &Target, traffic: Traffic, cores: &[Core]) -> Result<Self> {
        let (width, count) = (traffic.width(), cores.len().min(traffic.width()));
        let share = |index| index * width / count..(index + 1) * width / count;
        let workers = (0..count)
            .map(|index| Worker::spawn(target.clone(), traffic, share(index), cores[index]));
        let client = Self { workers: workers.collect() };
        client.gather()?;
        Ok(client)
    }

    /// Sends for `length`, then waits for the last replies. A wrong or missing reply is an error.
    pub fn round(&mut self, length: Duration, pace: Pace) -> Result<Tally> {
        let pace = match pace {
            Pace::FlatOut => Pace::FlatOut,
            Pace::PerSecond(rate) => Pace::PerSecond(rate / self.workers.len() as f64),
        };
        for worker in &self.workers {
            worker.orders.send((length, pace)).context("a client thread has ended")?;
        }
        self.gather()
    }

    fn gather(&self) -> Result<Tally> {
        let mut tallies = self
            .workers
            .iter()
            .map(|worker| worker.tallies.recv().context("a client thread has ended")?);
        let mut total = tallies.next().context("the client has no connection or no core")??;
        for tally in tallies {
            total.merge(tally?);
        }
        Ok(total)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        for Worker { orders, thread, .. } in self.workers.drain(..) {
            drop(orders);
            // A panic has been reported already, by `gather`.
            let _ = thread.join();
        }
    }
}

struct Worker {
    orders: Sender<(Duration, Pace)>,
    /// An empty tally once the connections are open, then one for each order.
    tallies: Receiver<Result<Tally>>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn spawn(target: Target, traffic: Traffic, share: Range<usize>, core: Core) -> Self {
        let (orders, inbox) = mpsc::channel();
        let (outbox, tallies) = mpsc::channel();
        let thread = thread::spawn(move || {
            let work = || {
                Core::pin(&[core])?;
                let mut driver = traffic.open(&target, share)?;
                let mut tally = Tally::default();
                while outbox.send(Ok(tally)).is_ok()
                    && let Ok((length, pace)) = inbox.recv()
                {
                    let mut round = Round::new(length, pace, driver.batch());
                    driver.drive(&mut round)?;
                    tally = round.finish();
                }
                Ok(())
            };
            if let Err(error) = work() {
                // Nobody listens once the client is dropped.
                let _ = outbox.send(Err(error));
            }
        });
        Self { orders, tallies, thread }
    }
}
