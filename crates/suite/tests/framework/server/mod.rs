//! Servers and clients.

mod assignment;
mod clients;
mod hard_cases;
mod keepalive;
mod listening;
mod shutdown;
mod starting;
mod state;
mod system;
mod unfinished_work;
