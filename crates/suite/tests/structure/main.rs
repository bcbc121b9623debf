//! The structure of the source, and what the compiler tells a user who makes a mistake.

mod compiler_messages;
mod imports;
mod one_door;

use std::fs;
use std::path::{Path, PathBuf};

/// The file at `path`, or all those in that folder.
fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.with_extension("rs")];
    }
    let paths = fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_none_or(|it| it == "rs"))
        .flat_map(|path| files_under(&path))
        .collect()
}

/// A file without its comments.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// The path after each `start`. If it has a list in braces, that is part of it.
fn paths_after<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).map(|rest| {
        let end =
            rest.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(rest.len());
        if rest[end..].starts_with('{') { rest.split(';').next().unwrap() } else { &rest[..end] }
    })
}
