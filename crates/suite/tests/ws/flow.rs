//! Pauses, timers, back-pressure, loop state and hand-overs.

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, Message, WsConfig, WsConnection, WsHandler};
use suite::MIB;

use crate::support::*;

fn in_one_packet(client: &WsTestClient, messages: &[&str]) {
    client.client().send(messages.iter().flat_map(|it| frame(FIN | TEXT, it)).collect::<Vec<_>>());
}

#[test]
fn a_pause_stops_at_the_next_message_until_a_timer_resumes() {
    let (handler, log) = scripted(|ws, line| {
        match line {
            "pause" => {
                ws.pause_read();
                ws.set_timer(TimerKey(0), SECOND);
            }
            "timer" => {
                ws.resume_read();
                ws.ping("there?");
            }
            _ => {}
        }
        Ok(())
    });
    let test = TestLoop::new();
    let client = WsTestClient::connect(&test, handler);
    in_one_packet(&client, &["pause", "next"]);
    assert_eq!(log.take(), ["open", "pause"]);
    test.advance(SECOND);
    assert_eq!(client.take(), [Received::Ping(b"there?".into())]);
    client.pong("there?");
    assert_eq!(log.take(), ["timer", "next", "pong there?"]);
}

#[test]
fn a_full_output_holds_messages_back_until_the_drain() {
    let (handler, log) = on("more", |ws| ws.send(vec![0; 2 * MIB]));
    let client = WsTestClient::connect(&TestLoop::new(), handler);
    client.client().stall();
    in_one_packet(&client, &["more"; 5]);
    assert_eq!(log.take(), ["open", "more"]);
    client.client().resume();
    assert_eq!(client.take().len(), 5);
}

#[test]
fn pings_from_a_peer_that_never_reads_queue_little() {
    for pauses in [true, false] {
        let test = TestLoop::new();
        let limits = Limits::new().high_water(4096).pause_at_high_water(pauses);
        let client = upgrade(test.connect_with(limits, route(WsConfig::new(), Echo)));
        client.client().stall();
        client.client().send(frame(FIN | PING, [0; 125]).repeat(20_000));
        client.ping("last");
        let id = client.client().id();
        assert!(test.with(|cx| cx.connection(id).unwrap().queued_bytes()) < 8192);
        client.client().resume();
        assert_eq!(client.take().last(), Some(&Received::Pong(b"last".into())));
    }
}

#[test]
fn empty_fragments_leave_nothing_behind() {
    let limits = Limits::new().max_input(16);
    let client =
        upgrade(TestLoop::new().connect_with(limits, route(WsConfig::new().max_message(2), Echo)));
    let fragments = [frame(TEXT, "o"), frame(MORE, "").repeat(100_000), frame(FIN | MORE, "k")];
    client.client().send(fragments.concat());
    assert_eq!(client.take(), [text("ok")]);
}

#[test]
fn callbacks_are_lent_the_loops_state() {
    struct Count;

    impl WsHandler<usize> for Count {
        fn on_message(
            &mut self,
            ws: &mut WsConnection,
            total: &mut usize,
            message: Message,
        ) -> io::Result<()> {
            *total += message.as_bytes().len();
            ws.send(total.to_string());
            Ok(())
        }
    }

    let test = TestLoop::new();
    let total = LoopState::new(&test.loops(), |_, _| 0);
    for expected in ["3", "6"] {
        let boxed: Box<dyn WsHandler<usize>> = Box::new(Count);
        let client = WsTestClient::connect(&test, boxed.with_state(&total));
        client.send("abc");
        assert_eq!(client.take(), [text(expected)]);
    }
}

#[test]
fn each_successor_takes_over_in_turn_from_the_next_message() {
    let (second, second_log) =
        on("open", |ws| ws.send(ws.protocol().unwrap_or("none").to_owned().as_str()));
    let (first, first_log) = on("go", move |ws| {
        ws.hand_over(second.clone());
        ws.hand_over(Echo);
    });
    let client = WsTestClient::connect(&TestLoop::new(), first);
    in_one_packet(&client, &["go", "echoed"]);
    assert_eq!(client.take(), [text("none"), text("echoed")]);
    assert_eq!(first_log.take(), ["open", "go", "close 1006 unclean handed_over"]);
    assert_eq!(second_log.take(), ["open", "close 1006 unclean handed_over"]);
}

#[test]
fn a_successor_finishes_a_close_that_has_begun() {
    let (second, log) = on("open", |ws| ws.send("late"));
    let (first, _) = on("go", move |ws| {
        ws.hand_over(second.clone());
        ws.close(CloseCode::NORMAL, "");
    });
    let test = TestLoop::new();
    let client = WsTestClient::connect(&test, first);
    client.send("go");
    test.advance(5 * SECOND);
    assert_eq!(
        (client.take(), client.client().saw_eof()),
        (vec![close(CloseCode::NORMAL, "")], true)
    );
    assert_eq!(log.take(), ["open", "closing we 1000"]);
}
