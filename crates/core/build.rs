//! Chooses the modules of `sys`, from the target and from the variable `HANDBELL_SYS`.
//!
//! A variable that this script reads rebuilds only this crate and those that use it. A `--cfg` in
//! `RUSTFLAGS` would rebuild every dependency too.

use std::env;

fn main() {
    println!("cargo::rustc-check-cfg=cfg(portable, kqueue)");
    println!("cargo::rerun-if-changed=build.rs\ncargo::rerun-if-env-changed=HANDBELL_SYS");
    let system = env::var("CARGO_CFG_TARGET_OS").expect("cargo sets it");
    let switch = env::var("HANDBELL_SYS").unwrap_or_default();
    match (system.as_str(), switch.as_str()) {
        ("linux", "") => {}
        ("linux", "portable") => println!("cargo::rustc-cfg=portable"),
        ("linux", "libkqueue") | ("macos" | "freebsd", "" | "portable") => {
            println!("cargo::rustc-cfg=portable\ncargo::rustc-cfg=kqueue");
        }
        (_, "") => {
            println!("cargo::error=handbell supports Linux, macOS and FreeBSD, not {system}")
        }
        _ => println!(
            "cargo::error=HANDBELL_SYS is {switch:?}: it can be portable, or on Linux libkqueue"
        ),
    }
}
