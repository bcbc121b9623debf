//! Topics.

use handbell::topics::*;

use super::*;

implements!(Topics: Clone + Debug + Default + Send + Sync);
methods! { topic_sets, Topics:
    fn new() -> Topics;
    fn with_limit(bytes: usize) -> Topics;
    fn publish(this: &Topics, topic: &str, message: impl AsRef<[u8]>) -> Result<(), TopicsMoved>;
    fn publish_except(this: &Topics, topic: &str, message: impl AsRef<[u8]>, except: ConnId) -> Result<(), TopicsMoved>;
    fn wait_until_drained(this: &Topics);
}
implements!(TopicsMoved: Copy + Eq + std::error::Error + Into<io::Error> + Send + Sync);

methods! { subscribers, TcpConnection:
    fn subscribe(this: &mut TcpConnection, topics: &Topics, topic: &str);
    fn subscribe_with(this: &mut TcpConnection, topics: &Topics, topic: &str, subscription: Subscription);
    fn unsubscribe(this: &mut TcpConnection, topics: &Topics, topic: &str) -> bool;
}

implements!(Subscription: Copy + Debug + Default + Eq + Send + Sync);
methods! { subscriptions, Subscription:
    fn new() -> Subscription;
    fn framing(this: Subscription, framing: Framing) -> Subscription;
    fn binary(this: Subscription) -> Subscription;
    fn when_slow(this: Subscription, when_slow: WhenSlow) -> Subscription;
}

implements!(Framing: Copy + Debug + Eq + Send + Sync);
const _: Framing = Framing::new("name", |_, _| {});
const _: Framing = Framing::LINES;
methods! { framings, Framing:
    fn new(name: &'static str, encode: fn(&[u8], &mut Vec<u8>)) -> Framing;
}

implements!(WhenSlow: Copy + Debug + Default + Eq + Hash + Send + Sync);
values!(WhenSlow: Disconnect, Skip);

implements!(Skipped: Clone + Debug + Eq + Send + Sync);
methods! { skipped, Skipped:
    fn topic(this: &Skipped) -> &str;
    fn messages(this: &Skipped) -> u64;
}

methods! { restarts, Restart:
    fn topics(this: Restart, topics: &Topics) -> Restart;
    fn framings(this: Restart, framings: &'static [Framing]) -> Restart;
}
