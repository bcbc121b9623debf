//! Stands in for the module `restart` when its feature is off. Every start is then an ordinary one.

use std::io;
use std::sync::Arc;

use handbell_core::Context;

use super::TcpServer;
use super::bind::{Bound, Offered};
use super::listener::Listener;
use super::service::Service;
use crate::Endpoint;
use crate::reactor::Group;

/// There is no value of this type.
pub(super) enum Restart {}

pub(super) struct Startup;

impl Startup {
    pub fn begin(_: Option<Restart>) -> io::Result<(Self, Vec<Offered>)> {
        Ok((Self, Vec::new()))
    }

    pub fn refuse(&mut self, _: &io::Error) {}

    pub fn take_over(
        &mut self,
        _: &mut Context,
        _: &Arc<Group>,
        _: &[(Arc<Service>, Bound)],
    ) -> io::Result<bool> {
        Ok(false)
    }

    pub fn add_service(&mut self, _: &Service, _: Option<Endpoint>, _: &[Arc<Listener>]) {}

    pub fn await_successor(self, _: &Context, _: &TcpServer) -> io::Result<()> {
        Ok(())
    }
}
