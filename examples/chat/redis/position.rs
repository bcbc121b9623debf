//! Where a server is among Redis's messages, so that the next process goes on from exactly there.
//!
//! Redis gives all its subscribers the same order. A new process subscribes, and publishes a marker.
//! Every server acknowledges that, and counts the messages behind it. The take-over waits for the
//! acknowledgements. The old process then saves its count, and the new one skips as many.

use std::collections::VecDeque;
use std::mem;

use handbell::restart::Postponement;

/// How many servers of one room may be deployed at the same moment.
const MOST_MARKERS: usize = 64;

/// A random number, with which a process recognises its own place in the order.
#[derive(Clone, Copy, PartialEq)]
pub struct Marker(pub u64);

pub struct Position {
    own: Marker,
    /// How many of the room's messages have come on the present connection.
    received: u64,
    /// The latest markers, each with the number of messages that came before it.
    markers: VecDeque<(Marker, u64)>,
    /// The number of messages up to the last that the old process has relayed.
    relayed_before: u64,
    /// The messages so far, until the server has its members.
    backlog: Option<Vec<Vec<u8>>>,
    /// The postponement is dropped when every server that got our marker has acknowledged it.
    postponement: Option<Postponement>,
    receivers: Option<u64>,
    acknowledgements: u64,
}

impl Position {
    pub fn new() -> Self {
        Self {
            own: Marker(fastrand::u64(..)),
            received: 0,
            markers: VecDeque::new(),
            relayed_before: 0,
            backlog: Some(Vec::new()),
            postponement: None,
            receivers: None,
            acknowledgements: 0,
        }
    }

    pub fn wait_with(&mut self, postponement: Postponement) {
        self.postponement = Some(postponement);
    }

    /// Lets the take-over begin, whether or not everyone has answered.
    pub fn stop_waiting(&mut self) {
        self.postponement = None;
    }

    /// The marker to publish, if a take-over waits for that.
    pub fn marker_to_send(&self) -> Option<Marker> {
        self.postponement.as_ref().map(|_| self.own)
    }

    /// Takes Redis's answer to a `PUBLISH`. The first is for our marker.
    pub fn note_receivers(&mut self, count: u64) {
        self.receivers.get_or_insert(count);
        self.check_acknowledgements();
    }

    pub fn note_acknowledgement(&mut self, marker: Marker) {
        self.acknowledgements += u64::from(marker == self.own);
        self.check_acknowledgements();
    }

    fn check_acknowledgements(&mut self) {
        if self.receivers.is_some_and(|receivers| self.acknowledgements >= receivers) {
            self.stop_waiting();
        }
    }

    pub fn note_marker(&mut self, marker: Marker) {
        self.markers.truncate(MOST_MARKERS - 1);
        self.markers.push_front((marker, self.received));
    }

    /// Returns whether to relay `message` now.
    pub fn admit(&mut self, message: &[u8]) -> bool {
        self.received += 1;
        match &mut self.backlog {
            Some(backlog) => backlog.push(message.into()),
            None => return self.received > self.relayed_before,
        }
        false
    }

    /// Whether the server has its members, and has taken the backlog.
    pub fn has_begun(&self) -> bool {
        self.backlog.is_none()
    }

    /// Returns the messages that have waited for the members, and that they have yet to get.
    pub fn take_backlog(&mut self) -> impl Iterator<Item = Vec<u8>> + use<> {
        self.backlog.take().unwrap_or_default().into_iter().skip(self.relayed_before as usize)
    }

    /// The connection has ended, and the next one has an order of its own.
    pub fn reset(&mut self) {
        let backlog = mem::take(&mut self.backlog).map(|_| Vec::new());
        *self = Self { backlog, ..Self::new() };
    }

    /// Each marker, and how many messages have come since.
    pub fn save(&self) -> impl Iterator<Item = u64> {
        self.markers.iter().flat_map(|(marker, before)| [marker.0, self.received - before])
    }

    /// If the old process has not seen our marker, it is taken to have relayed all that has come so far.
    pub fn restore(&mut self, saved: &[u64]) {
        let since = saved.as_chunks().0.iter().find(|[marker, _]| *marker == self.own.0);
        let before = self.markers.iter().find(|(marker, _)| *marker == self.own);
        self.relayed_before = match (before, since) {
            (Some((_, before)), Some([_, since])) => before + since,
            _ => self.received,
        };
    }
}
