//! The inspector, and the figures that it shows.

mod connections;
mod lifetime;
mod page;
mod requests;
mod support;
