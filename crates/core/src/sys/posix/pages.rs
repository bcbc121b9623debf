//! Memory straight from the kernel, for large buffers.

use std::alloc::{Layout, handle_alloc_error};
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::sys::os::remap;

/// Zeroed bytes that cost nothing until they are touched, and go back to the system when dropped.
/// An allocator may keep freed memory resident long after a burst. On Linux they grow without a
/// copy.
#[derive(Debug)]
pub struct Pages {
    start: NonNull<c_void>,
    len: NonZeroUsize,
}

// SAFETY: a `Pages` owns its mapping alone, as a `Vec<u8>` owns its allocation.
unsafe impl Send for Pages {}

impl Pages {
    /// Maps `len` bytes, and at least one. Out of memory, it aborts as a `Vec` would.
    pub fn new(len: usize) -> Self {
        let len = NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN);
        Self { start: map(len).unwrap_or_else(|_| out_of_memory(len)), len }
    }

    /// Changes the length, and keeps the bytes that still fit.
    pub fn resize(&mut self, len: usize) {
        let len = NonZeroUsize::new(len).unwrap_or(NonZeroUsize::MIN);
        // SAFETY: this is our own mapping, and `&mut self` shows that nothing points into it.
        let start = unsafe { remap(self.start, self.len, len) };
        self.start = start.unwrap_or_else(|_| out_of_memory(len));
        self.len = len;
    }
}

pub(in crate::sys) fn map(len: NonZeroUsize) -> nix::Result<NonNull<c_void>> {
    let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    // SAFETY: the kernel picks the address, so no existing mapping is replaced.
    unsafe { mmap_anonymous(None, len, access, MapFlags::MAP_PRIVATE) }
}

fn out_of_memory(len: NonZeroUsize) -> ! {
    handle_alloc_error(Layout::array::<u8>(len.get()).unwrap_or(Layout::new::<u8>()))
}

impl Deref for Pages {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the mapping is `len` readable bytes, which the kernel initialised.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr().cast(), self.len.get()) }
    }
}

impl AsRef<[u8]> for Pages {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for Pages {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`; the mapping is also writable, and `&mut self` is its only user.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr().cast(), self.len.get()) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is our own mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start, self.len.get()) };
    }
}
