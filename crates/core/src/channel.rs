//! `Channel`: a callback for any descriptor.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;
use std::{io, mem};

use slotmap::SlotMap;

use crate::error::explain;
use crate::handle::LoopId;
use crate::io::{Key, Source};
use crate::readiness::Ready;
use crate::sys::Token;
use crate::{Context, Interest, TimerId, Trigger};

/// Any descriptor, with what to wait for on it. The loop owns it once it is registered.
///
/// What cannot be waited for, such as a regular file, counts as always ready. The descriptor's
/// blocking mode is left as it is. A channel whose callback panics is removed.
///
/// ```
/// use std::io::{Read, Write};
/// use handbell::{Channel, EventLoop};
///
/// let mut event_loop = EventLoop::new()?;
/// let (reader, mut writer) = std::io::pipe()?;
/// Channel::new(reader).register(event_loop.context(), |mut reader, event, cx| {
///     if matches!(reader.read(&mut [0; 512]), Ok(0) | Err(_)) {
///         cx.remove_channel(event.channel());
///         cx.quit();
///     }
/// })?;
/// writer.write_all(b"ding")?;
/// drop(writer);
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
#[must_use = "a channel does nothing until it is registered"]
pub struct Channel<F> {
    fd: F,
    interest: Interest,
    trigger: Trigger,
    timeout: Option<Duration>,
}

/// Names a registered [`Channel`], whose example shows one in use. It goes stale on removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ChannelId {
    owner: LoopId,
    key: Key,
}

/// Why a [`Channel`]'s callback runs. Several reasons can hold at once. See the example there.
#[derive(Clone, Copy, Debug)]
pub struct Event {
    channel: ChannelId,
    ready: Ready,
}

impl Event {
    /// The channel whose callback this is.
    #[must_use]
    pub fn channel(&self) -> ChannelId {
        self.channel
    }

    /// There is something to read.
    #[must_use]
    pub fn is_readable(&self) -> bool {
        self.ready.contains(Ready::READ)
    }

    /// There is room to write.
    #[must_use]
    pub fn is_writable(&self) -> bool {
        self.ready.contains(Ready::WRITE)
    }

    /// A socket's peer has ended its output. Reported along with read interest.
    #[must_use]
    pub fn is_peer_closed(&self) -> bool {
        self.ready.contains(Ready::PEER_CLOSED)
    }

    /// The other end is gone, though there may be input left to read.
    #[must_use]
    pub fn is_hang_up(&self) -> bool {
        self.ready.contains(Ready::HANG_UP)
    }

    /// The descriptor has an error.
    #[must_use]
    pub fn is_error(&self) -> bool {
        self.ready.contains(Ready::ERROR)
    }

    /// Nothing has happened for the length of the channel's timeout.
    #[must_use]
    pub fn is_timeout(&self) -> bool {
        self.ready.contains(Ready::TIMEOUT)
    }
}

impl<F: AsFd + 'static> Channel<F> {
    /// A level-triggered channel with read interest and no timeout.
    pub fn new(fd: F) -> Self {
        Self { fd, interest: Interest::Read, trigger: Trigger::Level, timeout: None }
    }

    /// Says what to wait for. [`Context::set_interest`] changes it later.
    pub fn interest(self, interest: Interest) -> Self {
        Self { interest, ..self }
    }

    /// Says when a ready descriptor gets its callback.
    pub fn trigger(self, trigger: Trigger) -> Self {
        Self { trigger, ..self }
    }

    /// Also runs the callback each time that this long passes without an event.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Puts the channel on the loop. The callback gets a shared reference to the descriptor, so
    /// that it cannot close it. Files, pipes and sockets can all be read and written through one.
    ///
    /// # Errors
    /// If the back end cannot give the trigger, or cannot watch the descriptor.
    pub fn register(
        self,
        cx: &mut Context,
        mut callback: impl FnMut(&F, Event, &mut Context) + 'static,
    ) -> io::Result<ChannelId> {
        let Self { fd, interest, trigger, timeout } = self;
        let key = cx.channels.entries.insert(Entry {
            fd: fd.as_fd().as_raw_fd(),
            interest: Interest::None,
            trigger,
            timeout,
            timer: None,
            callback: Some(Box::new(move |event, cx| callback(&fd, event, cx))),
        });
        let id = ChannelId { owner: cx.handle.id(), key };
        cx.set_interest(id, interest).inspect_err(|_| cx.remove_channel(id))?;
        cx.restart_timeout(key);
        Ok(id)
    }
}

type Callback = Box<dyn FnMut(Event, &mut Context)>;

struct Entry {
    fd: RawFd,
    interest: Interest,
    trigger: Trigger,
    timeout: Option<Duration>,
    timer: Option<TimerId>,
    /// The callback owns the descriptor. This is `None` while it runs.
    callback: Option<Callback>,
}

