//! The tutorial's program, with its own tests.

include!(concat!(env!("OUT_DIR"), "/tutorial.rs"));
