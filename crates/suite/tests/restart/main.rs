//! Restarts: a second server takes over the listeners and connections of a first.
//!
//! Most tests run both servers in this process, since they share nothing but the restart socket.

mod connections;
mod failures;
mod listeners;
mod other_threads;
mod partitions;
mod processes;
mod relay;
mod restart_socket;
mod sample;
mod staying;
mod support;
