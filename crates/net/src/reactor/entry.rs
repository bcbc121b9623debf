//! `Entry`: a connection's state machine, beside the things that the machine knows nothing of.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Instant;

use handbell_core::Context;
use handbell_core::driver::{PostMeter, SocketId};

use super::connect::OnAttempt;
use super::hand_over::Successor;
use super::memory::ProtocolMemory;
use super::preamble::AfterPreamble;
use super::timers::Timer;
use super::{Follower, Handler, Membership};
use crate::conn::Connection;
use crate::rate::Throttles;
use crate::remote::MailboxReceiver;
use crate::transport::Transport;
use crate::{Address, ProxyHeader};

/// A client that follows its connection.
pub(crate) trait Owner {
    /// Once this is true, the handler gets only `on_close`.
    fn is_gone(&self) -> bool;
    fn opened(&self, now: Instant);
    fn closed(self: Rc<Self>, cx: &mut Context);
}

/// It is kept small, since every idle connection costs one.
pub(super) struct Entry {
    pub state: Connection,
    pub transport: Transport,
    /// `None` while a name is looked up, and in `on_close`.
    pub socket: Option<SocketId>,
    /// `None` while it runs, and while a preamble is read.
    pub handler: Option<Box<dyn Handler>>,
    pub peer: Address,
    pub membership: Option<Membership>,
    /// Counts the posts that its callbacks have made.
    pub meter: Option<PostMeter>,
    pub extra: Option<Box<Extra>>,
    /// It is in the list for the next flush.
    pub dirty: bool,
}

/// What most connections lack for most of their life.
#[derive(Default)]
pub(super) struct Extra {
    pub timer: Timer,
    pub mailbox: Option<MailboxReceiver>,
    pub carried: Option<Box<Carried>>,
    pub after_preamble: Option<AfterPreamble>,
    pub on_attempt: Option<OnAttempt>,
    pub owner: Option<Rc<dyn Owner>>,
    pub follower: Option<Box<dyn Follower>>,
    /// Those that take the connection over, in turn.
    pub successors: VecDeque<Successor>,
    /// One of them is on another loop.
    pub is_moving: bool,
    /// The `on_close` of a handler that has handed over is running.
    pub is_changing_handler: bool,
    pub protocol_memory: Option<Box<ProtocolMemory>>,
}

/// What few connections have, and take along when they move to another loop.
#[derive(Default)]
pub(super) struct Carried {
    pub proxy_header: Option<ProxyHeader>,
    /// Those of each [`Direction`](crate::conn::Direction).
    pub throttles: [Throttles; 2],
    /// It counts the connection against its peer until it is dropped. That comes after the
    /// throttles have given back what they had reserved.
    pub peer_slot: Option<Box<dyn Send>>,
}

impl Extra {
    /// Whether it holds nothing, so that the entry can do without it.
    pub fn is_empty(&self) -> bool {
        // Every field is named, so that a new one cannot be forgotten here.
        matches!(
            self,
            Self {
                timer: Timer::Unset,
                mailbox: None,
                carried: None,
                after_preamble: None,
                on_attempt: None,
                owner: None,
                follower: None,
                successors,
                is_moving: false,
                is_changing_handler: false,
                protocol_memory: None,
            } if successors.is_empty()
        )
    }
}

impl Entry {
    pub fn extra(&mut self) -> &mut Extra {
        self.extra.get_or_insert_default()
    }

    #[inline]
    pub fn mailbox(&mut self) -> Option<&mut MailboxReceiver> {
        self.extra.as_mut()?.mailbox.as_mut()
    }

    #[inline]
    pub fn has_follower(&self) -> bool {
        self.extra.as_ref().is_some_and(|extra| extra.follower.is_some())
    }

    #[inline]
    pub fn owner(&self) -> Option<&Rc<dyn Owner>> {
        self.extra.as_ref()?.owner.as_ref()
    }
}
