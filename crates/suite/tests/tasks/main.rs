//! Futures on the loop: tasks, async connections, and libraries that need tokio.

mod connection_tasks;
mod ends;
mod libraries;
mod limits;
mod reading;
mod rig;
mod runtimes;
mod shutdown;
mod sockets;
mod spawning;
