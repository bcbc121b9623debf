//! The HTTP server, and the `http` example, as their clients see them.

mod access_log;
mod api_example;
mod blocked_loop;
#[path = "../faults/child.rs"]
#[allow(dead_code, reason = "the fault tests use the rest")]
mod child;
mod cuts;
mod deadlines;
mod deploys;
mod events;
mod example;
mod failures;
mod files;
mod hooks;
mod later;
mod later_headers;
mod layers;
mod limits;
mod memory;
mod nginx;
mod quiet_routes;
mod refusals;
mod replies;
mod requests;
mod restarts;
mod rig;
mod shutdown;
mod sized_streams;
mod slow_routes;
mod streams;
mod support;
mod upgrade;
mod versions;
mod watches;
