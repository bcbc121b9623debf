//! What one connection promises.

mod back_pressure;
mod blocked_loop;
mod closing;
mod deadlines;
mod draining;
mod framing;
mod framings;
mod handles;
mod holds;
mod layers;
mod misuse;
mod moves;
mod neighbours;
mod notices;
mod protocols;
mod random_walk;
mod streams;
