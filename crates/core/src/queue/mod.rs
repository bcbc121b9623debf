//! The pending-functor queue: any thread posts, and the loop takes.

mod gate;
mod meter;

use std::sync::atomic::{AtomicU64, Ordering};
use std::{error::Error, fmt, io};

use crate::callback::Functor;
use crate::sys::Waker;
use gate::{Gate, Wake};
pub use meter::PostMeter;

/// The loop has quit, or a restart has taken a [`LoopState`](crate::LoopState) away, so it takes no more work.
///
/// ```
/// let handle = handbell::EventLoop::new()?.handle();
/// assert!(handle.queue_in_loop(|_| println!("too late")).is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopClosed {
    has_state_moved: bool,
}

impl LoopClosed {
    pub(crate) const QUIT: Self = Self { has_state_moved: false };
    pub(crate) const STATE_MOVED: Self = Self { has_state_moved: true };
}

impl fmt::Display for LoopClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_state_moved {
            return f.write_str("a restart has taken the loop's state to another process");
        }
        f.write_str("cannot post to the event loop: it has quit")
    }
}

impl Error for LoopClosed {}

impl From<LoopClosed> for io::Error {
    fn from(error: LoopClosed) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}

/// A functor that waits to run. Until it is dropped, it counts in its poster's [`PostMeter`].
pub(crate) struct Post<F> {
    functor: F,
    _receipt: Option<PostMeter>,
}

impl<C> Post<Functor<C>> {
    #[inline]
    pub fn run(mut self, cx: &mut C) {
        (self.functor)(cx);
    }
}

/// The end that other threads share. It is aligned so that it shares a cache line with nothing.
#[repr(align(128))]
pub(crate) struct Sender<F> {
    gate: Gate,
    channel: crossbeam_channel::Sender<Post<F>>,
    waker: Waker,
}

/// The loop's end.
pub(crate) struct Receiver<F> {
    channel: crossbeam_channel::Receiver<Post<F>>,
    taken: u64,
}

pub(crate) fn new<F>(waker: Waker) -> (Sender<F>, Receiver<F>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    (
        Sender { gate: Gate::default(), channel: sender, waker },
        Receiver { channel: receiver, taken: 0 },
    )
}

impl<F> Sender<F> {
    pub fn post(&self, functor: F) -> Result<(), LoopClosed> {
        let post = Post { functor, _receipt: PostMeter::receipt() };
        let wake = self.gate.admit().ok_or(LoopClosed::QUIT)?;
        self.channel.send(post).map_err(|_| LoopClosed::QUIT)?;
        self.wake_if(wake);
        Ok(())
    }

    pub fn request_quit(&self) {
        self.wake_if(self.gate.request_quit());
    }

    #[inline]
    pub fn quit_requested(&self) -> bool {
        self.gate.quit_requested()
    }

    fn wake_if(&self, wake: Wake) {
        if wake == Wake::Needed {
            self.waker.wake();
        }
    }
}

impl<F> Receiver<F> {
    /// How many functors wait now.
    #[inline]
    pub fn waiting(&self, sender: &Sender<F>) -> usize {
        (sender.gate.admitted() - self.taken) as usize
    }

    /// Takes one of the functors that `waiting` counted, unless it is still on its way.
    pub fn take(&mut self) -> Option<Post<F>> {
        let Ok(post) = self.channel.try_recv() else {
            // Its poster lost the CPU between the gate and the channel, and may need ours.
            std::thread::yield_now();
            return None;
        };
        self.taken += 1;
        Some(post)
    }

    /// Calls `wait`, and tells it whether it may block. It never may unless the loop is `idle`.
    #[inline]
    pub fn sleep<R>(&self, sender: &Sender<F>, idle: bool, wait: impl FnOnce(bool) -> R) -> R {
        let result = wait(idle && sender.gate.try_sleep(self.taken));
        if idle {
            sender.gate.wake_up();
        }
        result
    }

    /// Refuses further posts, and returns all that were accepted but not yet taken.
    pub fn close(&mut self, sender: &Sender<F>) -> Vec<Post<F>> {
        let left = sender.gate.close() - self.taken;
        self.channel.iter().take(left as usize).collect()
    }
}
