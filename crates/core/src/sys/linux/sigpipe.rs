//! Keeps `SIGPIPE` away from calls that have no `MSG_NOSIGNAL`, such as `sendfile` and `splice`.
//!
//! The kernel sends that signal to the calling thread, so the thread blocks it and collects it.
//! The process's dispositions are left alone.

use std::cell::Cell;
use std::marker::PhantomData;

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unguarded,
    Guarded,
    /// A call under the guard may have raised the signal.
    MaybePending,
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Unguarded) };
}

/// Blocks `SIGPIPE` on this thread until it is dropped.
///
/// Each call that needs a guard makes its own. Only the outermost guard makes system calls, so one
/// around many such calls saves two for each. Run no user's code under it, since a thread or a
/// process that it started would inherit the mask.
#[derive(Debug)]
#[must_use = "the signal is blocked only while the guard lives"]
pub struct SigpipeGuard {
    /// The mask to restore, if this is the outermost guard.
    mask: Option<SigSet>,
    stays_on_thread: PhantomData<*const ()>,
}

impl SigpipeGuard {
    /// Blocks the signal, unless another guard has.
    pub fn block() -> Self {
        let mask = (STATE.get() == State::Unguarded).then(|| {
            STATE.set(State::Guarded);
            SigSet::from(Signal::SIGPIPE)
                .thread_swap_mask(SigmaskHow::SIG_BLOCK)
                .expect("only an unknown operation can fail")
        });
        Self { mask, stays_on_thread: PhantomData }
    }
}

impl Drop for SigpipeGuard {
    fn drop(&mut self) {
        let Some(mask) = self.mask else { return };
        if STATE.replace(State::Unguarded) == State::MaybePending {
            let pipe = SigSet::from(Signal::SIGPIPE);
            let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: both pointers are to live values, and the second argument may be null.
            unsafe { libc::sigtimedwait(pipe.as_ref(), std::ptr::null_mut(), &no_wait) };
        }
        mask.thread_set_mask().expect("only an unknown operation can fail");
    }
}

/// Runs `write`, which offers a socket `len` bytes, so that no `SIGPIPE` is delivered.
pub(super) fn without_sigpipe(
    len: usize,
    write: impl FnOnce() -> nix::Result<usize>,
) -> nix::Result<usize> {
    let _guard = SigpipeGuard::block();
    let written = write();
    // A call that fails part of the way raises the signal too, but reports the part.
    if written != Ok(len) {
        STATE.set(State::MaybePending);
    }
    written
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;
    use nix::sys::signal::raise;

    use super::*;

    fn is_blocked() -> bool {
        SigSet::thread_get_mask().unwrap().contains(Signal::SIGPIPE)
    }

    fn is_pending() -> bool {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let set = status.lines().find_map(|line| line.strip_prefix("SigPnd:\t")).unwrap();
        u64::from_str_radix(set, 16).unwrap() & 1 << (libc::SIGPIPE - 1) != 0
    }

    fn fail() -> nix::Result<usize> {
        without_sigpipe(1, || raise(Signal::SIGPIPE).and(Err(Errno::EPIPE)))
    }

    #[test]
    fn only_the_outermost_guard_restores_the_mask() {
        let outer = SigpipeGuard::block();
        assert_eq!(fail(), Err(Errno::EPIPE));
        assert!(is_blocked() && is_pending());
        drop(outer);
        assert!(!is_blocked());
    }

    #[test]
    fn a_thread_that_blocks_the_signal_itself_keeps_its_mask_and_finds_none_pending() {
        SigSet::from(Signal::SIGPIPE).thread_block().unwrap();
        assert_eq!(fail(), Err(Errno::EPIPE));
        assert!(is_blocked() && !is_pending());
    }
}
