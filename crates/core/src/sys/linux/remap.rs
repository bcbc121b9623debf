//! Resizes a mapping without a copy.

use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ptr::NonNull;

use nix::sys::mman::{MRemapFlags, mremap};

/// Changes a mapping's length, and returns where it then starts.
///
/// # Safety
/// `start` and `old` must describe a whole mapping, into which nothing points.
pub unsafe fn remap(
    start: NonNull<c_void>,
    old: NonZeroUsize,
    new: NonZeroUsize,
) -> nix::Result<NonNull<c_void>> {
    // SAFETY: the caller vouches for the mapping.
    unsafe { mremap(start, old.get(), new.get(), MRemapFlags::MREMAP_MAYMOVE, None) }
}
