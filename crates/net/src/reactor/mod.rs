//! The reactor: a loop's connections, and their part in each turn. It makes the system calls and runs
//! the callbacks that their state machines ask for.
//!
//! Data goes one way in a turn, which `turn` lays out. `receive` reads, and gives the input to a
//! handler through `call`. The handler queues output with `send`. `write` flushes, and `settle` acts
//! on the rest.
//!
//! Each file imports only from those that are declared before it, and a test checks that.

// What a loop keeps.
mod arena;

mod callbacks;

mod group;

mod queues;

mod release;

mod entry;

mod encode;

mod table;

// Output, and the memory that it takes.
mod memory;

mod write;

mod throttle;

mod send;

mod commands;

// Handlers, and a connection's way from one to the next.
mod call;

mod notices;

mod open;

mod attach;

mod hand_over;

mod preamble;

// The steps of a turn.
mod receive;

mod handshake;

mod timers;

mod settle;

mod turn;

pub(crate) use attach::{attach, start_connecting};
pub(crate) use call::{
    MAX_POSTS, after_this_callback, hold_back_this_callback, is_held_back, run_on_close,
};
pub(crate) use callbacks::{Before, Callbacks, Owner, RelayHooks, SubscriberHooks};
pub use callbacks::{ConnEvent, Saved};
pub(crate) use entry::{Attempt, Detached, Entry, NextHandler};
pub(crate) use group::{Group, GroupListener, Membership};
#[cfg(feature = "restart")]
pub(crate) use hand_over::finish_hand_over;
pub(crate) use preamble::read_preamble;
pub(crate) use receive::receive_now;
#[cfg(feature = "restart")]
pub(crate) use receive::receive_waiting;
pub(crate) use send::Source;
pub use table::ConnId;
pub(crate) use table::{ConnRef, PRESENT, Reactor, Table, entry, mark_dirty};
