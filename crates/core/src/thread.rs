//! `EventLoopThread`: a named thread that runs a loop.

use std::io;
use std::thread::{self, JoinHandle};

use crate::error::{explain, panic_text};
use crate::handle::LoopId;
use crate::{Context, LoopBuilder, LoopHandle};

/// A thread that runs one loop, made by [`LoopBuilder::spawn`]. Dropping it quits the loop and
/// waits for the thread.
///
/// ```
/// use handbell::EventLoop;
///
/// let (thread, backend) = EventLoop::builder().spawn("ticker", |cx| Ok(cx.backend()))?;
/// thread.handle().queue_in_loop(move |_| println!("running on {backend}"))?;
/// thread.stop()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it stops the thread"]
pub struct EventLoopThread {
    handle: LoopHandle,
    thread: Option<JoinHandle<io::Result<()>>>,
}

impl LoopBuilder {
    /// Starts a thread with a loop, and returns once `setup` has run there, along with its result.
    /// What `setup` makes and puts on the loop need not be `Send`.
    pub fn spawn<T: Send + 'static>(
        self,
        name: &str,
        setup: impl FnOnce(&mut Context) -> io::Result<T> + Send + 'static,
    ) -> io::Result<(EventLoopThread, T)> {
        self.spawn_as(LoopId::next(), name, setup)
    }

    pub(crate) fn spawn_as<T: Send + 'static>(
        self,
        id: LoopId,
        name: &str,
        setup: impl FnOnce(&mut Context) -> io::Result<T> + Send + 'static,
    ) -> io::Result<(EventLoopThread, T)> {
        let (started, start) = crossbeam_channel::bounded(1);
        let main = move || {
            let mut event_loop = self.build_as(id)?;
            let made = setup(event_loop.context())?;
            let _ = started.send((event_loop.handle(), made));
            event_loop.run().inspect_err(|error| {
                log::error!("thread {} stopped: {error}", thread::current().name().unwrap_or(""));
            })
        };
        let thread = thread::Builder::new().name(name.replace('\0', "")).spawn(main);
        let thread = thread.map_err(|error| explain(format_args!("cannot start {name}"), error))?;
        match start.recv() {
            Ok((handle, made)) => Ok((EventLoopThread { handle, thread: Some(thread) }, made)),
            Err(_) => Err(join(thread).expect_err("the thread ended before its loop began")),
        }
    }
}

impl EventLoopThread {
    /// A handle to the thread's loop.
    #[must_use]
    pub fn handle(&self) -> LoopHandle {
        self.handle.clone()
    }

    /// Quits the loop, waits for the thread, and returns what the loop's `run` returned.
    pub fn stop(mut self) -> io::Result<()> {
        self.quit_and_join()
    }

    fn quit_and_join(&mut self) -> io::Result<()> {
        self.handle.quit();
        // A thread cannot wait for itself.
        self.thread.take().filter(|_| !self.handle.is_in_loop_thread()).map_or(Ok(()), join)
    }
}

fn join(thread: JoinHandle<io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|panic| {
        Err(io::Error::other(format!("a loop thread panicked: {:?}", panic_text(&*panic))))
    })
}

impl Drop for EventLoopThread {
    fn drop(&mut self) {
        // The thread has logged any error.
        let _ = self.quit_and_join();
    }
}
