//! WebSocket, through the public API.

mod clients;
mod closing;
mod compression;
mod cuts;
mod example;
mod flow;
mod frames;
mod handshake;
mod live;
mod logins;
mod restart;
mod rig;
mod shared_view;
mod support;
mod tasks;
mod topics;
mod turns;
