//! What a server costs under pressure: resident memory and CPU time, each test in a child process.
//!
//! With `PRESSURE_FULL` set, the tests use larger numbers, which want a release build.

// The figures come from `/proc`.
#![cfg(target_os = "linux")]

mod compressed;
mod input;
mod measure;
mod output;
mod scaling;
