//! The closing handshake, its deadline, holds and the heartbeat.

use std::io;
use std::sync::mpsc;

use handbell::testing::TestLoop;
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, WsConfig, WsHold};
use handbell::{CloseKind, Limits};

use crate::support::*;

const NORMAL: CloseCode = CloseCode::NORMAL;

#[test]
fn the_peers_close_is_answered_and_nothing_follows() {
    let (handler, log) = scripted(|ws, _| {
        ws.send("said");
        Ok(())
    });
    let client = WsTestClient::connect(&TestLoop::new(), handler);
    client.client().send([frame(FIN | CLOSE, b"\x0f\xa0bye"), frame(FIN | TEXT, "late")].concat());
    assert_eq!(client.take(), [text("said"), close(CloseCode::new(4000).unwrap(), "")]);
    assert!(client.client().saw_eof());
    client.client().half_close();
    assert_eq!(log.take(), ["open", "closing peer 4000 \"bye\"", "close 4000 clean peer_closed"]);
}

#[test]
fn our_close_ends_a_pause_and_waits_for_the_answer() {
    let (handler, log) = on("open", |ws| {
        ws.pause_read();
        ws.close(NORMAL, &"é".repeat(100));
        ws.pause_read();
        ws.send("late");
        ws.handle().send("late").unwrap();
        ws.hold().send("late").unwrap();
    });
    let client = WsTestClient::connect(&TestLoop::new(), handler);
    client.send("discarded");
    client.ping("");
    assert_eq!(
        (client.take(), client.client().saw_eof()),
        (vec![close(NORMAL, &"é".repeat(61))], false)
    );
    client.close(NORMAL, "");
    assert_eq!((client.take(), client.client().saw_eof()), (vec![], true));
    client.client().half_close();
    assert_eq!(log.take()[2..], ["close 1000 clean closed"]);
}

#[test]
fn chatter_does_not_put_off_the_closing_deadline() {
    let (test, (handler, log)) = (TestLoop::new(), on("open", |ws| ws.close(NORMAL, "")));
    let client = connect(&test, WsConfig::new().heartbeat(SECOND), handler);
    for _ in 0..5 {
        assert!(!client.client().saw_eof());
        client.send("still here");
        test.advance(SECOND);
    }
    assert!(client.client().saw_eof());
    client.client().half_close();
    assert_eq!(log.take(), ["open", "closing we 1000", "close 1000 unclean peer_timeout TimedOut"]);
}

#[test]
fn an_end_without_a_close_frame_is_1006() {
    for (resets, last) in
        [(false, "close 1006 unclean truncated UnexpectedEof"), (true, "close 1006 unclean reset")]
    {
        let (handler, log) = silent();
        let client = WsTestClient::connect(&TestLoop::new(), handler);
        if resets {
            client.client().reset()
        } else {
            client.client().half_close()
        }
        assert_eq!(log.take(), ["open", "closing we 1006", last]);
    }
}

#[test]
fn the_reason_names_what_the_peer_did_and_blames_the_handler_only_for_its_own_error() {
    type Act = fn(&TestLoop, &WsTestClient);
    let cases: [(Act, _); 5] = [
        (|_, _| {}, "the input was cut short: the peer left without a Close frame"),
        (
            |_, client| client.client().send(frame(FIN | TEXT, b"\xff")),
            "the peer broke the protocol: the text is not UTF-8 (close code 1007)",
        ),
        (
            |test, _| test.advance(20 * SECOND),
            "timed out waiting for the peer: it did not answer a ping",
        ),
        (
            |test, client| {
                client.send("close");
                test.advance(5 * SECOND);
            },
            "timed out waiting for the peer: it did not answer the Close frame",
        ),
        (|_, client| client.send("fail"), "the handler failed: its own"),
    ];
    for (act, expected) in cases {
        let (handler, _) = scripted(|ws, line| {
            match line {
                "close" => ws.close(NORMAL, ""),
                "fail" => return Err(io::Error::new(io::ErrorKind::InvalidData, "its own")),
                _ => {}
            }
            Ok(())
        });
        let test = TestLoop::new();
        let client = connect(&test, WsConfig::new().heartbeat(10 * SECOND), handler);
        act(&test, &client);
        client.client().half_close();
        assert_eq!(client.client().close_reason().unwrap().to_string(), expected);
    }
}

