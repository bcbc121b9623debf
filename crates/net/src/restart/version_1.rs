//! Reads the messages of format 1 as those of today's format.

use std::os::fd::OwnedFd;

use handbell_core::driver::KeepAlive;
use socket2::SockRef;

use super::format::{
    Commit, ConnectionV1, Message, Origin, OutputEnd, SavedConnection, SavedHandler, SavedPiece,
};
use super::parts::FIRST_UNNAMED;

/// Format 1 ends a message of connections at this many, at this many bytes, or with a loop's last.
const FULL_BATCH: (usize, usize) = (1000, 4 << 20);

#[derive(Default)]
pub(super) struct Migration {
    /// Counts the loops whose connections have all come.
    old_loop: u32,
}

impl Migration {
    pub fn apply(&mut self, message: Message, descriptors: &[OwnedFd]) -> Message {
        match message {
            Message::StateV1(state) => Message::State(FIRST_UNNAMED.into(), state),
            Message::PartitionsV1(partitions) => {
                Message::Partitions(FIRST_UNNAMED.into(), partitions)
            }
            Message::CommitV1(changes) => Message::Commit(Commit { changes, ..Commit::default() }),
            Message::ConnectionsV1(batch) => {
                // A process of format 1 had no keep-alive by default. This fails for a Unix socket, which
                // needs none, and for a broken connection, which its first read reports.
                for socket in descriptors {
                    let _ = KeepAlive::ensure(&SockRef::from(socket));
                }
                let bytes: usize = batch
                    .iter()
                    .map(|it| it.input.len() + it.output.len() + it.handler.len())
                    .sum();
                let old_loop = self.old_loop;
                self.old_loop += u32::from(batch.len() < FULL_BATCH.0 && bytes < FULL_BATCH.1);
                Message::Connections(
                    batch.into_iter().map(|saved| connection(saved, old_loop)).collect(),
                )
            }
            other => other,
        }
    }
}

fn connection(saved: ConnectionV1, old_loop: u32) -> SavedConnection {
    let ConnectionV1 {
        service,
        peer,
        proxy_header,
        limits,
        input,
        output,
        handler,
        subscriptions,
        partition,
    } = saved;
    SavedConnection {
        service,
        origin: Origin::PlainListener,
        peer,
        proxy_header,
        limits,
        tls: None,
        input,
        wire: Default::default(),
        output: vec![SavedPiece::Bytes(output)],
        output_end: OutputEnd::Open,
        handler: SavedHandler::Saved { kind: None, was_handed_over: false, state: handler },
        framing: None,
        subscriptions: subscriptions.into_iter().map(|it| (FIRST_UNNAMED.into(), it)).collect(),
        timers: Vec::new(),
        deadline: None,
        throttles: [None; 2],
        partition,
        old_loop,
        relay: None,
    }
}
