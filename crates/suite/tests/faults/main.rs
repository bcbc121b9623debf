//! Faults, limits and process-wide state. Each test has a child process of its own.
//!
//! Those that make system calls fail need Linux, for `LD_PRELOAD` and seccomp.

#[cfg(target_os = "linux")]
mod accepting;
mod descriptors;
#[cfg(target_os = "linux")]
mod dialling;
mod forks;
#[cfg(target_os = "linux")]
mod injected;
#[cfg(not(portable))]
mod logger;
mod process_wide;
#[cfg(not(portable))]
mod relays;
mod soak;
