//! Looks names up off the loops. All who ask for a name while its look-up is under way share that one.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, thread};

use handbell_core::Context;
use handbell_core::driver::{DropGuard, explain};
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::address::resolve_host;

/// A look-up blocks its thread, so this many slow names can be asked before another has to wait.
const MOST_THREADS: usize = 64;
/// A thread ends when it has had no work for this long.
const IDLE_TIME: Duration = Duration::from_secs(10);
/// The most dials that wait for look-ups, in the whole process.
const MOST_WAITING: usize = 16_384;

type Answer = io::Result<Vec<SocketAddr>>;

static RESOLVER: Mutex<Resolver> = Mutex::new(Resolver {
    lookups: BTreeMap::new(),
    queue: VecDeque::new(),
    waiting: 0,
    threads: 0,
});
static HAS_WORK: Condvar = Condvar::new();

struct Resolver {
    /// The look-ups that are queued or running, by host name.
    lookups: BTreeMap<Arc<str>, Lookup>,
    /// The names that no thread has taken yet.
    queue: VecDeque<Arc<str>>,
    /// The sum of the look-ups' waiters.
    waiting: usize,
    threads: usize,
}

#[derive(Default)]
struct Lookup {
    answer: Arc<OnceLock<Answer>>,
    /// Dropping one runs its callback on its loop.
    waiters: Vec<DropGuard>,
}

/// Runs `then` on this loop with the addresses of `host`, whose ports are 0. If the loop ends first,
/// `then` does not run.
pub(super) fn look_up(
    cx: &mut Context,
    host: &Arc<str>,
    then: impl FnOnce(&mut Context, &Answer) + 'static,
) -> io::Result<()> {
    let mut resolver = RESOLVER.lock();
    if resolver.waiting == MOST_WAITING {
        return Err(io::Error::other(format!("{MOST_WAITING} dials are waiting for look-ups")));
    }
    if !resolver.lookups.contains_key(host) {
        resolver.enqueue(host)?;
    }
    resolver.waiting += 1;
    let lookup = resolver.lookups.entry(host.clone()).or_default();
    let answer = lookup.answer.clone();
    lookup.waiters.push(DropGuard::new(cx, move |cx| {
        if let Some(answer) = answer.get() {
            then(cx, answer);
        }
    }));
    Ok(())
}

impl Resolver {
    fn enqueue(&mut self, host: &Arc<str>) -> io::Result<()> {
        if self.threads <= self.lookups.len() && self.threads < MOST_THREADS {
            match thread::Builder::new().name("resolver".into()).spawn(work) {
                Ok(_) => self.threads += 1,
                Err(error) if self.threads == 0 => {
                    return Err(explain("cannot start a thread for the look-up", error));
                }
                // The name waits for one of the threads that there are.
                Err(_) => {}
            }
        }
        self.queue.push_back(host.clone());
        HAS_WORK.notify_one();
        Ok(())
    }
}

fn work() {
    let mut resolver = RESOLVER.lock();
    loop {
        HAS_WORK.wait_while_for(&mut resolver, |resolver| resolver.queue.is_empty(), IDLE_TIME);
        let Some(host) = resolver.queue.pop_front() else { break };
        let answer = MutexGuard::unlocked(&mut resolver, || resolve_host(&host, 0));
        let lookup = resolver.lookups.remove(&host).expect("a queued name has a look-up");
        resolver.waiting -= lookup.waiters.len();
        lookup.answer.get_or_init(|| answer);
        MutexGuard::unlocked(&mut resolver, || drop(lookup));
    }
    resolver.threads -= 1;
}
