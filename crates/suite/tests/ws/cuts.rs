//! However the bytes are cut, the same messages come out.

use handbell::ws::{Compression, WsConfig};
use proptest::prelude::*;

use crate::support::*;

#[derive(Clone, Debug)]
struct Sent {
    text: String,
    opcode: u8,
    is_compressed: bool,
    fragment: usize,
    has_pings: bool,
}

fn sent() -> impl Strategy<Value = Sent> {
    let opcode = prop_oneof![Just(TEXT), Just(BINARY)];
    ("[aé€😀]{0,80}", opcode, any::<bool>(), 1..400usize, any::<bool>()).prop_map(
        |(text, opcode, is_compressed, fragment, has_pings)| Sent {
            text,
            opcode,
            is_compressed,
            fragment,
            has_pings,
        },
    )
}

/// The client's bytes, and the frames that an echo server must answer with.
fn conversation(messages: &[Sent]) -> (Vec<u8>, Vec<(u8, Vec<u8>)>) {
    let (mut stream, mut answers) = (Vec::new(), Vec::new());
    for sent in messages {
        let plain = sent.text.as_bytes();
        let payload = if sent.is_compressed { deflate(plain) } else { plain.to_vec() };
        let (mut first, mut rest) =
            (sent.opcode | (DEFLATED * u8::from(sent.is_compressed)), &payload[..]);
        while let Some(fragment) = rest.split_off(..sent.fragment) {
            stream.extend(frame(std::mem::replace(&mut first, MORE), fragment));
            if sent.has_pings {
                stream.extend(frame(FIN | PING, "ping"));
                answers.push((FIN | (PING + 1), b"ping".to_vec()));
            }
        }
        stream.extend(frame(FIN | first, rest));
        answers.push((FIN | sent.opcode, plain.to_vec()));
    }
    (stream, answers)
}

fn answers(mut stream: &[u8], cuts: &[usize]) -> Vec<(u8, Vec<u8>)> {
    // With this window the server inflates, but does not compress its answers.
    let offer = "Sec-WebSocket-Extensions: permessage-deflate; server_max_window_bits=8\r\n";
    let (client, _) =
        open(WsConfig::new().compression(Compression::PerMessage).max_message(400), offer);
    for &len in cuts.iter().cycle() {
        let Some(piece) = stream.split_off(..len) else { break };
        client.send(piece);
    }
    client.send(stream);
    parse(&client.take_bytes())
}

proptest! {
    #![proptest_config(suite::seeded(200))]

    #[test]
    fn any_cut_gives_the_same_messages(
        messages in prop::collection::vec(sent(), 1..5),
        cuts in prop::collection::vec(1..40usize, 0..6),
    ) {
        let (stream, expected) = conversation(&messages);
        prop_assert_eq!(answers(&stream, &cuts), expected);
    }

    #[test]
    fn any_cut_of_a_damaged_stream_gives_the_same_answers(
        messages in prop::collection::vec(sent(), 1..5),
        cuts in prop::collection::vec(1..40usize, 1..6),
        (place, flip) in (any::<prop::sample::Index>(), 1..=255u8),
    ) {
        let (mut stream, _) = conversation(&messages);
        *place.get_mut(&mut stream) ^= flip;
        prop_assert_eq!(answers(&stream, &cuts), answers(&stream, &[]));
    }
}
