//! What a server costs under pressure: resident memory and CPU time, each test in a child process.
//!
//! With `PRESSURE_FULL` set, the tests use larger numbers, which want a release build.

// The figures come from `/proc`.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "these tests need only part of it")]
#[path = "../faults/child.rs"]
mod child;
mod compressed;
mod input;
mod measure;
mod output;
mod scaling;
#[allow(dead_code, unused_imports, reason = "these tests need only part of it")]
#[path = "../framework/support/mod.rs"]
mod support;
