//! Futures on the event loop, beside its callbacks. They need not be `Send`.
//!
//! ```
//! use std::time::Duration;
//! use handbell::task;
//! use handbell::testing::TestLoop;
//!
//! let test = TestLoop::new();
//! let nap = test.with(|cx| task::spawn(cx, task::sleep(Duration::from_secs(60))));
//! test.advance(Duration::from_secs(59));
//! assert!(!nap.is_finished());
//! test.advance(Duration::from_secs(1));
//! assert!(nap.is_finished());
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Start a task | [`spawn`], [`spawn_on`] from another thread, [`spawn_for`] for a connection |
//! | Write a connection as an `async fn` | [`serve`], [`connect`], [`AsyncConnection`] |
//! | Wait | [`sleep`], [`timeout`], [`offload`], [`yield_now`], a [`JoinHandle`] |
//! | Reach the loop between awaits | [`with_context`], [`with_state`] |
//!
//! Depend on `handbell`, not on `handbell-async`: only what `handbell` re-exports is stable.

#![forbid(unsafe_code)]

mod connection;
mod current;
mod executor;
mod job;
mod join;
mod oneshot;
#[cfg(feature = "tokio-1")]
mod runtime;
mod spawn;
mod time;

pub use connection::{AsyncConnection, connect, serve};
pub use current::{with_context, with_state};
pub use job::offload;
pub use join::{JoinError, JoinHandle};
#[cfg(feature = "tokio-1")]
pub use runtime::use_tokio;
pub use spawn::{poll_now, spawn, spawn_for, spawn_on, yield_now};
pub use time::{sleep, timeout};
