//! A member who speaks muduo's chat protocol: every frame goes to everyone, unchanged.

use handbell::prelude::*;
use shared::MAX_FRAME;

use crate::room::{ROOM, Room};

pub struct FrameMember(pub LoopState<Room>);

/// Consumes the whole frames at the front of `input`, and returns them with their lengths. An
/// error is for the frame that follows them.
pub fn take_frames(input: &mut Input) -> (Vec<u8>, io::Result<()>) {
    let all = input.peek();
    let outcome = std::iter::from_fn(|| input.take_frame(MAX_FRAME).transpose())
        .try_for_each(|frame| frame.map(drop));
    (all[..all.len() - input.len()].to_vec(), outcome)
}

impl Handler<Room> for FrameMember {
    fn on_open(&mut self, conn: &mut TcpConnection, room: &mut Room) -> io::Result<()> {
        conn.subscribe(&room.topics, ROOM);
        Ok(())
    }

    fn on_message(
        &mut self,
        _: &mut TcpConnection,
        room: &mut Room,
        input: &mut Input,
    ) -> io::Result<()> {
        let (frames, outcome) = take_frames(input);
        room.announce(&self.0, frames, None);
        outcome
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}
