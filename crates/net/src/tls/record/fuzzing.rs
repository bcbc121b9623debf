//! The check that the fuzz target and a seeded test both make.

use rustls::{CipherSuite, ContentType};

use super::{HEADER, Keys, RecordLayer, Suite};
use crate::buffer::Fifo;

const SUITES: [(CipherSuite, usize); 4] = [
    (CipherSuite::TLS13_AES_128_GCM_SHA256, 32),
    (CipherSuite::TLS13_CHACHA20_POLY1305_SHA256, 32),
    (CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, 44),
    (CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, 44),
];

/// Reads `script` as a list of records to seal, some of which are then damaged. The outcome must not
/// depend on how the stream is cut, or on restarts, and nothing may be delivered from a damaged record on.
pub fn check(script: &[u8]) {
    let Some((&[suite, cut], mut script)) = script.split_first_chunk() else { return };
    let (suite, secret_len) = SUITES[usize::from(suite) % SUITES.len()];
    let keys = || Keys::new(Suite::new(suite).unwrap(), vec![7; secret_len].into(), 0).unwrap();
    let (mut peer, mut wire, mut most_data, mut is_damaged) = (keys(), Fifo::default(), 0, false);
    while let Some((&[action, kind, len], rest)) = script.split_first_chunk() {
        let (content, start);
        ((content, script), start) =
            (rest.split_at(rest.len().min(usize::from(len % 16))), wire.len());
        let kind = [0, 20, 21, 22, 23, 23, 23, kind][usize::from(kind % 8)];
        peer.seal(ContentType::from(kind), content, &mut wire).unwrap();
        match action % 32 {
            0 if peer.suite().is_tls13() => peer.update(),
            1 => {
                let body = wire.tail_mut(start + HEADER);
                body[usize::from(len) % body.len()] ^= 1;
                is_damaged = true;
            }
            2 => {
                wire.truncate(start);
                wire.append(&[content, &[0]].concat());
                is_damaged = true;
            }
            _ => {}
        }
        most_data += if is_damaged { 0 } else { content.len() };
    }

    let [whole, in_pieces] = [usize::MAX, 1 + usize::from(cut)].map(|piece| {
        let (mut layer, mut plain) =
            (RecordLayer::new(keys(), keys(), Vec::new()), Fifo::default());
        let outcome = wire.chunks(piece).try_for_each(|piece| {
            layer = RecordLayer::restore(layer.save()).unwrap();
            layer.decode(piece, &mut plain)
        });
        let mut reply = Fifo::default();
        layer.drain(&mut reply);
        assert!(outcome.is_ok() == layer.encode(b"reply", &mut reply).is_ok());
        (outcome, plain.to_vec(), reply.to_vec())
    });
    assert!(whole == in_pieces && whole.1.len() <= most_data);
}
