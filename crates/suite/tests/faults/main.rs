//! Faults, limits and process-wide state. Each test has a child process of its own.

mod accepting;
mod child;
mod descriptors;
mod dialling;
mod forks;
mod injected;
mod logger;
mod process_wide;
mod soak;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests need only part of it")]
#[path = "../framework/support/mod.rs"]
mod support;
