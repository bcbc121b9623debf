//! The connections' part in each turn of the loop, and in its end.

use std::mem;

use handbell_core::driver::{self, Batch, Driver, Key, Ready};
use handbell_core::{Context, LoopHandle};

use super::table::Table;
use super::{read, settle, write};

impl Driver for Table {
    fn new(handle: &LoopHandle) -> Self {
        Self::new(handle)
    }

    fn dispatch(cx: &mut Context, events: &[(Key, Ready)]) {
        for batch in events.chunks(Batch::SIZE) {
            read::handle_events(cx, batch);
        }
    }

    /// What the callbacks of `settle` send waits for the next turn, so that none can starve it.
    fn flush(cx: &mut Context) {
        let (table, io) = driver::get_mut::<Self>(cx);
        if table.listed.is_empty() {
            return;
        }
        let mut keys = mem::replace(&mut table.listed, mem::take(&mut table.flushing));
        write::write_all(table, io, &keys);
        for key in keys.drain(..) {
            settle::settle(cx, key);
        }
        Self::of(cx).flushing = keys;
    }

    fn has_work(&self) -> bool {
        !self.listed.is_empty()
    }

    fn close(cx: &mut Context) {
        Self::flush(cx);
        // The second round is for connections that `on_close` dials.
        for _ in 0..2 {
            let table = Self::of(cx);
            for key in table.keys_where(|_| true) {
                table.touch(key).expect("just listed").cut_short();
            }
            Self::flush(cx);
        }
    }
}
