//! Topics: on one loop under the test kit, and across loops and restarts on real sockets.

mod across_loops;
mod delivery;
mod ordering;
mod restarts;
mod slow;

use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::topics::{Framing, Subscription, Topics};
use suite::rig::{Script, echo};

/// Unlike `Framing::LINES`, a restart must be told of this one.
const LINES: Framing = Framing::new("lines", |message, wire| {
    wire.extend_from_slice(message);
    wire.push(b'\n');
});

/// Runs `work` with the server's end of `client`.
fn with_conn<R>(
    test: &TestLoop,
    client: &TestClient,
    work: impl FnOnce(&mut TcpConnection) -> R,
) -> R {
    let id = client.id();
    test.with(|cx| work(&mut cx.connection(id).unwrap()))
}

fn member(
    test: &TestLoop,
    topics: &Topics,
    names: &[&str],
    subscription: Subscription,
) -> TestClient {
    let client = test.connect(Script::new(echo));
    for name in names {
        with_conn(test, &client, |conn| conn.subscribe_with(topics, name, subscription));
    }
    client
}

/// The lines that the numbers make under [`LINES`].
fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn has_no_topics(topics: &Topics) -> bool {
    format!("{topics:?}").contains("topics: 0")
}
