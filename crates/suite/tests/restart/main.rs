//! Restarts: a second server takes over the listeners and connections of a first.
//!
//! Most tests run both servers in this process, since they share nothing but the restart socket.

mod connections;
mod failures;
mod following;
mod listeners;
mod other_threads;
mod partitions;
mod parts;
mod processes;
mod relay;
mod restart_socket;
mod sample;
mod staying;
mod support;
mod tls;
mod tls_clients;
