//! The loop by itself: turns, posts, timers, channels and workers.

mod channels;
mod posts;
mod systems;
mod timers;
mod turns;
mod workers;
