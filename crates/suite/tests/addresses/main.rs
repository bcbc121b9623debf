//! Addresses of every family, for TCP, Unix and UDP sockets, and the text that names them.

mod dual_stack;
mod support;
mod text;
mod udp;
mod unix;
