//! `--framing length`, which is muduo's chat protocol: every frame goes to everyone, unchanged.

use std::sync::Arc;

use handbell::prelude::*;
use shared::FramingKind;

use crate::room::{ROOM, Room};

pub struct FrameMember(pub Arc<Room>);

impl Handler for FrameMember {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.subscribe(&self.0.topics, ROOM);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while !conn.protocol().should_stop()
            && let Some(frame) = input.take_message(FramingKind::Length.framing())?
        {
            self.0.announce(frame.wire, None);
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
