//! The kqueue back end, for macOS and FreeBSD. With `HANDBELL_SYS=libkqueue` it runs on Linux too.

mod ends;
#[cfg(target_os = "linux")]
mod libkqueue;
mod queue;
mod selector;
mod waiter;

#[cfg(target_os = "linux")]
use libkqueue as abi;
#[cfg(not(target_os = "linux"))]
use nix::libc as abi;
pub(super) use selector::KqueueSelector;
pub(super) use waiter::poller;

use crate::Backend;

pub(super) const BACKENDS: &[Backend] = &[Backend::Kqueue, Backend::Poll, Backend::Select];
