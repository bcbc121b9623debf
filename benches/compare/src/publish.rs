//! Publishes on loops that each have topics of their own, inside this process.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use handbell::prelude::*;
use handbell::topics::Topics;
use load::Core;

const MESSAGE: &[u8] = b"8 bytes.";
const PER_TURN: usize = 1000;
const TURNS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(10);

/// What each loop has.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    /// One connection subscribes to this many topics.
    OneMember { topics: usize },
    /// Ten topics have this many members each.
    Rooms { members: usize },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Publishing {
    pub loops: usize,
    pub audience: Audience,
}

struct Member;

impl Handler for Member {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

/// Publishes to each of `names` in turn, and lets the loop deliver between the turns.
fn publish(cx: &mut Context, topics: Topics, names: Arc<[String]>, turn: usize) {
    for number in turn * PER_TURN..(turn + 1) * PER_TURN {
        topics.publish(&names[number % names.len()], MESSAGE).expect("there is no restart");
    }
    if turn + 1 < TURNS {
        let _ = cx.handle().queue_in_loop(move |cx| publish(cx, topics, names, turn + 1));
    }
}

impl Publishing {
    pub fn per_batch(self) -> usize {
        self.loops * TURNS * PER_TURN
    }

    /// Starts a loop on each of the first `cores`. Each call of the result publishes a batch, and reads all of it.
    pub fn start(self, cores: &[Core]) -> Result<impl FnMut() -> Result<()> + use<>> {
        let (topic_count, rooms, members) = match self.audience {
            Audience::OneMember { topics } => (topics, 1, 1),
            Audience::Rooms { members } => (10, 10, 10 * members),
        };
        let (topics, mut loops, mut readers) = (Topics::new(), Vec::new(), Vec::new());
        for (number, &core) in cores[..self.loops].iter().enumerate() {
            let names: Arc<[String]> =
                (0..topic_count).map(|it| format!("loop-{number}/room-{it}")).collect();
            let (topics, own) = (topics.clone(), names.clone());
            let (thread, ends) = EventLoop::builder().spawn("publish", move |cx| {
                Core::pin(&[core])?;
                let join = |member: usize| {
                    let (ours, theirs) = UnixStream::pair()?;
                    let id = cx.adopt(theirs, Member)?;
                    let mut conn = cx.connection(id).expect("it has just been made");
                    for name in own.iter().skip(member % rooms).step_by(rooms) {
                        conn.subscribe(&topics, name);
                    }
                    ours.set_read_timeout(Some(PATIENCE)).map(|()| ours)
                };
                (0..members).map(join).collect::<io::Result<Vec<_>>>()
            })?;
            readers.extend(ends);
            loops.push((thread, names));
        }
        let expected = MESSAGE.repeat(TURNS * PER_TURN / rooms);
        let mut received = expected.clone();
        Ok(move || {
            for (thread, names) in &loops {
                let (topics, names) = (topics.clone(), names.clone());
                thread.handle().queue_in_loop(move |cx| publish(cx, topics, names, 0))?;
            }
            for reader in &mut readers {
                reader.read_exact(&mut received)?;
                ensure!(received == expected, "a member got other bytes than were published");
            }
            Ok(())
        })
    }
}
