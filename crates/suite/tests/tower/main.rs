//! Tower services, and the `router` example, as their clients see them.

mod example;
mod http1;
mod http2;
mod support;
