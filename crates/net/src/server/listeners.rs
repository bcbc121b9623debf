//! `Listeners`: resumes and closes a server's listening sockets from any thread.

use std::sync::atomic::{AtomicBool, Ordering};

use handbell_core::{ChannelId, Context, EventLoopThread, Interest, LoopHandle, driver};
use parking_lot::Mutex;

/// The channels of a server's listening sockets.
#[derive(Default)]
pub(crate) struct Listeners {
    channels: Mutex<Vec<(LoopHandle, ChannelId)>>,
    closing: AtomicBool,
    /// The listeners close because another process has taken them.
    replaced: AtomicBool,
    /// Some acceptor has paused at the connection limit.
    wants_vacancy: AtomicBool,
    /// The thread that listens on the restart socket, which the servers of one loop share.
    restart: Mutex<Option<std::sync::Arc<EventLoopThread>>>,
}

impl Listeners {
    pub fn add(&self, cx: &mut Context, channel: ChannelId) {
        self.channels.lock().push((cx.handle(), channel));
        if self.are_closing() {
            cx.defer(move |cx| driver::run_channel(cx, channel));
        }
    }

    /// Has each acceptor run once more, to take what is in its backlog and close its socket.
    pub fn close(&self) {
        self.closing.store(true, Ordering::SeqCst);
        self.each(driver::run_channel);
        let restart = self.restart.lock().take();
        drop(restart);
    }

    /// Keeps `thread` until the listeners close.
    #[cfg(feature = "restart")]
    pub fn keep_until_closed(&self, thread: std::sync::Arc<EventLoopThread>) {
        let mut restart = self.restart.lock();
        if !self.are_closing() {
            *restart = Some(thread);
        }
    }

    #[cfg(feature = "restart")]
    pub fn close_as_replaced(&self) {
        self.replaced.store(true, Ordering::SeqCst);
        self.close();
    }

    pub fn are_replaced(&self) -> bool {
        self.replaced.load(Ordering::SeqCst)
    }

    pub fn are_closing(&self) -> bool {
        self.closing.load(Ordering::SeqCst)
    }

    fn each(&self, work: fn(&mut Context, ChannelId)) {
        for &(ref home, channel) in &*self.channels.lock() {
            // A loop that has quit has dropped its channels.
            let _ = home.queue_in_loop(move |cx| work(cx, channel));
        }
    }

    /// Asks for the acceptors to be resumed when a connection goes.
    pub fn await_vacancy(&self) {
        self.wants_vacancy.store(true, Ordering::SeqCst);
    }

    pub fn note_vacancy(&self) {
        let wanted = &self.wants_vacancy;
        if wanted.load(Ordering::SeqCst) && wanted.swap(false, Ordering::SeqCst) {
            self.each(|cx, channel| _ = cx.set_interest(channel, Interest::Read));
        }
    }
}
