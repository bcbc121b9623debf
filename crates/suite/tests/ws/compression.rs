//! permessage-deflate: its negotiation, the examples of RFC 7692, and its limits.

use handbell::testing::TestClient;
use handbell::ws::Compression::{self, ContextTakeover, Off, PerMessage};
use handbell::ws::WsConfig;
use suite::{MIB, pattern};

use crate::support::*;

const NAME: &str = "permessage-deflate";
const HELLO: &[u8] = b"\xf2\x48\xcd\xc9\xc9\x07\x00";

fn offer(compression: Compression, offer: &str) -> (TestClient, Option<String>) {
    let config = WsConfig::new().compression(compression).max_message(MIB);
    let (client, answer) = open(config, &format!("Sec-WebSocket-Extensions: {offer}\r\n"));
    assert!(answer.starts_with("HTTP/1.1 101 "));
    (client, value(&answer, "Sec-WebSocket-Extensions").map(str::to_owned))
}

#[test]
fn the_first_valid_offer_is_accepted() {
    let alone = "@; server_no_context_takeover; client_no_context_takeover";
    for (compression, offered, answer) in [
        (Off, "@", None),
        (PerMessage, "@; client_max_window_bits", Some(alone)),
        (ContextTakeover, "@; client_max_window_bits=9", Some("@")),
        (ContextTakeover, alone, Some(alone)),
        (
            ContextTakeover,
            "other, @; x, @ ; SERVER_max_window_bits = \"10\"",
            Some("@; server_max_window_bits=10"),
        ),
        (ContextTakeover, "other; x=\"a, @, b\"", None),
        (ContextTakeover, "@; server_max_window_bits", None),
        (ContextTakeover, "@; server_max_window_bits=16", None),
        (ContextTakeover, "@; client_max_window_bits=09", None),
        (ContextTakeover, "@; server_no_context_takeover=9", None),
        (ContextTakeover, "@; client_no_context_takeover; client_no_context_takeover", None),
    ] {
        let (_, found) = offer(compression, &offered.replace('@', NAME));
        assert_eq!(found, answer.map(|answer| answer.replace('@', NAME)), "{offered}");
    }
}

#[test]
fn each_form_of_hello_in_the_rfc_is_read() {
    let (client, _) = offer(ContextTakeover, &format!("{NAME}; server_no_context_takeover"));
    for payload in [
        HELLO,
        // This refers to the message before it.
        b"\xf2\x00\x11\x00\x00",
        b"\x00\x05\x00\xfa\xffHello\x00",
        b"\xf3\x48\xcd\xc9\xc9\x07\x00\x00",
        b"\xf3\x48\xcd\xc9\xc9\x07\x00",
        b"\xf2\x48\x05\x00\x00\x00\xff\xff\xca\xc9\xc9\x07\x00",
    ] {
        client.send(frame(FIN | DEFLATED | TEXT, payload));
        assert_eq!(client.take_bytes(), b"\x81\x05Hello", "{payload:x?}");
    }
}

/// `message` as a stream that ends in a final block, and that may refer to `earlier`.
fn final_block(earlier: &[u8], message: &[u8]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(message.len() * 2 + 64);
    let mut stream = flate2::Compress::new(flate2::Compression::best(), false);
    stream.set_dictionary(earlier).unwrap();
    stream.compress_vec(message, &mut payload, flate2::FlushCompress::Finish).unwrap();
    payload
}

#[test]
fn a_final_block_does_not_end_the_context() {
    // With this window the server does not compress its answers.
    let offered = format!("{NAME}; server_max_window_bits=8");
    let first = pattern(1, 50_000);
    let (far, near) = (&first[18_500..19_500], &first[49_000..]);
    let payloads = [(&[][..], &first[..]), (&first, far), (&[&first, far].concat(), near)]
        .map(|(earlier, message)| final_block(earlier, message));
    assert!(payloads[1].len() + payloads[2].len() < 200, "they refer back");

    let (client, _) = offer(ContextTakeover, &offered);
    for (payload, message) in payloads.iter().zip([&first, far, near]) {
        client.send(frame(FIN | DEFLATED | BINARY, [payload, &[0][..]].concat()));
        assert!(parse(&client.take_bytes()) == [(FIN | BINARY, message.to_vec())]);
    }

    // Without a kept context, blocks can still refer back within one message, and no further.
    let (client, _) = offer(PerMessage, &offered);
    client.send(frame(FIN | DEFLATED | BINARY, payloads.concat()));
    assert!(parse(&client.take_bytes()) == [(FIN | BINARY, [&first, far, near].concat())]);
    client.send(frame(
        FIN | DEFLATED | BINARY,
        [final_block(b"", b""), final_block(near, near)].concat(),
    ));
    assert_eq!(close_code(&client), 1007);
}

#[test]
fn only_a_kept_context_refers_to_earlier_messages() {
    let message = pattern(1, 500).repeat(2);
    for (compression, second_is_smaller) in [(PerMessage, false), (ContextTakeover, true)] {
        let (client, _) = offer(compression, NAME);
        client.send(frame(FIN | BINARY, &message).repeat(2));
        let frames = parse(&client.take_bytes());
        assert_eq!(frames[1].1.len() < frames[0].1.len(), second_is_smaller);
        let mut stream = flate2::Decompress::new(false);
        for (first, payload) in frames {
            let (payload, mut plain) =
                ([&payload[..], b"\0\0\xff\xff"].concat(), Vec::with_capacity(2000));
            stream.decompress_vec(&payload, &mut plain, flate2::FlushDecompress::Sync).unwrap();
            assert_eq!((first, &plain), (FIN | DEFLATED | BINARY, &message));
        }
    }
}

#[test]
fn the_peers_window_is_kept_to() {
    let message = pattern(1, 2000).repeat(2);
    for (bits, is_in_reach) in [(8, false), (9, false), (10, false), (12, true), (15, true)] {
        let (client, _) = offer(PerMessage, &format!("{NAME}; server_max_window_bits={bits}"));
        client.send(frame(FIN | BINARY, &message));
        assert_eq!(client.take_bytes().len() < 3000, is_in_reach, "{bits}");
    }
}

#[test]
fn a_bad_compressed_message_is_refused_before_it_ends() {
    for (code, bytes) in [
        (1009, frame(DEFLATED | BINARY, deflate(&vec![0; MIB + 1]))),
        (1009, header(DEFLATED | BINARY, 2 * MIB)),
        (1007, frame(DEFLATED | TEXT, deflate(b"ok\xff"))),
        (1007, frame(DEFLATED | BINARY, b"\xff\xff")),
        (1002, [frame(DEFLATED | TEXT, HELLO), frame(DEFLATED | MORE, "")].concat()),
        (1002, frame(FIN | DEFLATED | PING, "")),
    ] {
        let (client, _) = offer(PerMessage, NAME);
        client.send(bytes);
        assert_eq!(close_code(&client), code);
    }
}

#[test]
fn one_connection_cannot_read_the_window_of_another() {
    let (first, second) = (offer(PerMessage, NAME).0, offer(PerMessage, NAME).0);
    first.send(frame(FIN | DEFLATED | TEXT, HELLO));
    second.send(frame(FIN | DEFLATED | TEXT, b"\xf2\x00\x11\x00\x00"));
    assert_eq!(close_code(&second), 1007);
}
