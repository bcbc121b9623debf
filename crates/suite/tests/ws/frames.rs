//! Frames that are valid, and the code that each invalid one gets.

use handbell::testing::TestLoop;
use handbell::ws::WsConfig;
use handbell::ws::testing::{Received, WsTestClient};
use suite::{MIB, pattern};

use crate::support::*;

#[test]
fn messages_of_every_length_form_come_back() {
    let client = WsTestClient::connect(&TestLoop::new(), Echo);
    for len in [0, 1, 125, 126, 137, 138, 65_535, 65_536, 16 * MIB] {
        let message = pattern(1, len);
        client.send(&message);
        assert!(client.take() == [Received::Binary(message)], "{len}");
    }
}

#[test]
fn a_ping_between_fragments_is_answered_at_once() {
    let client = WsTestClient::connect(&TestLoop::new(), Echo);
    client.client().send([frame(TEXT, b"caf\xc3"), frame(FIN | PING, "p")].concat());
    assert_eq!(client.take(), [Received::Pong(b"p".into())]);
    client.client().send([frame(MORE, ""), frame(FIN | MORE, b"\xa9")].concat());
    assert_eq!(client.take(), [text("café")]);
}

#[test]
fn each_violation_gets_its_code_without_more_input() {
    let then = |first: Vec<u8>, second: Vec<u8>| [first, second].concat();
    for (code, bytes) in [
        (1002, b"\x81\x00".to_vec()),
        (1002, frame(FIN | 0x20 | TEXT, "")),
        (1002, frame(FIN | DEFLATED | TEXT, "")),
        (1002, frame(FIN | 3, "")),
        (1002, frame(PING, "")),
        (1002, header(FIN | PING, 126)),
        (1002, frame(FIN | MORE, "")),
        (1002, then(frame(TEXT, "a"), frame(FIN | TEXT, "b"))),
        (1002, b"\x82\xfe\x00\x05".to_vec()),
        (1002, header(FIN | BINARY, usize::MAX)),
        (1002, frame(FIN | CLOSE, [3])),
        (1002, frame(FIN | CLOSE, 1005u16.to_be_bytes())),
        (1007, frame(FIN | CLOSE, b"\x03\xe8\xff")),
        (1007, frame(FIN | TEXT, b"caf\xc3")),
        (1007, then(frame(TEXT, b"\xf4"), frame(MORE, b"\x90"))),
        (1007, frame(FIN | TEXT, b"ok\xff and more")[..9].to_vec()),
        (1009, header(FIN | BINARY, 16 * MIB + 1)),
        (1009, then(frame(BINARY, "a"), header(MORE, 16 * MIB))),
    ] {
        let (client, _) = open(WsConfig::new(), "");
        client.send(&bytes);
        assert_eq!((close_code(&client), client.saw_eof()), (code, true), "{bytes:x?}");
    }
}

#[test]
fn the_handler_learns_of_a_violation_after_the_messages_before_it() {
    let (handler, log) = silent();
    let client = connect(&TestLoop::new(), WsConfig::new().max_message(3), handler);
    client.client().send(["one", "four", "two"].map(|it| frame(FIN | TEXT, it)).concat());
    client.client().half_close();
    let closing = "closing we 1009 \"the message is too large\"";
    assert_eq!(log.take(), ["open", "one", closing, "close 1009 unclean protocol InvalidData"]);
}
