//! `NotRead`: why a connection's socket is not being read.

use std::fmt;

use super::inbound::InputEnd;
use super::{Connection, Pause, Phase};

/// Why a connection's socket is not being read. It displays as a few words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum NotRead {
    /// The connection has yet to connect.
    Connecting,
    /// The connection's input has ended.
    Ended,
    /// The handler has called `pause_read`.
    Paused,
    /// The connection's protocol or relay cannot take more yet.
    Protocol,
    /// The connection's output is past the high-water mark.
    OutputFull,
    /// Too much of what the connection's callbacks have posted or published is still waiting.
    Posts,
    /// The server's buffers are past their budget.
    Budget,
    /// The connection has used up its rate.
    Rate,
    /// The connection waits for its share of the loop's time.
    Queued,
    /// The connection is changing its handler, its transport, its loop or its process.
    Changing,
}

impl fmt::Display for NotRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connecting => "it has yet to connect",
            Self::Ended => "its input has ended",
            Self::Paused => "its handler has paused it",
            Self::Protocol => "its protocol or relay cannot take more yet",
            Self::OutputFull => "its peer is not taking its output",
            Self::Posts => "too many of its posts are waiting",
            Self::Budget => "the buffer budget is overdrawn",
            Self::Rate => "it has used up its rate",
            Self::Queued => "it waits for its share of the loop",
            Self::Changing => "it is changing its handler, loop or process",
        })
    }
}

impl Connection {
    pub fn why_not_read(&self) -> Option<NotRead> {
        if self.wants_read() {
            return None;
        } else if self.phase() == Phase::Connecting {
            return Some(NotRead::Connecting);
        } else if self.inbound.end() >= InputEnd::Read || self.is_closed() {
            return Some(NotRead::Ended);
        }
        let pauses = [
            (Pause::USER, NotRead::Paused),
            (Pause::PROTOCOL, NotRead::Protocol),
            (Pause::POSTS, NotRead::Posts),
            (Pause::BUDGET, NotRead::Budget),
            (Pause::RATE, NotRead::Rate),
            (Pause::HANDSHAKE_QUEUE | Pause::WORK_QUEUE, NotRead::Queued),
            (Pause::all(), NotRead::Changing),
        ];
        let pause = pauses.into_iter().find(|&(pause, _)| self.is_paused(pause));
        Some(pause.map_or(NotRead::OutputFull, |(_, why)| why))
    }
}
