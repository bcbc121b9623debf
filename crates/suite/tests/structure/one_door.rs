//! Our own protocols use only what `handbell` exports to everyone.

use std::collections::BTreeSet;

use crate::{code_of, files_under, paths_after, words};

/// What static files need from inside, and why.
const STATIC_FILES: &[(&str, &str)] = &[
    ("FileRoot", "opens a path beneath a directory, with calls that differ between systems"),
    ("FileError", "is the error of those calls"),
    ("Blocking", "says whether such a call may wait for the disk"),
    ("read_file", "reads a file only if it is in the page cache"),
    ("prefetch", "brings a file into the page cache on a worker"),
    ("SpareDescriptors", "has the cache close its files when accepting runs out of descriptors"),
    ("LoopId", "names the loop that a cache belongs to"),
    ("loop_id", "gives that name"),
    ("LogLimit", "bounds how often a failure is logged"),
    ("explain", "puts what failed in front of an error"),
];

/// What the executor and async connections need from inside, and why.
const ASYNC: &[(&str, &str)] = &[
    ("Pulled", "takes stored input between callbacks, and polls a task as a callback"),
    ("EndWatch", "wakes a task when its connection ends, on whichever loop"),
    ("placeholder", "lets the context move into a thread-local for the time of a poll"),
    ("contain", "applies the loop's panic policy to a task"),
    ("turn_budget", "bounds the polls of one turn"),
    ("PostMeter", "keeps a wake from counting as a connection's post"),
    ("DropGuard", "drops the tasks when their loop ends"),
    ("has_quit", "tells a cancelled task from one whose loop has ended"),
    ("RequestScope", "marks the tasks that a request has spawned"),
    ("start_request_task", "has a shutdown wait for such a task"),
    ("hold_while_running", "keeps the loop's thread inside a tokio runtime"),
    ("fail", "stops a loop whose runtime could never run"),
];

/// What the code under `path` takes from core or net, and `handbell` does not export.
fn private_names(path: &str) -> BTreeSet<String> {
    let crates = suite::root().join("crates");
    let facade = code_of(&crates.join("handbell/src/lib.rs"));
    let starts = ["handbell_core::", "handbell_net::"];
    let exported: Vec<_> =
        starts.iter().flat_map(|start| paths_after(&facade, start)).flat_map(words).collect();
    let testing = ["TestLoop", "TestClient"];

    let mut names = BTreeSet::new();
    for file in files_under(&crates.join(path)) {
        let code = code_of(&file);
        for path in starts.iter().chain(&["driver::"]).flat_map(|start| paths_after(&code, start)) {
            let items = path.split(',').filter_map(|item| {
                // The first word names the item, and any further ones its methods or variants.
                words(item).find(|word| !["driver", "self", "testing"].contains(word))
            });
            names.extend(
                items
                    .filter(|it| !exported.contains(it) && !testing.contains(it))
                    .map(String::from),
            );
        }
    }
    names
}

fn listed(list: &[(&str, &str)]) -> BTreeSet<String> {
    list.iter().map(|(name, _reason)| name.to_string()).collect()
}

#[test]
fn http_and_websocket_use_nothing_private() {
    for path in ["http/src/lib", "http/src/proto", "http/src/server", "ws/src"] {
        assert_eq!(private_names(path), BTreeSet::new(), "in {path}");
    }
    assert_eq!(private_names("http/src"), listed(STATIC_FILES));
}

#[test]
fn async_uses_only_what_is_listed() {
    assert_eq!(private_names("async/src"), listed(ASYNC));
}
