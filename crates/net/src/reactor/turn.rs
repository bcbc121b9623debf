//! The reactor's part in each turn of its loop.

use handbell_core::driver::{Driver, Ready, Token};
use handbell_core::{Context, LoopHandle};

use super::table::{PRESENT, Reactor};
use super::{hand_over, handshake, notices, receive, settle, write};

impl Driver for Reactor {
    fn new(handle: &LoopHandle) -> Self {
        Self::with_delivery(handle, notices::deliver_mail)
    }

    fn dispatch(cx: &mut Context, events: &[(Token, Ready)]) {
        receive::dispatch(cx, events);
    }

    fn has_work(&self) -> bool {
        !self.table.dirty.is_empty() || !self.handshakes.is_empty() || !self.work.is_empty()
    }

    /// What the callbacks of `settle` send waits for the next turn, so that none can starve it.
    fn flush(cx: &mut Context) {
        let (mut reactor, mut io) = Self::with_io(cx);
        if !reactor.handshakes.is_empty() {
            handshake::serve_queue(cx);
            (reactor, io) = Self::with_io(cx);
        }
        if !reactor.work.is_empty() {
            receive::serve_work_queue(cx);
            (reactor, io) = Self::with_io(cx);
        }
        if !reactor.hand_overs.is_empty() {
            hand_over::finish_before_write(cx);
            (reactor, io) = Self::with_io(cx);
        }
        reactor.work.restart();
        reactor.allocated = 0;
        write::write_all(reactor, io);

        let (written, mut flushed_at) = (reactor.table.dirty.len(), None);
        for index in 0..written {
            settle::settle(cx, index, &mut flushed_at);
        }
        let dirty = &mut Self::of(cx).table.dirty;
        if dirty.len() == written { dirty.clear() } else { drop(dirty.drain(..written)) }
    }

    fn close(cx: &mut Context) {
        Self::flush(cx);
        // The second round is for connections that `on_close` dials.
        for _ in 0..2 {
            let table = &mut Self::of(cx).table;
            for key in table.entries.keys().collect::<Vec<_>>() {
                table.mark_dirty(key).expect(PRESENT).state.cut_short();
            }
            Self::flush(cx);
        }
    }
}
