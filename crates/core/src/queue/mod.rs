//! The pending-functor queue: any thread posts, and the loop takes.

mod gate;
mod meter;

use std::sync::atomic::{AtomicU64, Ordering};
use std::{error::Error, fmt, io};

use crossbeam_channel::{Receiver, Sender};

use crate::callback::Functor;
use crate::sys::Doorbell;
use gate::{Gate, Wake};
pub use meter::PostMeter;

/// The loop has quit, so it takes no more work.
///
/// ```
/// let handle = handbell::EventLoop::new()?.handle();
/// assert!(handle.queue_in_loop(|_| println!("too late")).is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoopClosed;

impl fmt::Display for LoopClosed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot post to the event loop: it has quit")
    }
}

impl Error for LoopClosed {}

impl From<LoopClosed> for io::Error {
    fn from(error: LoopClosed) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}

/// A functor, and the charge for it, which ends when this is dropped.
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

/// The end that other threads share. It owns the doorbell, so that a late post can never write to
/// a descriptor that has been reused. Aligned, so that it shares no cache line.
#[repr(align(128))]
pub(crate) struct Inlet<F> {
    gate: Gate,
    sender: Sender<Post<F>>,
    pub doorbell: Doorbell,
}

/// The loop's end.
pub(crate) struct Outlet<F> {
    receiver: Receiver<Post<F>>,
    taken: u64,
}

pub(crate) fn new<F>() -> io::Result<(Inlet<F>, Outlet<F>)> {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let inlet = Inlet { gate: Gate::default(), sender, doorbell: Doorbell::new()? };
    Ok((inlet, Outlet { receiver, taken: 0 }))
}

impl<F> Inlet<F> {
    pub fn post(&self, functor: F) -> Result<(), LoopClosed> {
        let post = Post { functor, _receipt: PostMeter::receipt() };
        let wake = self.gate.admit().ok_or(LoopClosed)?;
        self.sender.send(post).map_err(|_| LoopClosed)?;
        self.ring(wake);
        Ok(())
    }

    pub fn request_quit(&self) {
        self.ring(self.gate.request_quit());
    }

    pub fn quit_requested(&self) -> bool {
        self.gate.quit_requested()
    }

    fn ring(&self, wake: Wake) {
        if wake == Wake::Needed {
            self.doorbell.ring();
        }
    }
}

impl<F> Outlet<F> {
    /// How many functors wait now.
    pub fn waiting(&self, inlet: &Inlet<F>) -> usize {
        (inlet.gate.admitted() - self.taken) as usize
    }

    /// Takes one of the functors that `waiting` counted, unless it is still on its way.
    pub fn take(&mut self) -> Option<Post<F>> {
        let Ok(post) = self.receiver.try_recv() else {
            // Its poster lost the CPU between the gate and the channel, and may need ours.
            std::thread::yield_now();
            return None;
        };
        self.taken += 1;
        Some(post)
    }

    /// Calls `wait`, and tells it whether it may block.
    pub fn sleep<R>(&self, inlet: &Inlet<F>, wait: impl FnOnce(bool) -> R) -> R {
        let result = wait(inlet.gate.try_sleep(self.taken));
        inlet.gate.wake_up();
        result
    }

    /// Refuses further posts, and returns all that were accepted but not yet taken.
    pub fn close(&mut self, inlet: &Inlet<F>) -> Vec<Post<F>> {
        let left = inlet.gate.close() - self.taken;
        self.receiver.iter().take(left as usize).collect()
    }
}