#[derive(Default)]
pub(crate) struct Channels {
    entries: SlotMap<Key, Entry>,
    /// The channels that have an interest, and whose descriptor the poller cannot wait for.
    always_ready: Vec<Key>,
}

impl Channels {
    #[inline]
    pub fn has_always_ready(&self) -> bool {
        !self.always_ready.is_empty()
    }

    pub fn is_reading(&self, channel: ChannelId) -> bool {
        self.entries
            .get(channel.key)
            .is_some_and(|entry| entry.interest.conditions().contains(Ready::READ))
    }

    pub fn add_always_ready(&self, found: &mut Vec<(Token, Ready)>) {
        let ready = Ready::READ | Ready::WRITE;
        found.extend(self.always_ready.iter().map(|&key| (Source::Channel(key).token(), ready)));
    }
}

impl Context {
    /// Changes what a channel waits for. This is also how a one-shot channel is armed again.
    ///
    /// # Errors
    /// If the channel is not on this loop, or the back end cannot watch it.
    pub fn set_interest(&mut self, channel: ChannelId, interest: Interest) -> io::Result<()> {
        let Channels { entries, always_ready } = &mut self.channels;
        let Some(entry) =
            entries.get_mut(channel.key).filter(|_| channel.owner == self.handle.id())
        else {
            return Err(io::Error::new(io::ErrorKind::NotFound, "no such channel on this loop"));
        };
        let watch =
            Source::Channel(channel.key).watch(entry.fd, interest.conditions(), entry.trigger);
        let poller = self.io.poller();
        let changed = match (entry.interest, interest) {
            (Interest::None, Interest::None) => Ok(()),
            (Interest::None, _) => poller.add(watch).or_else(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    always_ready.push(channel.key);
                    Ok(())
                }
                _ => Err(error),
            }),
            (_, Interest::None) => {
                always_ready.retain(|&key| key != channel.key);
                poller.remove(entry.fd);
                Ok(())
            }
            _ if always_ready.contains(&channel.key) => Ok(()),
            _ => poller.modify(watch),
        };
        changed.map_err(|error| {
            explain(format_args!("cannot watch descriptor {}", entry.fd), error)
        })?;
        entry.interest = interest;
        Ok(())
    }

    /// Stops a channel's callbacks at once, and drops its descriptor. If the channel's own callback
    /// calls this, the descriptor is dropped when that callback returns. Does nothing if the
    /// channel is not on this loop.
    pub fn remove_channel(&mut self, channel: ChannelId) {
        if self.set_interest(channel, Interest::None).is_ok()
            && let Some(Entry { timer: Some(timer), .. }) =
                self.channels.entries.remove(channel.key)
        {
            self.cancel(timer);
        }
    }

    pub(crate) fn remove_all_channels(&mut self) {
        let keys: Vec<_> = self.channels.entries.keys().collect();
        for key in keys {
            let channel = ChannelId { owner: self.handle.id(), key };
            self.contain("a channel", |cx| cx.remove_channel(channel));
        }
    }

    pub(crate) fn dispatch_channel(&mut self, key: Key, ready: Ready) {
        // An earlier callback of this turn may have removed the channel, or changed its interest.
        let Some(entry) = self.channels.entries.get(key) else { return };
        let ready = ready.wanted_by(entry.interest);
        if !ready.is_empty() {
            let channel = ChannelId { owner: self.handle.id(), key };
            if entry.trigger == Trigger::OneShot {
                self.set_interest(channel, Interest::None).expect("removal cannot fail");
            }
            self.call_channel(Event { channel, ready });
        }
    }

    pub(crate) fn run_channel(&mut self, channel: ChannelId) {
        self.call_channel(Event { channel, ready: Ready::empty() });
    }

    fn call_channel(&mut self, event: Event) {
        let key = event.channel.key;
        let entry = self.channels.entries.get_mut(key);
        let Some(mut callback) = entry.and_then(|entry| entry.callback.take()) else { return };
        if self.contain("a channel", |cx| callback(event, cx)).is_none() {
            self.remove_channel(event.channel);
        }
        match self.channels.entries.get_mut(key) {
            Some(entry) => entry.callback = Some(callback),
            None => _ = self.contain("a channel", |_| drop(callback)),
        }
        self.restart_timeout(key);
    }

    fn restart_timeout(&mut self, key: Key) {
        let Some(timeout) = self.channels.entries.get(key).and_then(|entry| entry.timeout) else {
            return;
        };
        let channel = ChannelId { owner: self.handle.id(), key };
        let event = Event { channel, ready: Ready::TIMEOUT };
        let timer = Some(self.run_after(timeout, move |cx| cx.call_channel(event)));
        let entry = self.channels.entries.get_mut(key).expect("found above");
        if let Some(old) = mem::replace(&mut entry.timer, timer) {
            self.cancel(old);
        }
    }
}
