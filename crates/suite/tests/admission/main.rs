//! A server that faces the internet: PROXY headers, admission and rates.

mod balancers;
mod examples;
mod filters;
mod headers;
mod lifetime;
mod rates;
mod rates_and_deadlines;
mod rates_on_sockets;
mod refusals;
mod rig;
