//! Resizes a mapping without `mremap`.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::libc;
use nix::sys::mman::munmap;

use crate::sys::posix::pages::map;

/// Changes a mapping's length, and returns where it then starts. It shrinks in place, and grows by
/// a copy.
///
/// # Safety
/// `start` and `old` must describe a whole mapping, into which nothing points.
pub unsafe fn remap(
    start: NonNull<c_void>,
    old: NonZeroUsize,
    new: NonZeroUsize,
) -> nix::Result<NonNull<c_void>> {
    // SAFETY: the call takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    if new > old {
        let moved = map(new)?;
        // SAFETY: both mappings have at least `old` bytes, and nothing else uses the old one.
        unsafe {
            moved.cast::<u8>().copy_from_nonoverlapping(start.cast(), old.get());
            let _ = munmap(start, old.get());
        }
        return Ok(moved);
    }
    let kept = new.get().next_multiple_of(page);
    if kept < old.get() {
        // SAFETY: these pages are the end of the mapping, and nothing points into them.
        unsafe { munmap(start.byte_add(kept), old.get() - kept)? };
    }
    Ok(start)
}
