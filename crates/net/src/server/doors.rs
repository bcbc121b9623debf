//! `Doors`: pauses, resumes and closes a server's listening sockets from any thread.

use std::sync::atomic::{AtomicBool, Ordering};

use handbell_core::{ChannelId, Context, Interest, LoopHandle};
use parking_lot::Mutex;

/// The channels of a server's listening sockets.
#[derive(Default)]
pub(super) struct Doors {
    channels: Mutex<Vec<(LoopHandle, ChannelId)>>,
    shut: AtomicBool,
    /// Some acceptor has paused at the connection limit.
    pub waiting: AtomicBool,
}

impl Doors {
    pub fn add(&self, cx: &mut Context, channel: ChannelId) {
        self.channels.lock().push((cx.handle(), channel));
        if self.are_shut() {
            cx.remove_channel(channel);
        }
    }

    pub fn shut(&self) {
        self.shut.store(true, Ordering::SeqCst);
        self.each(Context::remove_channel);
    }

    pub fn are_shut(&self) -> bool {
        self.shut.load(Ordering::SeqCst)
    }

    fn each(&self, work: fn(&mut Context, ChannelId)) {
        for &(ref home, channel) in &*self.channels.lock() {
            // A loop that has quit has dropped its channels.
            let _ = home.queue_in_loop(move |cx| work(cx, channel));
        }
    }

    /// Resumes the acceptors that were waiting for a connection to go.
    pub fn note_vacancy(&self) {
        if self.waiting.load(Ordering::SeqCst) && self.waiting.swap(false, Ordering::SeqCst) {
            self.each(|cx, channel| _ = cx.set_interest(channel, Interest::Read));
        }
    }
}
