//! WebSockets as members of topics.

use handbell::ContextExt;
use handbell::testing::TestLoop;
use handbell::topics::{Framing, Subscription, Topics};
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, WsConfig, WsRequest};

use crate::rig::*;
use crate::support::*;

fn member(topics: &Topics, subscription: Subscription) -> (Scripted, Log) {
    let topics = topics.clone();
    scripted(move |ws, line| {
        match line {
            "open" => ws.subscribe_with(&topics, "room", subscription),
            "leave" => assert!(ws.unsubscribe(&topics, "room")),
            "close" => {
                topics.publish("room", "on its way")?;
                ws.close(CloseCode::NORMAL, "");
            }
            _ => {}
        }
        Ok(())
    })
}

#[test]
fn text_binary_and_plain_members_share_a_topic() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let [as_text, as_binary] = [Subscription::new(), Subscription::new().binary()]
        .map(|it| WsTestClient::connect(&test, member(&topics, it).0));
    let plain = test.connect(suite::rig::Script::new(suite::rig::echo));
    test.with(|cx| cx.connection(plain.id()).unwrap().subscribe(&topics, "room"));
    topics.publish("room", b"a\xff").unwrap();
    assert_eq!(as_text.take(), [text("a\u{fffd}")]);
    assert_eq!(as_binary.take(), [Received::Binary(b"a\xff".into())]);
    assert_eq!(plain.take_bytes(), b"a\xff");
    as_text.send("leave");
    topics.publish("room", "b").unwrap();
    assert_eq!((as_text.take().len(), as_binary.take().len()), (0, 1));
}

#[test]
fn a_framing_makes_the_content_of_each_message() {
    const QUOTED: Framing = Framing::new("quoted", |it, out| out.extend([b"<", it, b">"].concat()));
    let (test, topics) = (TestLoop::new(), Topics::new());
    let quoted = Subscription::new().framing(QUOTED);
    let [as_text, as_binary, unquoted] = [quoted, quoted.binary(), Subscription::new()]
        .map(|it| WsTestClient::connect(&test, member(&topics, it).0));
    let plain = test.connect(suite::rig::Script::new(suite::rig::echo));
    test.with(|cx| cx.connection(plain.id()).unwrap().subscribe_with(&topics, "room", quoted));
    topics.publish("room", b"a\xff").unwrap();
    topics.publish("room", "").unwrap();
    assert_eq!(as_text.take(), [text("<a\u{fffd}>"), text("<>")]);
    assert_eq!(as_binary.take(), [&b"<a\xff>"[..], b"<>"].map(|it| Received::Binary(it.into())));
    assert_eq!(unquoted.take(), [text("a\u{fffd}"), text("")]);
    assert_eq!(plain.take_bytes(), b"<a\xff><>");
}

#[test]
fn a_close_frame_comes_after_what_was_published_before_it_and_nothing_follows() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let client = WsTestClient::connect(&test, member(&topics, Subscription::new()).0);
    client.send("close");
    topics.publish("room", "late").unwrap();
    assert_eq!(client.take(), [text("on its way"), close(CloseCode::NORMAL, "")]);
}

fn a_client_that_subscribes_sends_masked_frames(setup: Setup) {
    let (rig, home) = (setup.listen(|| route(WsConfig::new(), Echo)), loop_thread(setup.0));
    let (server, topics) = (rig.connector(), Topics::new());
    let (handler, log) = on("open", move |ws| {
        ws.subscribe(&topics, "room");
        topics.publish("room", "news").unwrap();
    });
    let client = WsConfig::new().client(WsRequest::new("localhost", "/"), handler);
    home.handle().queue_in_loop(|cx| _ = cx.connect(server, client)).unwrap();
    assert_eq!([log.next(), log.next()], ["open", "news"]);
}

on_every_setup!(a_client_that_subscribes_sends_masked_frames);
