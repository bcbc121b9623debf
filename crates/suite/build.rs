//! Turns the README and the manual into tests, so that every Rust block in them is compiled.
//! It also gives the tests the `portable` and `kqueue` flags, as core's build script sets them.

use std::path::Path;
use std::{env, fs, io};

fn set_flags() {
    println!("cargo::rustc-check-cfg=cfg(portable, kqueue)");
    println!("cargo::rerun-if-env-changed=HANDBELL_SYS");
    let is_linux = env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    match env::var("HANDBELL_SYS").unwrap_or_default().as_str() {
        "" if is_linux => {}
        "portable" if is_linux => println!("cargo::rustc-cfg=portable"),
        _ => println!("cargo::rustc-cfg=portable\ncargo::rustc-cfg=kqueue"),
    }
}

/// Ends each Rust block that has no `main` with an `Ok`, which a reader of the page need not see.
fn allow_question_marks(page: &str) -> String {
    let end = |part: &str| match part.starts_with("rust") && !part.contains("fn main(") {
        true => format!("{part}Ok::<(), std::io::Error>(())\n"),
        false => part.to_owned(),
    };
    page.split("```").map(end).collect::<Vec<_>>().join("```")
}

fn main() -> io::Result<()> {
    set_flags();
    let (root, out) = (Path::new("../.."), env::var_os("OUT_DIR").expect("cargo sets it"));
    let out = Path::new(&out);
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");

    // The README's program would listen for ever.
    let mut pages =
        fs::read_to_string(root.join("README.md"))?.replace("```rust\n", "```rust,no_run\n");
    for entry in fs::read_dir(root.join("docs"))? {
        let path = entry?.path();
        if path.ends_with("tutorial.md") {
            // Its blocks are the parts of one program.
            let page = fs::read_to_string(path)?;
            let blocks =
                page.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
            fs::write(out.join("tutorial.rs"), blocks.collect::<String>())?;
        } else if path.ends_with("libraries.md") && env::var_os("CARGO_FEATURE_TOWER").is_none() {
            continue;
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages += &allow_question_marks(&fs::read_to_string(path)?);
        }
    }
    fs::write(out.join("manual.md"), pages)
}
