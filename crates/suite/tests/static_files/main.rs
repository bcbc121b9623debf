//! `StaticFiles`, as its clients see it.

mod answers;
mod cache;
#[path = "../faults/child.rs"]
#[allow(dead_code, reason = "the fault tests use the rest")]
mod child;
mod faults;
#[path = "../http/support.rs"]
#[allow(dead_code, reason = "the HTTP tests use the rest")]
mod messages;
mod site;
mod sockets;
mod spellings;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests need only part of it")]
#[path = "../framework/support/mod.rs"]
mod support;
mod versions;
