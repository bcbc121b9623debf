//! `CommandQueue`: the commands that wait in a mailbox, and the weight and memory of their sends.

use std::any::Any;
use std::collections::VecDeque;

use crate::buffer::{Fifo, PIECE_OVERHEAD, QueuedPayload, Usage};
use crate::conn::Sender;

/// The memory of a send beyond its bytes: its command, its post, and the allocator's rounding.
const SEND_OVERHEAD: usize = 256;
/// The part of [`SEND_OVERHEAD`] that is in the loop's queue, and so is freed only when the loop runs.
const POST_OVERHEAD: usize = 128;
/// Past this size, the bytes of small sends leave the sending thread's heap.
const MOST_ALLOCATED: usize = 16 << 10;
/// An empty queue keeps room for this many commands.
const KEPT_CAPACITY: usize = 16;

/// Runs once the kernel has taken all of a connection's output.
pub(crate) type DrainWaiter = Box<dyn FnOnce(&mut handbell_core::Context) + Send>;

/// What a handle asks of its connection.
pub(crate) enum Command {
    Send(Sender, QueuedPayload),
    SendCopy(Sender, Vec<u8>),
    /// This sender's send was refused, because output is past its cap.
    OverCap(Sender),
    Shutdown,
    Close,
    /// A close from someone other than the handler, which a protocol may carry out in its own way.
    RequestClose,
    Abort,
    Notify(Box<dyn Any + Send>),
    WhenDrained(DrainWaiter),
    ReleaseHold,
}

impl Command {
    /// What it counts for against the cap on output.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Send(_, payload) => payload.unsent().len() + PIECE_OVERHEAD,
            Self::SendCopy(_, bytes) => bytes.len() + PIECE_OVERHEAD,
            _ => 0,
        }
    }

    pub(super) fn usage(&self) -> Usage {
        match self {
            Self::Send(_, payload) => payload.usage() + Usage { own: SEND_OVERHEAD, shared: 0 },
            Self::SendCopy(_, bytes) => Usage { own: bytes.len() + SEND_OVERHEAD, shared: 0 },
            _ => Usage::default(),
        }
    }
}

/// Numbers a mailbox's commands in order.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct Ticket(u64);

impl Ticket {
    /// Comes before every command.
    pub const NONE: Self = Self(0);
    /// Comes after every command.
    pub const ALL: Self = Self(u64::MAX);
}

enum Waiting {
    /// A send of the next so many bytes of `copied`.
    Copied(Sender, usize),
    Command(Command),
}

#[derive(Default)]
pub(super) struct CommandQueue {
    waiting: VecDeque<(Ticket, Waiting)>,
    /// The bytes of small sends. An allocator keeps a heap for each thread, so with an allocation
    /// for each send, every sending thread could keep a whole budget resident.
    copied: Fifo,
    last: Ticket,
    weight: usize,
    /// The memory of the sends, apart from that of `copied`.
    usage: Usage,
}

impl CommandQueue {
    /// The weight of the sends, which is zero only if there are none.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub fn latest(&self) -> Ticket {
        self.last
    }

    pub fn usage(&self) -> Usage {
        self.usage + Usage { own: self.copied.memory(), shared: 0 }
    }

    pub fn push(&mut self, command: Command) -> Ticket {
        self.weight += command.weight();
        self.usage += command.usage();
        self.append(Waiting::Command(command))
    }

    pub fn push_copy(&mut self, sender: Sender, bytes: &[u8]) -> Ticket {
        if self.copied.len() > MOST_ALLOCATED {
            self.copied.leave_allocator();
        }
        self.copied.append(bytes);
        self.weight += bytes.len() + PIECE_OVERHEAD;
        self.usage.own += SEND_OVERHEAD;
        self.append(Waiting::Copied(sender, bytes.len()))
    }

    fn append(&mut self, waiting: Waiting) -> Ticket {
        self.last.0 += 1;
        self.waiting.push_back((self.last, waiting));
        self.last
    }

    /// Takes the next command, unless it is past `last`.
    pub fn pop(&mut self, last: Ticket) -> Option<Command> {
        self.waiting.front().filter(|(ticket, _)| *ticket <= last)?;
        let command = match self.waiting.pop_front()?.1 {
            Waiting::Command(command) => {
                self.usage -= command.usage();
                command
            }
            Waiting::Copied(sender, len) => {
                let bytes = self.copied[..len].to_vec();
                self.copied.consume(len);
                if self.copied.is_empty() {
                    self.copied = Fifo::default();
                }
                self.usage.own -= SEND_OVERHEAD;
                Command::SendCopy(sender, bytes)
            }
        };
        self.weight -= command.weight();
        if self.waiting.capacity() > KEPT_CAPACITY.max(4 * self.waiting.len()) {
            self.waiting.shrink_to(KEPT_CAPACITY.max(2 * self.waiting.len()));
        }
        Some(command)
    }

    /// Drops the sends, and keeps the other commands.
    pub fn drop_sends(&mut self) {
        let before = self.waiting.len();
        self.waiting.retain(|(_, it)| matches!(it, Waiting::Command(other) if other.weight() == 0));
        self.waiting.shrink_to_fit();
        // Their posts stay in the loop's queue, so those count until the connection closes.
        let posts = Usage { own: (before - self.waiting.len()) * POST_OVERHEAD, shared: 0 };
        (self.copied, self.weight, self.usage) = (Fifo::default(), 0, posts);
    }

    #[cfg(feature = "restart")]
    pub fn has_only_sends(&self) -> bool {
        self.waiting
            .iter()
            .all(|(_, it)| matches!(it, Waiting::Copied(..) | Waiting::Command(Command::Send(..))))
    }

    /// The bytes of all the sends in order, unless there is some other command among them.
    #[cfg(feature = "restart")]
    pub fn bytes_if_only_sends(&self) -> Option<Vec<u8>> {
        let (mut bytes, mut copied) = (Vec::new(), &*self.copied);
        for (_, waiting) in &self.waiting {
            bytes.extend_from_slice(match waiting {
                Waiting::Copied(_, len) => copied.split_off(..*len)?,
                Waiting::Command(Command::Send(_, payload)) => payload.unsent(),
                Waiting::Command(_) => return None,
            });
        }
        Some(bytes)
    }
}

#[test]
fn sends_keep_their_order_and_their_cost_returns_to_zero() {
    let mut queue = CommandQueue::default();
    let payload = QueuedPayload::new(vec![2; 300].into(), None);
    queue.push_copy(Sender::Ordinary, &[1; 10]);
    let second = queue.push(Command::Send(Sender::Hold, payload));
    queue.push_copy(Sender::Ordinary, &[3; 20]);
    let mut weights = |last| std::iter::from_fn(|| queue.pop(last)).map(|it| it.weight()).collect();
    let popped: [Vec<_>; 2] = [weights(second), weights(Ticket::ALL)];
    assert_eq!(popped, [vec![74, 364], vec![84]]);
    assert_eq!((queue.weight(), queue.usage()), (0, Usage::default()));
}
