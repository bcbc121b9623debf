//! One `Framing` reads, sends and subscribes, in the formats of real protocols.

use handbell::Framing;
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::topics::Topics;
use suite::rig::{On, Script};

const LONG: &[u8] = b"--a boundary of more than fifteen bytes--";

/// Each framing, a message, and that message's frame.
fn samples() -> Vec<(Framing, Vec<u8>, Vec<u8>)> {
    let long = |before: &[u8]| [before, &[7; 300]].concat();
    vec![
        (Framing::LINES, "ding".into(), "ding\n".into()),
        (Framing::delimited(b"\r\n"), "a\nb\r".into(), "a\nb\r\r\n".into()),
        (Framing::delimited(LONG), "--a".into(), [b"--a", LONG].concat()),
        (Framing::length(1), "".into(), "\0".into()),
        (Framing::length(2), long(b""), long(b"\x01\x2c")),
        (Framing::length(8).little_endian(), "a".into(), "\x01\0\0\0\0\0\0\0a".into()),
        (
            Framing::length(4).at(1).counting_itself(),
            "QSELECT 1\0".into(),
            "Q\0\0\0\x0dSELECT 1\0".into(),
        ),
        (Framing::length(3).little_endian().adjusted(1), "\0\x0e".into(), "\x01\0\0\0\x0e".into()),
        (
            Framing::length(2).at(2).counting_itself().adjusted(-2),
            "\x03\0x".into(),
            "\x03\0\0\x05x".into(),
        ),
        (Framing::varint(), long(b""), long(b"\xac\x02")),
        (Framing::varint().at(1), b"\xc0".into(), b"\xc0\0".into()),
    ]
}

/// A client whose messages are sent back, and then published.
fn connect(framing: Framing) -> TestClient {
    let topics = Topics::new();
    TestLoop::new().connect(Script::new(move |on, conn| {
        conn.set_framing(framing);
        conn.subscribe(&topics, "all");
        if let On::Message(input) = on {
            while let Some(frame) = input.take_message(framing)? {
                conn.send(frame.wire);
                conn.send_message([frame.header, frame.body].concat());
                topics.publish("all", [frame.header, frame.body].concat())?;
            }
        }
        Ok(())
    }))
}

#[test]
fn a_frame_in_any_cuts_is_read_sent_and_published_in_its_format() {
    for (framing, message, wire) in samples() {
        let frame = Input::new(&wire).take_message(framing).unwrap().unwrap();
        assert_eq!([frame.header, frame.body].concat(), message, "{framing:?}");
        for piece in [1, 2, 3, 1000] {
            let client = connect(framing);
            wire.repeat(2).chunks(piece).for_each(|piece| client.send(piece));
            assert_eq!(client.take_bytes(), wire.repeat(6), "{framing:?}");
        }
    }
}

#[test]
fn a_frame_past_the_maximum_or_with_an_impossible_length_is_refused_at_once() {
    for (framing, start, cause) in [
        (Framing::length(2).max(9), &b"\0\x0a"[..], "a frame of 10 bytes is longer than 9"),
        (Framing::length(8).adjusted(1), &[0xff; 8], "is longer than 65536"),
        (Framing::length(4).counting_itself(), b"\0\0\0\x03", "too small"),
        (Framing::varint().max(127), b"\x80\x01", "a frame of 128 bytes"),
        (Framing::varint(), &[0x80; 10], "more than 10 bytes"),
        (Framing::delimited(b"\r\n").max(3), b"abc\rx", "longer than 3 bytes"),
        (Framing::LINES.max(3), b"abcd", "longer than 3 bytes"),
    ] {
        let client = connect(framing);
        client.send(&start[..start.len() - 1]);
        assert!(!client.saw_eof(), "{framing:?}");
        client.send(&start[start.len() - 1..]);
        client.half_close();
        let reason = client.close_reason().unwrap();
        assert!(
            reason.kind() == CloseKind::Protocol && reason.to_string().contains(cause),
            "{reason}"
        );
    }
}

#[test]
fn a_message_that_its_framing_cannot_carry_is_not_sent() {
    for (framing, message) in [
        (Framing::delimited(b"\r\n"), &b"a\r\nRCPT TO:<b>"[..]),
        (Framing::delimited(b"\n\n"), b"a\n"),
        (Framing::length(1), &[0; 256]),
        (Framing::varint().at(2), b"a"),
    ] {
        let test = TestLoop::new();
        let client = test.connect(Script::new(suite::rig::echo));
        let handle = test.with(|cx| {
            let mut conn = cx.connection(client.id()).unwrap();
            conn.set_framing(framing);
            conn.send_message(message);
            conn.handle()
        });
        assert!(
            handle.send_message(message).unwrap_err().to_string().contains("cannot send a message")
        );
        assert_eq!(client.take_bytes(), b"", "{framing:?}");
    }
}

#[test]
fn a_built_in_framing_needs_no_listing_in_a_restart() {
    struct Member(Framing, Topics);

    impl Handler for Member {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            conn.set_framing(self.0);
            conn.subscribe(&self.1, "all");
            conn.send(input.take_all());
            Ok(())
        }

        fn save(&self) -> Option<Vec<u8>> {
            Some(Vec::new())
        }
    }

    for (framing, message, wire) in samples() {
        let home = tempfile::tempdir().unwrap();
        let start = |topics: Topics| {
            let (path, kept) = (home.path().join("restart"), topics.clone());
            let restart = move |it: handbell::ServerBuilder| {
                it.restart(handbell::Restart::new(path).topics(&kept))
            };
            suite::rig::Setup::plain(suite::PLAIN_BACKEND)
                .listen_with(restart, move || Member(framing, topics.clone()))
        };
        let (old, topics) = (start(Topics::new()), Topics::new());
        let mut client = old.connect();
        client.ping();
        let _new = start(topics.clone());
        topics.publish("all", message).unwrap();
        client.expect(wire);
    }
}

#[test]
#[cfg(feature = "tower")]
fn bytes_become_a_payload_with_no_copy() {
    let bytes = bytes::Bytes::from(vec![1; 100_000]);
    assert_eq!(bytes::Bytes::from(Payload::from(bytes.clone())).as_ptr(), bytes.as_ptr());
}
