//! Fuzzes the TLS record layer, with a peer that has the right keys and can also damage its records.

// The included files have unit tests, which need the rest of their own crate.
#![cfg(not(test))]
#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "the target uses only a part of the files that it includes"
)]

#[path = "../../net/src/buffer"]
mod buffer {
    mod fifo;
    pub(crate) use fifo::Fifo;
}

#[path = "../../net/src/tls"]
mod tls {
    mod record;

    pub fn check(_data: &[u8]) {
        #[cfg(fuzzing)]
        record::fuzzing::check(_data);
    }
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| tls::check(data));
