//! `Inbound`: the input that a handler has yet to consume, its end, and the reasons not to read.

use crate::buffer::Unread;

bitflags::bitflags! {
    /// The reasons for which a connection is not read. Each has one owner, which alone sets and
    /// clears it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Pause: u16 {
        /// The user called `pause_read`.
        const USER = 1;
        /// A relay, or a protocol such as HTTP, which runs as the handler, cannot take more yet.
        const PROTOCOL = 1 << 1;
        /// Too many of the posts that its callbacks made have yet to run.
        const POSTS = 1 << 2;
        /// The input is for the next handler.
        const HAND_OVER = 1 << 3;
        /// The input is for a transport that is about to start.
        const NEW_TRANSPORT = 1 << 4;
        /// The connection's handshake waits for its share of the loop's time.
        const HANDSHAKE_QUEUE = 1 << 5;
        /// The server's buffers are far past their budget, until another loop frees some.
        const BUDGET = 1 << 6;
        /// A throttle allows no more for now.
        const RATE = 1 << 7;
        /// The protocol has yielded, and its input waits for its share of the loop's time.
        const WORK_QUEUE = 1 << 8;
        /// The connection is about to go to another process, and must begin no new work here.
        const RESTART = 1 << 9;
        /// The handler's loop state has gone to another process, so what input changed would be lost.
        const STATE_MOVED = 1 << 10;
    }
}

impl Pause {
    /// The reasons that belong to the present handler, and end with it.
    pub const OF_HANDLER: Self = Self::USER.union(Self::PROTOCOL);
    /// The reasons that stop only the socket, while it waits for its share of something. Input that
    /// was read already is still delivered, and the peer's deadlines stand still.
    pub const SOCKET_ONLY: Self = Self::HANDSHAKE_QUEUE.union(Self::BUDGET).union(Self::RATE);
    /// The reasons for which even a handshake is not read.
    pub const OF_HANDSHAKE: Self = Self::HANDSHAKE_QUEUE.union(Self::RATE);
}

/// How far the end of the peer's output has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum InputEnd {
    NotYet,
    /// The poller has reported the end, and input may still wait in the kernel ahead of it.
    Reported,
    /// The end has been read, and waits behind any input that the handler has yet to see.
    Read,
    /// The handler knows of the end, or has no need to.
    Delivered,
}

/// When the handler is to be shown the unread input again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Redelivery {
    WithMoreInput,
    AfterDrain,
    /// As `Now`, unless the handler has declined the same bytes since they arrived.
    OnRequest,
    Now,
}

/// Invariant: the end of input is delivered only after all input, and nothing is delivered while
/// a pause reason blocks it.
pub(super) struct Inbound {
    /// `None` when there is no unread input, so that an idle connection holds no buffer.
    unread: Option<Box<Unread>>,
    pauses: Pause,
    end: InputEnd,
    redelivery: Redelivery,
}

impl Inbound {
    pub fn new() -> Self {
        let redelivery = Redelivery::WithMoreInput;
        Self { unread: None, pauses: Pause::empty(), end: InputEnd::NotYet, redelivery }
    }

    #[inline]
    pub fn pauses(&self) -> Pause {
        self.pauses
    }

    /// Whether there is no pause, no end, and no input to show again.
    #[inline(always)]
    pub fn is_steady(&self) -> bool {
        self.pauses.bits() | self.end as u16 | self.redelivery as u16 == 0
    }

    pub fn pause(&mut self, reason: Pause) {
        self.pauses |= reason;
    }

    /// Clears `reason` alone. A handler that resumes is shown its unread input again.
    pub fn resume(&mut self, reason: Pause) {
        if (self.pauses & reason).intersects(Pause::OF_HANDLER | Pause::HAND_OVER) {
            self.redelivery = Redelivery::Now;
        }
        self.pauses -= reason;
    }

    /// Has the unread input shown again, unless that has been done and nothing has changed since.
    pub fn request_delivery(&mut self) {
        if self.redelivery == Redelivery::WithMoreInput {
            self.redelivery = Redelivery::OnRequest;
            self.drop_futile_request();
        }
    }

    /// This keeps a handler that asks in every callback from spinning on part of a message.
    fn drop_futile_request(&mut self) {
        if self.redelivery == Redelivery::OnRequest
            && self.unread().is_some_and(Unread::is_declined)
        {
            self.redelivery = Redelivery::WithMoreInput;
        }
    }

