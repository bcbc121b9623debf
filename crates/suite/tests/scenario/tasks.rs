//! The server's futures: an async connection that reads for a handler, and a task that replies.

use std::time::Duration;

use handbell::prelude::*;
use handbell::task::{self, AsyncConnection};

use crate::handler::can_send;
use crate::journal::{Journal, SharedJournal};
use crate::plan::Reading;
use crate::wire::{self, FIRST_HOLD_LANE, LONGEST, LOOP_LANE};

/// Reads as the journal says until the input ends. The close follows from its return.
pub async fn read_to_end(conn: AsyncConnection, journal: SharedJournal) -> io::Result<()> {
    loop {
        let read = conn.read_with(|input| Ok(take(&mut journal.lock(), input)));
        // A read that times out is cancelled, which must lose nothing.
        let (from, len) = match task::timeout(Duration::from_millis(2), read).await {
            Ok(Ok(Some(piece))) => piece,
            // The connection has a reason of its own, or the peer has ended inside a message.
            Ok(Ok(None) | Err(_)) => return Ok(()),
            Err(_) => continue,
        };
        let reading = journal.lock().reading;
        if let Reading::Echo | Reading::EchoUntilFull = reading {
            conn.with(|conn| {
                let mut journal = journal.lock();
                let is_owed = can_send(conn, &journal);
                let number = journal.next_record(LOOP_LANE, len, is_owed);
                conn.send(wire::header(LOOP_LANE, number, from, len));
                conn.send(wire::piece(from, len));
            })?;
        }
        if let Reading::EchoUntilFull = reading {
            // This waits for room. It fails once the output has ended, and the reading goes on.
            let _ = conn.send([]).await;
        }
    }
}

/// Consumes a piece of the input, and returns where in the pattern it starts and its length.
fn take(journal: &mut Journal, input: &mut Input) -> Option<(usize, usize)> {
    let from = journal.consumed;
    journal.check(wire::is_pattern(from, input.peek()), "a task's input was lost or damaged");
    let leave = if let Reading::Leave(bytes) = journal.reading { bytes } else { 0 };
    let len = input.len().saturating_sub(leave).min(LONGEST);
    input.consume(len);
    journal.consumed += len;
    (len > 0).then_some((from, len))
}

/// Starts a task of the connection's that sends one record after `delay`.
pub fn reply_later(conn: &mut TcpConnection, journal: &mut Journal, delay: Duration, len: usize) {
    let (lane, is_owed) = (FIRST_HOLD_LANE + journal.holds_taken, can_send(conn, journal));
    journal.holds_taken += 1;
    let record = wire::record(lane, journal.next_record(lane, len, is_owed), len);
    task::spawn_for(conn, async move |reply| {
        task::sleep(delay).await;
        reply.send_owned(record)
    });
}
