//! Topics: connections subscribe by name, and any thread publishes.
//!
//! The `hub` gives each `message` to the `inbox` of every loop that has members of its topic. The
//! loop then has `deliver` queue it for its `members`. A connection's own side is `subscriber`, with
//! its `subscriptions`, and `restart` carries that to another process.

mod deliver;
mod hub;
mod inbox;
mod members;
mod message;
mod options;
#[cfg(feature = "restart")]
mod restart;
mod subscriber;
mod subscriptions;

use std::sync::Arc;
use std::{error::Error, fmt, io};

use crate::ConnId;
use hub::Hub;
pub use options::{Skipped, Subscription, WhenSlow};
#[cfg(feature = "restart")]
pub(crate) use restart::{
    Freeze, Membership as TopicMembership, restore_subscriptions, subscriptions_of,
};

const DEFAULT_LIMIT: usize = 64 << 20;

/// A set of named topics. Connections on any loop [`subscribe`](crate::Conn::subscribe),
/// and any thread publishes. A clone is a handle to the same set.
///
/// A topic's subscribers are called its members, and it exists only while it has any. All members
/// get the messages of one set in the order in which they were published, even across topics.
///
/// ```
/// use handbell::prelude::*;
/// use handbell::topics::Topics;
/// use handbell::testing::TestLoop;
///
/// struct Member(Topics);
///
/// impl Handler for Member {
///     fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
///         conn.subscribe(&self.0, "room");
///         Ok(())
///     }
///
///     fn on_message(&mut self, conn: &mut TcpConnection, _: &mut (), input: &mut Input) -> io::Result<()> {
///         Ok(self.0.publish_except("room", input.take_all(), conn.id())?)
///     }
/// }
///
/// let (test, topics) = (TestLoop::new(), Topics::new());
/// let [speaker, hearer] = [(); 2].map(|()| test.connect(Member(topics.clone())));
/// speaker.send("hello");
/// assert_eq!([speaker.take_text(), hearer.take_text()], ["", "hello"]);
/// ```
#[derive(Clone)]
pub struct Topics(Arc<Hub>);

impl Topics {
    /// A set with a [limit](Self::with_limit) of 64 MiB.
    #[must_use]
    pub fn new() -> Self {
        Self::with_limit(DEFAULT_LIMIT)
    }

    /// A set in which about `bytes` of messages may wait for any one loop. A loop that is further
    /// behind misses later messages until it has caught up, and treats the members who missed them
    /// as [slow](WhenSlow).
    ///
    /// Publishers are held back long before that, at 1 MiB or a quarter of the limit, whichever is
    /// less. A connection whose callback publishes then gets no more input until that loop has caught up,
    /// [`should_stop`](crate::Protocol::should_stop) is true for the rest of the callback, and
    /// [`wait_until_drained`](Self::wait_until_drained) blocks.
    #[must_use]
    pub fn with_limit(bytes: usize) -> Self {
        Self(Arc::new(Hub::new(bytes)))
    }

    /// Sends a copy of `message` to every present member of `topic`. It comes before whatever this
    /// thread then sends to a member, and before any later close.
    ///
    /// This does not wait for any loop or member, so a thread that publishes in bulk should pace
    /// itself with [`wait_until_drained`](Self::wait_until_drained). It blocks only while a restart
    /// sends the members, until that has succeeded or failed.
    ///
    /// # Errors
    /// If a restart has taken members to another process. The message then reaches nobody.
    pub fn publish(&self, topic: &str, message: impl AsRef<[u8]>) -> Result<(), TopicsMoved> {
        self.0.publish(topic, message.as_ref(), None)
    }

    /// As [`publish`](Self::publish), but leaves out one member, which is usually the sender.
    pub fn publish_except(
        &self,
        topic: &str,
        message: impl AsRef<[u8]>,
        except: ConnId,
    ) -> Result<(), TopicsMoved> {
        self.0.publish(topic, message.as_ref(), Some(except))
    }

    /// Blocks while any loop is [too far behind](Self::with_limit) with its messages, or is paused
    /// for a restart. This does not wait for slow members.
    ///
    /// # Panics
    /// On the thread of a loop that has members, where it could wait for ever.
    pub fn wait_until_drained(&self) {
        self.0.wait_until_drained();
    }
}

impl Default for Topics {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topics = self.0.lock().topic_count();
        f.debug_struct("Topics").field("topics", &topics).finish_non_exhaustive()
    }
}

/// A restart has taken the members of these [`Topics`] to another process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicsMoved;

impl fmt::Display for TopicsMoved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot publish: another process has taken over the subscribers")
    }
}

impl Error for TopicsMoved {}

impl From<TopicsMoved> for io::Error {
    fn from(error: TopicsMoved) -> Self {
        Self::new(io::ErrorKind::BrokenPipe, error)
    }
}
