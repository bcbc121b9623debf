//! Imports inside `handbell-net` go one way, as docs/architecture.md lists them.

use crate::{code_of, files_under, paths_after, words};

/// The folders from the bottom up. Each may name only those before it.
const FOLDERS: [&str; 11] = [
    "buffer",
    "conn",
    "transport",
    "remote",
    "reactor",
    "api",
    "relay",
    "topics",
    "client",
    "server",
    "restart",
];

#[test]
fn no_folder_names_one_above_it() {
    let source = suite::root().join("crates/net/src");
    let root = code_of(&source.join("lib.rs"));
    let mut paths_seen = 0;
    for (level, folder) in FOLDERS.iter().enumerate() {
        // A folder can be named directly, or through what the crate's root exports from it.
        let mut above = Vec::new();
        for folder in &FOLDERS[level + 1..] {
            let start = format!("pub use {folder}::");
            above.extend(paths_after(&root, &start).flat_map(words).map(String::from));
            above.push(folder.to_string());
        }
        for file in files_under(&source.join(folder)) {
            for path in paths_after(&code_of(&file), "crate::") {
                let upward = words(path).find(|word| above.iter().any(|name| name == word));
                assert_eq!(upward, None, "in {}", file.display());
                paths_seen += 1;
            }
        }
    }
    assert!(paths_seen > 50, "only {paths_seen} imports were found");
}

#[test]
fn each_file_of_the_reactor_imports_only_from_those_that_are_declared_before_it() {
    let folder = suite::root().join("crates/net/src/reactor");
    let root = code_of(&folder.join("mod.rs"));
    let order: Vec<_> = paths_after(&root, "mod ").collect();
    assert!(order.len() > 10, "{order:?}");
    for (level, name) in order.iter().enumerate() {
        for file in files_under(&folder.join(name)) {
            // Inside a folder, `super` is that folder, except in its `mod.rs`.
            let is_inner = file.parent() != Some(&folder) && !file.ends_with("mod.rs");
            for path in
                paths_after(&code_of(&file), if is_inner { "crate::reactor::" } else { "super::" })
            {
                let modules = if path.starts_with('{') { usize::MAX } else { 1 };
                for module in words(path).take(modules) {
                    assert!(
                        order[..level].contains(&module),
                        "{} imports {module}",
                        file.display()
                    );
                }
            }
        }
    }
}
