//! The first handler of a connection that has arrived in a restart.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use handbell::prelude::*;
use handbell::topics::Topics;

use crate::handler::{Actor, World};
use crate::journal::SharedJournal;

/// How many connections have moved in all the scenarios so far.
pub static COUNT: AtomicUsize = AtomicUsize::new(0);

/// Finds the connection's journal from what was saved, and hands over to an [`Actor`]. That is made
/// only in `on_open`, since a handler whose connection stays behind gets no callback at all.
pub struct Restored {
    world: Arc<World>,
    journals: Vec<SharedJournal>,
    topics: Topics,
    own: Option<SharedJournal>,
}

impl Restored {
    pub fn new(world: Arc<World>, journals: Vec<SharedJournal>, topics: Topics) -> Self {
        Self { world, journals, topics, own: None }
    }
}

impl Handler for Restored {
    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.own = Some(self.journals[usize::from(saved[0])].clone());
        Ok(())
    }

    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let shared = self.own.take().expect("no client connects after a restart");
        let actor = Actor::new(self.world.clone(), shared.clone(), None);
        let mut journal = shared.lock();
        journal.check(conn.is_restored(), "it does not know that it was restored");
        journal.is_restored = true;
        journal.handle = Some(conn.handle());
        journal.topics = self.topics.clone();
        drop(journal);
        COUNT.fetch_add(1, Relaxed);
        conn.hand_over(actor);
        Ok(())
    }

    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Err(io::Error::other("input came after a hand-over"))
    }
}
