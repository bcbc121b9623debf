//! `EventLoopThreadPool`: the loops over which servers spread their connections.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use handbell_core::driver::{self, DropGuard, explain};
use handbell_core::{Context, EventLoopThread, LoopHandle};

/// Threads with one loop each, which several servers can share.
///
/// They take the settings of the loop that starts them. If one of them quits or fails, the starting
/// loop quits too, so that the loss is noticed. Clones share the threads, and dropping the last
/// stops them.
///
/// ```
/// use handbell::{EventLoop, EventLoopThreadPool, LoopState};
///
/// let mut event_loop = EventLoop::new()?;
/// let pool = EventLoopThreadPool::start(event_loop.context(), 2)?;
/// let caches = LoopState::new(pool.loops(), |_, _| Vec::<String>::new());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "dropping it stops the threads"]
pub struct EventLoopThreadPool(Arc<Threads>);

#[derive(Debug, Default)]
struct Threads {
    loops: Vec<LoopHandle>,
    /// Each guard outlives its thread, so its callback runs when that thread's loop ends.
    threads: Vec<(EventLoopThread, DropGuard)>,
    stopping: Arc<AtomicBool>,
}

impl EventLoopThreadPool {
    /// Starts `threads` threads. With none, the pool's one loop is the caller's.
    pub fn start(cx: &mut Context, threads: usize) -> io::Result<Self> {
        Self::start_with(cx, threads, &driver::settings(cx), |_| Ok(()))
    }

    /// As [`start`](Self::start), and pins each thread to the next CPU that the process may use.
    pub fn start_pinned(cx: &mut Context, threads: usize) -> io::Result<Self> {
        Self::start_with(cx, threads, &driver::settings(cx), |number| {
            driver::pin_thread(number).map_err(|error| explain("cannot pin a thread", error))
        })
    }

    pub(crate) fn start_with(
        cx: &mut Context,
        threads: usize,
        settings: &handbell_core::LoopBuilder,
        prepare: fn(usize) -> io::Result<()>,
    ) -> io::Result<Self> {
        let mut pool = Threads::default();
        for number in 0..threads {
            let (base, stopping) = (cx.handle(), pool.stopping.clone());
            let (thread, watch) = driver::spawn_numbered(settings.clone(), move |cx| {
                prepare(number)?;
                let on_end = move |cx: &mut Context| {
                    if !stopping.load(Ordering::SeqCst) {
                        pass_on_end(cx, &base);
                    }
                };
                Ok(DropGuard::new(cx, on_end))
            })?;
            pool.loops.push(thread.handle());
            pool.threads.push((thread, watch));
        }
        if threads == 0 {
            pool.loops.push(cx.handle());
        }
        Ok(Self(Arc::new(pool)))
    }

    /// The loops, of which there is at least one.
    #[must_use]
    pub fn loops(&self) -> &[LoopHandle] {
        &self.0.loops
    }
}

fn pass_on_end(cx: &Context, base: &LoopHandle) {
    let failure = driver::failure(cx);
    let failure = failure
        .or_else(|| std::thread::panicking().then(|| io::Error::other("a loop thread panicked")));
    let _ = base.queue_in_loop(|cx| match failure {
        Some(error) => driver::fail(cx, error),
        None => cx.quit(),
    });
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::SeqCst);
        // The loops quit all at once, and then each thread is joined as it is dropped.
        self.threads.iter().for_each(|(thread, _)| thread.handle().quit());
    }
}
