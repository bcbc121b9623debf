//! Turns the README and the manual into tests, so that every Rust block in them is compiled.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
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
        } else if path.extension().is_some_and(|extension| extension == "md") {
            pages += &fs::read_to_string(path)?;
        }
    }
    fs::write(out.join("manual.md"), pages)
}
