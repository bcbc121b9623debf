//! The event loop under [handbell](https://docs.rs/handbell): poller, channels, timers and
//! cross-thread calls. It knows nothing of TCP.
//!
//! Depend on `handbell`, not on this crate: only what `handbell` re-exports is stable.

mod backend;
mod builder;
mod callback;
mod channel;
mod context;
pub mod driver;
mod error;
mod event_loop;
mod handle;
mod health;
mod io;
mod kept;
mod queue;
mod readiness;
mod run_guard;
mod signal;
mod spare;
mod state;
mod stopwatch;
#[allow(unsafe_code)]
mod sys;
mod task;
mod thread;
mod timer;
mod worker;

pub use backend::{Backend, UnknownBackend};
pub use builder::{LoopBuilder, PanicPolicy};
pub use channel::{Channel, ChannelId, Event};
pub use context::Context;
pub use event_loop::{EventLoop, Turn};
pub use handle::LoopHandle;
pub use queue::LoopClosed;
pub use readiness::{Interest, Trigger};
pub use signal::Signal;
pub use state::LoopState;
pub use thread::EventLoopThread;
pub use timer::TimerId;
pub use worker::{WorkerError, WorkerPool};
