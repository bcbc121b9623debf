//! Fuzzes the reader of the messages that two processes exchange in a restart.

#![no_main]

#[path = "../src/restart.rs"]
mod restart;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    restart::check(data);
});
