//! WebSockets as members of topics.

use handbell::testing::TestLoop;
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, MessageKind, WsConfig, WsRequest};
use handbell::{ContextExt, Topics, WhenSlow};

use crate::rig::*;
use crate::support::*;

fn member(topics: &Topics, kind: MessageKind) -> (Scripted, Log) {
    let topics = topics.clone();
    scripted(move |ws, line| {
        match line {
            "open" => ws.subscribe_with(&topics, "room", kind, WhenSlow::Drop),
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
    let [as_text, as_binary] = [MessageKind::Text, MessageKind::Binary]
        .map(|kind| WsTestClient::connect(&test, member(&topics, kind).0));
    let plain = test.connect(route(WsConfig::new(), Echo));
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
fn nothing_is_published_to_a_member_after_its_close_frame() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let client = WsTestClient::connect(&test, member(&topics, MessageKind::Text).0);
    client.send("close");
    topics.publish("room", "late").unwrap();
    assert_eq!(client.take(), [close(CloseCode::NORMAL, "")]);
}

fn a_client_that_subscribes_sends_masked_frames(setup: Setup) {
    let (rig, home) = (Rig::new(setup, || route(WsConfig::new(), Echo)), loop_thread(setup.0));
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