    #[inline]
    pub fn blocks_delivery(&self) -> bool {
        !(self.pauses - Pause::SOCKET_ONLY).is_empty()
    }

    #[inline]
    pub fn unread(&self) -> Option<&Unread> {
        self.unread.as_deref()
    }

    #[inline]
    pub fn unread_len(&self) -> usize {
        self.unread().map_or(0, |unread| unread.bytes().len())
    }

    #[inline]
    pub fn redelivery(&self) -> Redelivery {
        self.redelivery
    }

    /// Whether there is input that the handler is still to be shown.
    pub fn owes_input(&self) -> bool {
        self.unread.is_some() && self.redelivery != Redelivery::WithMoreInput
    }

    /// Takes the unread input, to append to it or to give it to a new transport.
    pub fn take(&mut self) -> Option<Box<Unread>> {
        self.unread.take()
    }

    /// Takes the unread input, to show it to the handler.
    pub fn take_for_delivery(&mut self) -> Option<Box<Unread>> {
        debug_assert!(!self.blocks_delivery());
        self.redelivery = Redelivery::WithMoreInput;
        self.unread.take()
    }

    /// Stores input that is not empty. A redelivery that was asked for meanwhile is not put off.
    pub fn store(&mut self, unread: Box<Unread>, redelivery: Redelivery) {
        debug_assert!(self.unread.is_none() && !unread.bytes().is_empty());
        self.unread = Some(unread);
        if self.redelivery != Redelivery::Now && redelivery != Redelivery::WithMoreInput {
            self.redelivery = redelivery;
        }
        self.drop_futile_request();
    }

    pub fn discard(&mut self) {
        (self.unread, self.redelivery) = (None, Redelivery::WithMoreInput);
    }

    pub fn trim(&mut self) {
        if let Some(unread) = &mut self.unread {
            unread.trim();
        }
    }

    #[inline]
    pub fn end(&self) -> InputEnd {
        self.end
    }

    pub fn advance_end(&mut self, end: InputEnd) {
        debug_assert!(end < InputEnd::Delivered || !self.owes_input());
        self.end = self.end.max(end);
    }

    /// Forgets the old handler's pauses. The new one is shown the unread input, and then any end.
    pub fn change_handler(&mut self) {
        self.pauses -= Pause::OF_HANDLER | Pause::WORK_QUEUE;
        self.deliver_again();
    }

    /// Has the unread input shown again, and then any end.
    pub fn deliver_again(&mut self) {
        self.redelivery = Redelivery::Now;
        self.end = self.end.min(InputEnd::Read);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_input(redelivery: Redelivery) -> Inbound {
        let (mut inbound, mut unread) = (Inbound::new(), Box::<Unread>::default());
        unread.append_with(|bytes| bytes.append(b"tail"));
        inbound.store(unread, redelivery);
        inbound
    }

    #[test]
    fn each_layer_clears_only_its_own_pause() {
        let mut inbound = with_input(Redelivery::WithMoreInput);
        inbound.pause(Pause::USER);
        inbound.pause(Pause::PROTOCOL);
        inbound.resume(Pause::PROTOCOL);
        assert!(inbound.blocks_delivery() && inbound.pauses() == Pause::USER);
        inbound.resume(Pause::USER);
        assert!(!inbound.blocks_delivery() && inbound.owes_input());
    }

    #[test]
    fn a_resume_without_a_pause_delivers_nothing_again() {
        let mut inbound = with_input(Redelivery::WithMoreInput);
        inbound.resume(Pause::USER);
        assert!(!inbound.owes_input());
    }

    #[test]
    fn a_new_handler_sees_the_input_and_its_end_but_keeps_the_frameworks_pauses() {
        let mut inbound = with_input(Redelivery::WithMoreInput);
        inbound.advance_end(InputEnd::Delivered);
        inbound.pause(Pause::USER | Pause::POSTS);
        inbound.change_handler();
        assert!(inbound.owes_input());
        assert_eq!((inbound.end(), inbound.pauses()), (InputEnd::Read, Pause::POSTS));
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic = "owes_input"]
    fn the_end_cannot_overtake_input() {
        with_input(Redelivery::Now).advance_end(InputEnd::Delivered);
    }
}
