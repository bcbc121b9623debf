//! A server that faces the internet: PROXY headers, admission and rates.

mod admission;
mod balancers;
mod examples;
mod headers;
mod lifetime;
mod rates;
mod rates_on_sockets;
mod refusals;
mod rig;
#[allow(dead_code, unused_imports, reason = "these tests need only part of it")]
#[path = "../framework/support/mod.rs"]
mod support;
