//! The HTTP server, and the `http` example, as their clients see them.

mod cuts;
mod deadlines;
mod example;
mod failures;
mod files;
mod later;
mod limits;
mod refusals;
mod replies;
mod requests;
mod sized_streams;
mod streams;
mod support;
mod upgrade;
mod versions;