#[test]
fn an_error_sends_1011_and_keeps_its_text_from_the_peer() {
    let (handler, _) =
        scripted(|_, line| if line == "go" { Err(io::Error::other("secret")) } else { Ok(()) });
    let client = WsTestClient::connect(&TestLoop::new(), handler);
    client.send("go");
    assert_eq!(
        (client.take(), client.client().saw_eof()),
        (vec![close(CloseCode::INTERNAL_ERROR, "")], true)
    );
}

#[test]
fn the_idle_deadline_sends_1001() {
    let test = TestLoop::new();
    let client = upgrade(
        test.connect_with(Limits::new().idle_timeout(90 * SECOND), route(WsConfig::new(), Echo)),
    );
    test.advance(89 * SECOND);
    assert_eq!(client.take(), []);
    test.advance(SECOND);
    assert_eq!(client.take(), [close(CloseCode::GOING_AWAY, "idle for too long")]);
}

fn held(test: &TestLoop) -> (WsTestClient, [WsHold; 2]) {
    let (sender, holds) = mpsc::channel();
    let (handler, _) = on("open", move |ws| sender.send([ws.hold(), ws.hold()]).unwrap());
    (WsTestClient::connect(test, handler), holds.try_recv().unwrap())
}

#[test]
fn the_close_frame_waits_for_every_hold_whoever_closes() {
    for code in [NORMAL, CloseCode::NO_STATUS, CloseCode::GOING_AWAY] {
        let test = TestLoop::new();
        let (client, holds) = held(&test);
        match code {
            NORMAL => holds[0].close(code, "").unwrap(),
            CloseCode::NO_STATUS => client.close(code, ""),
            _ => test.shutdown(100 * SECOND),
        }
        for hold in holds {
            test.advance(9 * SECOND);
            assert_eq!(client.take(), []);
            hold.send("owed").unwrap();
            assert_eq!(client.take(), [text("owed")]);
        }
        assert!(matches!(client.take()[..], [Received::Close(found, _)] if found == code));
        test.advance(4 * SECOND);
        assert_eq!(client.client().saw_eof(), code == CloseCode::NO_STATUS);
        test.advance(SECOND);
        assert!(client.client().saw_eof());
    }
}

#[test]
fn a_hold_that_is_kept_meets_the_hold_deadline() {
    let test = TestLoop::new();
    let (client, holds) = held(&test);
    holds[0].close(NORMAL, "").unwrap();
    test.advance(59 * SECOND);
    assert!(client.client().close_reason().is_none());
    test.advance(20 * SECOND);
    assert_eq!(client.client().close_reason().unwrap().kind(), CloseKind::HoldExpired);
}

#[test]
fn the_heartbeat_resets_only_a_peer_that_stays_silent() {
    let (test, (handler, log)) = (TestLoop::new(), silent());
    let client = connect(&test, WsConfig::new().heartbeat(10 * SECOND), handler);
    for answers in [true, true, false] {
        test.advance(9 * SECOND);
        assert_eq!(client.take(), []);
        test.advance(10 * SECOND);
        assert_eq!(client.take(), [Received::Ping(Vec::new())]);
        if answers {
            client.pong("");
        }
    }
    assert_eq!(log.take(), ["open", "pong ", "pong "]);
    test.advance(SECOND);
    assert_eq!(
        log.take(),
        [
            "closing we 1006 \"the peer did not answer a ping\"",
            "close 1006 unclean peer_timeout TimedOut"
        ]
    );
}

#[test]
fn the_heartbeat_does_not_blame_a_peer_that_is_not_read() {
    let (test, (handler, log)) = (TestLoop::new(), on("open", |ws| ws.pause_read()));
    let client = connect(&test, WsConfig::new().heartbeat(SECOND), handler);
    test.advance(100 * SECOND);
    assert_eq!((client.take(), log.take()), (vec![], vec!["open".to_owned()]));
}
