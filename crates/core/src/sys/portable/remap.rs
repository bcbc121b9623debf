//! Resizes a mapping without `mremap`.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::libc;
use nix::sys::mman::munmap;

use crate::sys::posix::pages::map;

/// A copy frees the old pages in steps of this size, so that the bytes are never resident twice.
/// It is a multiple of every page size.
const STEP: usize = 1 << 20;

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
        for done in (0..old.get()).step_by(STEP) {
            let len = STEP.min(old.get() - done);
            // SAFETY: both mappings have these bytes, and nothing else uses the old one.
            unsafe {
                let from = start.byte_add(done);
                moved.byte_add(done).cast::<u8>().copy_from_nonoverlapping(from.cast(), len);
                let _ = munmap(from, len);
            }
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

#[test]
fn bytes_survive_growing_and_shrinking() {
    let bytes: Vec<u8> = (0..2 * STEP + 5).map(|index| (index % 251) as u8).collect();
    let mut pages = crate::sys::Pages::new(bytes.len());
    pages.copy_from_slice(&bytes);
    let mut kept = bytes.len();
    for len in [5 * STEP + 1, STEP + 3, STEP + 2, 3 * STEP, 1, STEP] {
        pages.resize(len);
        kept = kept.min(len);
        assert!(pages.len() == len && pages[..kept] == bytes[..kept], "{len}");
        // This would fault if too much had been unmapped.
        pages[kept..].fill(0);
    }
}
