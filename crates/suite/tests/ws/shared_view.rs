//! One piece of logic serves TCP, WebSocket and event-stream members, and cannot corrupt their streams.

use std::sync::mpsc;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::topics::Topics;
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, Message, WsConnection, WsHandler};
use handbell::{Framing, Payload};
use suite::http::get;
use suite::rig::{Script, echo};

/// It gives its handle to whoever sends it a message.
struct Quiet(Option<mpsc::Sender<handbell::ws::WsHandle>>);

impl WsHandler for Quiet {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        match (message, &self.0) {
            (Message::Text("binary"), _) => ws.use_binary_messages(),
            (Message::Text("move"), _) => {
                let here = ws.context().handle();
                ws.move_to(&here, |_| Self(None))?;
            }
            (_, Some(handles)) => handles.send(ws.handle()).unwrap(),
            _ => {}
        }
        Ok(())
    }
}

struct Members {
    test: TestLoop,
    terminal: TestClient,
    browser: WsTestClient,
    feed: TestClient,
}

impl Members {
    fn new() -> Self {
        let test = TestLoop::new();
        let terminal = test.connect(Script::new(|on, conn| {
            conn.set_framing(Framing::LINES);
            echo(on, conn)
        }));
        let browser = WsTestClient::connect(&test, Quiet(None));
        let feed = test.connect(Http::new(|_, reply| reply.events(None, |_, _| {})));
        feed.send(get("/"));
        assert!(feed.take_text().ends_with("\r\n\r\n:\n\n"));
        Self { test, terminal, browser, feed }
    }

    fn each(&self, mut work: impl FnMut(&mut Conn)) {
        for id in [self.terminal.id(), self.browser.client().id(), self.feed.id()] {
            self.test.with(|cx| work(&mut cx.connection(id).unwrap()));
        }
    }

    #[track_caller]
    fn expect(&self, text: &str) {
        assert_eq!(self.terminal.take_text(), format!("{text}\n"));
        assert_eq!(self.browser.take(), [Received::Text(text.into())]);
        assert_eq!(self.feed.take_text(), format!("data: {text}\n\n"));
    }
}

#[test]
fn a_message_is_framed_for_each_member_however_it_is_sent() {
    let (members, topics) = (Members::new(), Topics::new());
    members.each(|conn| conn.send_message("direct"));
    members.expect("direct");
    members.each(|conn| conn.handle().send_message("by handle").unwrap());
    members.expect("by handle");
    members.each(|conn| conn.hold().send_message("by hold").unwrap());
    members.expect("by hold");
    members.each(|conn| conn.subscribe(&topics, "room"));
    topics.publish("room", "published").unwrap();
    members.expect("published");
}

#[test]
fn a_close_comes_behind_the_last_message_in_each_members_own_way() {
    for close in [|conn: &mut Conn| conn.close(), |conn: &mut Conn| conn.handle().close().unwrap()]
    {
        let members = Members::new();
        members.each(|conn| {
            conn.send_message("bye");
            close(conn);
        });
        assert_eq!(
            members.browser.take(),
            [Received::Text("bye".into()), Received::Close(CloseCode::NORMAL, "".into())]
        );
        assert_eq!(
            [members.terminal.take_text(), members.feed.take_text()],
            ["bye\n", "data: bye\n\n"]
        );
        assert!(members.terminal.saw_eof() && members.feed.saw_eof());
    }
}

#[test]
fn raw_bytes_for_a_websocket_become_a_message() {
    let test = TestLoop::new();
    let browser = WsTestClient::connect(&test, Quiet(None));
    test.with(|cx| {
        let mut conn = cx.connection(browser.client().id()).unwrap();
        conn.send("a");
        conn.send_owned("b");
        conn.send_shared(&Payload::from("c"));
        conn.handle().send("d").unwrap();
        conn.hold().send_owned("e").unwrap();
    });
    assert_eq!(browser.take(), ["a", "b", "c", "d", "e"].map(|text| Received::Text(text.into())));
}

#[test]
fn nothing_gets_between_two_http_replies() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let client = test.connect(Http::new(|_, reply| reply.text("hello")));
    test.with(|cx| {
        let mut conn = cx.connection(client.id()).unwrap();
        conn.send("stray");
        conn.send_message("stray");
        conn.subscribe(&topics, "room");
        let refusal = conn.handle().send("stray").unwrap_err();
        assert!(refusal.to_string().contains("takes no messages"), "{refusal}");
    });
    topics.publish("room", "stray").unwrap();
    client.send(get("/"));
    let text = client.take_text();
    assert!(text.starts_with("HTTP/1.1 200") && text.ends_with("hello"), "{text}");
}

#[test]
fn a_subscription_from_before_an_upgrade_or_a_framing_follows_it() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let joined = topics.clone();
    let client = test.connect(Http::new(move |request, mut reply| {
        reply.connection_mut().subscribe(&joined, "room");
        handbell::ws::accept(request, reply, Quiet(None));
    }));
    let browser = WsTestClient::upgrade(client, handbell::ws::WsRequest::new("here", "/")).unwrap();
    topics.publish("room", "text").unwrap();
    browser.send("binary");
    browser.send("move");
    topics.publish("room", [0xff]).unwrap();
    assert_eq!(browser.take(), [Received::Text("text".into()), Received::Binary(vec![0xff])]);
}

/// Fills a stalled client's output through `$sender`, and checks the three ways to keep to its pace.
macro_rules! check_pacing {
    ($test:expr, $client:expr, $sender:expr) => {{
        let (sender, (resumed, resumptions)) = ($sender, mpsc::channel());
        $client.stall();
        assert!(!sender.is_output_full());
        let sent: Result<(), handbell::ConnClosed> = sender.send(&"x".repeat(4 << 20));
        assert!(sent.is_ok() && sender.is_output_full());
        sender.when_drained(move |sender, _| resumed.send(sender).unwrap());
        $test.with(|_| {});
        assert!(resumptions.try_recv().is_err());
        $client.resume();
        let sender = resumptions.try_recv().expect("the output has drained");
        assert!(!sender.is_output_full());
        let waiter = std::thread::spawn(move || {
            sender.send("x").and(sender.wait_until_drained()).map(|()| sender)
        });
        $test.wait_until(|| waiter.is_finished());
        let sender = waiter.join().unwrap().unwrap();
        $client.reset();
        assert_eq!(sender.send("x").unwrap_err().reason().kind(), CloseKind::Reset);
    }};
}

#[test]
fn every_sender_has_the_same_error_and_the_same_three_ways_to_pace() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(echo));
    check_pacing!(test, client, test.with(|cx| cx.connection(client.id()).unwrap().handle()));
    let client = test.connect(Script::new(echo));
    check_pacing!(test, client, test.with(|cx| cx.connection(client.id()).unwrap().hold()));

    let (give, given) = mpsc::channel();
    let browser = WsTestClient::connect(&test, Quiet(Some(give)));
    browser.send("your handle?");
    check_pacing!(test, browser.client(), given.recv().unwrap());

    let (give, given) = mpsc::channel();
    let client = test.connect(Http::new(move |_, reply| give.send(reply.stream()).unwrap()));
    client.send(get("/"));
    check_pacing!(test, client, given.recv().unwrap());

    let (give, given) = mpsc::channel();
    let client = test.connect(Http::new(move |_, reply| {
        reply.events(None, |events, _| give.send(events).unwrap())
    }));
    client.send(get("/"));
    check_pacing!(test, client, given.recv().unwrap());
}
