//! A chat room on tokio's `broadcast` channel, in which a member gets all its waiting lines in one write.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::broadcast::error::TryRecvError;
use tokio::sync::broadcast::{self, Receiver, Sender};

use crate::listen::Loops;
use crate::tokio_servers;

/// How many posts a member may fall behind before it is dropped.
const BACKLOG: usize = 1024;

/// What one post on the channel holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Publish {
    EachLine,
    /// All the lines of one read, which also batches the channel's work.
    EachRead,
}

#[derive(Clone, Copy, PartialEq)]
struct Member(u64);

#[derive(Clone)]
struct Post {
    from: Member,
    text: Arc<[u8]>,
}

pub fn run(loops: Loops, publish: Publish) -> Result<()> {
    let room = broadcast::Sender::new(BACKLOG);
    let joined = AtomicU64::new(0);
    tokio_servers::run(loops, |stream| {
        attend(stream, Member(joined.fetch_add(1, Ordering::Relaxed) + 1), room.clone(), publish)
    })
}

async fn attend(
    mut stream: TcpStream,
    member: Member,
    room: Sender<Post>,
    publish: Publish,
) -> Result<()> {
    let posts = room.subscribe();
    stream.write_all(b"* welcome\n").await?;
    let (reader, writer) = stream.split();
    tokio::select! {
        biased;
        result = deliver(writer, member, posts) => result,
        result = relay(reader, member, room, publish) => result,
    }
}

/// Posts the member's lines to the room.
async fn relay(
    mut reader: ReadHalf<'_>,
    from: Member,
    room: Sender<Post>,
    publish: Publish,
) -> Result<()> {
    let name = format!("guest{}: ", from.0);
    let mut input = Vec::with_capacity(4096);
    let mut text = Vec::new();
    while reader.read_buf(&mut input).await? > 0 {
        let mut start = 0;
        let mut ends = memchr::memchr_iter(b'\n', &input).peekable();
        while let Some(end) = ends.next() {
            text.extend_from_slice(name.as_bytes());
            text.extend_from_slice(&input[start..=end]);
            start = end + 1;
            if publish == Publish::EachLine || ends.peek().is_none() {
                // The speaker's own receiver keeps the channel open.
                let _ = room.send(Post { from, text: text.as_slice().into() });
                text.clear();
            }
        }
        input.drain(..start);
    }
    Ok(())
}

/// Writes the other members' posts to this one.
async fn deliver(
    mut writer: WriteHalf<'_>,
    member: Member,
    mut posts: Receiver<Post>,
) -> Result<()> {
    let mut output = Vec::new();
    loop {
        let mut post = posts.recv().await?;
        loop {
            if post.from != member {
                output.extend_from_slice(&post.text);
            }
            post = match posts.try_recv() {
                Err(TryRecvError::Empty) => break,
                next => next?,
            };
        }
        writer.write_all(&output).await?;
        output.clear();
    }
}
