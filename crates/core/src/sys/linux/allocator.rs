//! Has the C library's allocator give memory back.

/// Returns the pages of freed blocks to the system. glibc otherwise keeps them resident, in a heap
/// for each thread. This can take milliseconds. Other C libraries need no such call.
pub fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and touches only blocks that are free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
