//! The loop by itself: turns, posts, timers, channels and workers.

mod channels;
mod posts;
mod timers;
mod turns;
mod workers;
