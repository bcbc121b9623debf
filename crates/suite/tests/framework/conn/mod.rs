//! What one connection promises.

mod back_pressure;
mod closing;
mod deadlines;
mod framing;
mod handles;
mod holds;
mod misuse;
mod moves;
mod neighbours;
mod random_walk;
mod streams;
