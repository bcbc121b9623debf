//! `StaticFiles`, as its clients see it.

mod answers;
mod cache;
mod faults;
mod site;
mod sockets;
mod spellings;
mod versions;
