//! Imports inside `handbell-net` go one way, as docs/architecture.md lists them.

use std::fs;
use std::path::{Path, PathBuf};

/// The folders from the bottom up. Each may name only those before it, and those beside it.
const LAYERS: [&[&str]; 7] = [
    &["buffer"],
    &["conn"],
    &["transport"],
    &["remote"],
    &["reactor"],
    &["topics"],
    &["client", "server"],
];

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The text after each `start`, up to the end of its statement or line.
fn statements_after<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(|rest| {
        let end = if rest.starts_with('{') { ";" } else { "\n" };
        rest.split(end).next().unwrap()
    })
}

#[test]
fn no_folder_names_one_above_it() {
    let source = suite::root().join("crates/net/src");
    let root = fs::read_to_string(source.join("lib.rs")).unwrap();
    let mut paths_seen = 0;
    for (level, folders) in LAYERS.iter().enumerate() {
        // A folder can be named directly, or through what the crate's root exports from it.
        let mut above = Vec::new();
        for folder in LAYERS[level + 1..].iter().copied().flatten() {
            let start = format!("pub use {folder}::");
            above.extend(statements_after(&root, &start).flat_map(words).map(String::from));
            above.push(folder.to_string());
        }
        for file in folders.iter().flat_map(|folder| files_under(&source.join(folder))) {
            let text = fs::read_to_string(&file).unwrap();
            let code: Vec<_> = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
            for path in statements_after(&code.join("\n"), "crate::") {
                let upward = words(path).find(|word| above.iter().any(|name| name == word));
                assert_eq!(upward, None, "in {}", file.display());
                paths_seen += 1;
            }
        }
    }
    assert!(paths_seen > 50, "only {paths_seen} imports were found");
}
