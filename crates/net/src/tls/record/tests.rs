//! The record layer, against the records of RFC 8448 and against rustls.

use std::io::{Read, Write};
use std::sync::{Arc, LazyLock, Mutex};

use AlertDescription::{
    BadRecordMac, DecodeError, IllegalParameter, RecordOverflow, UnexpectedMessage,
};
use ContentType::{Alert, ApplicationData, Handshake};
use fastrand::Rng;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{ALL_CIPHER_SUITES, default_provider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{
    CipherSuite, ClientConfig, ClientConnection, ConnectionTrafficSecrets, KeyLog, RootCertStore,
    ServerConfig, ServerConnection, SignatureAlgorithm, SupportedCipherSuite,
};

use super::*;
use crate::tls::accepted::{Accepted, SecretCatcher, restore_session};
use crate::transport::Codec;

fn hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

/// The application traffic of RFC 8448, section 3. The server's ticket has used its first number.
#[test]
fn the_records_of_rfc_8448_open_and_seal() {
    let suite = Suite::new(CipherSuite::TLS13_AES_128_GCM_SHA256).unwrap();
    let keys = |secret, sequence| Keys::new(suite, hex(secret).into(), sequence).unwrap();
    let mut layer = RecordLayer::new(
        keys("9e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5", 0),
        keys("a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643", 1),
        Vec::new(),
    );
    let (data, mut plain, mut wire) = (Vec::from_iter(0..50), Fifo::default(), Fifo::default());
    let from_client = "1703030043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20\
                       441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4\
                       1703030013c9872760655666b74d7ff1153efd6db6d0b0e3";
    layer.decode(&hex(from_client), &mut plain).unwrap();
    assert!(*plain == *data && layer.peer_has_finished());
    layer.encode(&data, &mut wire).unwrap();
    let from_server = "17030300432e937e11ef4ac740e538ad36005fc4a46932fc3225d05f82aa1b36e30efaf97d90e6dffc602dcb50\
                       1a59a8fcc49c4bf2e5f0a21c0047c2abf332540dd032e167c2955d";
    assert_eq!(*wire, *hex(from_server));
}

/// These bytes are part of restart format 2. They hold the session of RFC 8448 after its ticket.
#[test]
fn a_session_that_an_earlier_release_saved_goes_on() {
    let saved = hex("8126\
         00209e40646ce79a7f9dc05af8889bce6552875afa0b06df0087f792ebb7c17504a5\
         0120a11af9f05531f856ad47116b45a950328204b4f44bfb6b3a4b4f1f3fcb631643\
         03170303000000000000000102683201016101020102\
         07");
    let mut session = restore_session(&saved).unwrap();
    assert_eq!(**session.save().unwrap(), *saved);
    let info = crate::tls::TlsInfo::of(&*session).unwrap();
    assert_eq!((info.alpn(), info.server_name()), (Some(&b"h2"[..]), Some("a")));
    assert!(info.peer_certificates().eq([&[1, 2][..]]));

    let rest_of_record = "0043a23f7054b62c94d0affafe8228ba55cbefacea42f914aa66bcab3f2b9819a8a5b46b395bd54a9a20\
                          441e2b62974e1f5a6292a2977014bd1e3deae63aeebb21694915e4";
    let (mut plain, mut wire) = (Fifo::default(), Fifo::default());
    session.decode(&hex(rest_of_record), &mut plain).unwrap();
    assert_eq!(*plain, *Vec::from_iter(0..50));
    session.encode(&plain, &mut wire).unwrap();
    assert!(wire.ends_with(&hex("32540dd032e167c2955d")));
}

fn suites() -> Vec<SupportedCipherSuite> {
    let usable = |suite: &_| {
        SupportedCipherSuite::usable_for_signature_algorithm(suite, SignatureAlgorithm::ECDSA)
    };
    ALL_CIPHER_SUITES.iter().copied().filter(usable).collect()
}

/// The secrets that a session logs, under their labels.
#[derive(Debug, Default)]
struct Logged(Mutex<Vec<(String, Vec<u8>)>>);

impl KeyLog for Logged {
    fn log(&self, label: &str, _: &[u8], secret: &[u8]) {
        self.0.lock().unwrap().push((label.into(), secret.into()));
    }
}

/// A client and a server that have yet to talk.
fn sessions(suite: SupportedCipherSuite, log: Arc<Logged>) -> (ClientConnection, ServerConnection) {
    static IDENTITY: LazyLock<(CertificateDer, PrivateKeyDer)> = LazyLock::new(|| {
        let new = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        (new.cert.into(), new.signing_key.into())
    });
    let provider = Arc::new(CryptoProvider { cipher_suites: vec![suite], ..default_provider() });
    let mut roots = RootCertStore::empty();
    roots.add(IDENTITY.0.clone()).unwrap();
    let client = ClientConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut client = client.with_root_certificates(roots).with_no_client_auth();
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap();
    let mut server = server
        .with_no_client_auth()
        .with_single_cert(vec![IDENTITY.0.clone()], IDENTITY.1.clone_key())
        .unwrap();
    (client.enable_secret_extraction, client.key_log) = (true, log);
    (server.enable_secret_extraction, server.key_log) = (true, Arc::new(SecretCatcher));
    let mut client = ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap();
    client.set_buffer_limit(None);
    (client, ServerConnection::new(server.into()).unwrap())
}

fn output<D>(session: &mut rustls::ConnectionCommon<D>) -> Vec<u8> {
    let mut wire = Vec::new();
    while session.wants_write() {
        session.write_tls(&mut wire).unwrap();
    }
    wire
}

/// Gives rustls the wire bytes, and returns whether they have ended with close_notify.
fn feed<D>(
    session: &mut rustls::ConnectionCommon<D>,
    mut wire: &[u8],
    plain: &mut Vec<u8>,
) -> Result<bool, rustls::Error> {
    while !wire.is_empty() {
        session.read_tls(&mut wire).unwrap();
        let state = session.process_new_packets();
        let _ = session.reader().read_to_end(plain);
        if state?.peer_has_closed() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// One finished handshake: rustls's server, our layer with the same keys, and the client's keys.
struct Twins {
    rustls: ServerConnection,
    ours: RecordLayer,
    client_writing: Keys,
    client_reading: Keys,
}

impl Twins {
    fn new(suite: SupportedCipherSuite) -> Self {
        let log = Arc::new(Logged::default());
        let (mut client, mut rustls) = sessions(suite, log.clone());
        for _ in 0..3 {
            feed(&mut rustls, &output(&mut client), &mut Vec::new()).unwrap();
            feed(&mut client, &output(&mut rustls), &mut Vec::new()).unwrap();
        }
        let (extracted, log) = (client.dangerous_extract_secrets().unwrap(), log.0.lock().unwrap());
        let keys = |(sequence, secrets): &(u64, _), label: &str| {
            use ConnectionTrafficSecrets::{Aes128Gcm, Aes256Gcm, Chacha20Poly1305};
            let (Aes128Gcm { key, iv } | Aes256Gcm { key, iv } | Chacha20Poly1305 { key, iv }) =
                secrets
            else {
                panic!("the cipher is unknown");
            };
            let logged = log.iter().find(|it| it.0 == label).map(|it| it.1.clone());
            let secret = logged.unwrap_or_else(|| [key.as_ref(), iv.as_ref()].concat());
            Keys::new(Suite::new(suite.suite()).unwrap(), secret.into(), *sequence).unwrap()
        };
        let up = || keys(&extracted.tx, "CLIENT_TRAFFIC_SECRET_0");
        let down = || keys(&extracted.rx, "SERVER_TRAFFIC_SECRET_0");
        Self {
            rustls,
            ours: RecordLayer::new(up(), down(), Vec::new()),
            client_writing: up(),
            client_reading: down(),
        }
    }

    fn is_tls13(&self) -> bool {
        self.client_writing.suite().is_tls13()
    }

    /// A record from the client. Only TLS 1.3 has padding.
    fn record(&mut self, kind: ContentType, content: &[u8], padding: usize) -> Vec<u8> {
        let mut wire = Fifo::default();
        if padding > 0 && self.is_tls13() {
            let padded = [content, &[kind.into()], &vec![0; padding - 1]].concat();
            self.client_writing.seal(0.into(), &padded, &mut wire).unwrap();
        } else {
            self.client_writing.seal(kind, content, &mut wire).unwrap();
        }
        wire.to_vec()
    }

    fn data(&mut self, content: &[u8]) -> Vec<u8> {
        self.record(ApplicationData, content, 0)
    }

    /// The alert that our layer has to send, as its level and its description.
    fn alert(&mut self) -> [u8; 2] {
        let (mut wire, mut plain) = (Fifo::default(), Fifo::default());
        self.ours.drain(&mut wire);
        let (header, body) = wire.split_first_chunk().unwrap();
        assert_eq!(self.client_reading.open(header, body, &mut plain), Ok(Alert));
        plain[..].try_into().unwrap()
    }
}

fn bytes(rng: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; *rng.choice(&[0, 1, 2, 100, 5000, MAX_CONTENT]).unwrap()];
    rng.fill(&mut bytes);
    // Zeros at the end must not be taken for padding.
    bytes.iter_mut().rev().take(rng.usize(..3)).for_each(|byte| *byte = 0);
    bytes
}

#[test]
fn any_mix_of_records_in_any_cuts_reads_as_it_does_in_rustls() {
    let mut endings = [0; 3];
    for (seed, suite) in (0..240).zip(suites().into_iter().cycle()) {
        let (rng, mut twins, mut wire) = (&mut Rng::with_seed(seed), Twins::new(suite), Vec::new());
        for _ in 0..rng.usize(1..12) {
            let (content, padding) = (bytes(rng), rng.usize(..2) * rng.usize(..200));
            match rng.u8(..30) {
                0 => wire.extend(twins.record(Alert, &[WARNING, 0], padding)),
                1 => wire.extend(twins.record(Alert, &[FATAL, 40], padding)),
                2 => wire.extend(twins.record(Alert, &[WARNING, 90], padding)),
                3 => {
                    let mut record = twins.data(&content);
                    *record.iter_mut().skip(HEADER).nth(rng.usize(..16)).unwrap() ^= 1;
                    wire.extend(record);
                }
                4..10 if twins.is_tls13() => {
                    let message = [&KEY_UPDATE[..], &[rng.u8(..2)]].concat();
                    message
                        .chunks(rng.usize(1..6))
                        .for_each(|part| wire.extend(twins.record(Handshake, part, padding)));
                    twins.client_writing.update();
                }
                _ => wire.extend(twins.record(
                    ApplicationData,
                    &content,
                    padding.min(MAX_CONTENT - content.len()),
                )),
            }
        }
        let mut expected = Vec::new();
        let ending = feed(&mut twins.rustls, &wire, &mut expected);

        let (mut rest, mut plain, mut outcome) = (&wire[..], Fifo::default(), Ok(()));
        while !rest.is_empty() && outcome.is_ok() {
            let len = rng.choice([1, 3, 20, 1500, 40_000]).unwrap().min(rest.len());
            outcome = twins.ours.decode(rest.split_off(..len).unwrap(), &mut plain);
            twins.ours = RecordLayer::restore(twins.ours.save()).unwrap();
        }
        assert!(*plain == *expected, "seed {seed}");
        assert_eq!(
            outcome.ok().map(|()| twins.ours.peer_has_finished()),
            ending.clone().ok(),
            "seed {seed}: {ending:?}"
        );
        endings[ending.map_or(2, usize::from)] += 1;
    }
    assert!(endings.iter().all(|&count| count > 10), "{endings:?}");
}

/// Makes a handshake through our codec. `behind_finished` adds to the client's last flight.
fn accept(
    suite: SupportedCipherSuite,
    behind_finished: impl FnOnce(&mut ClientConnection),
) -> (ClientConnection, Box<dyn Codec>, Fifo) {
    let ((mut client, server), mut plain) = (sessions(suite, Arc::default()), Fifo::default());
    let mut server = Box::new(Accepted::new(server, Default::default()));
    while client.is_handshaking() {
        let mut wire = Fifo::default();
        server.decode(&output(&mut client), &mut plain).unwrap();
        server.drain(&mut wire);
        feed(&mut client, &wire, &mut Vec::new()).unwrap();
    }
    behind_finished(&mut client);
    server.decode(&output(&mut client), &mut plain).unwrap();
    (client, server, plain)
}

#[test]
fn rustls_reads_all_that_is_sealed_through_key_updates_and_restarts() {
    for (seed, suite) in (0..60).zip(suites().into_iter().cycle()) {
        let (rng, (mut client, mut server, mut plain)) =
            (&mut Rng::with_seed(seed), accept(suite, |_| {}));
        let (mut sent, mut received, mut wire) = (Vec::new(), Vec::new(), Fifo::default());
        for _ in 0..20 {
            match rng.u8(..4) {
                0 => server = restore_session(&server.save().unwrap()).unwrap(),
                1 if client.refresh_traffic_keys().is_ok() => {
                    server.decode(&output(&mut client), &mut plain).unwrap()
                }
                _ => {
                    let content = bytes(rng);
                    server.encode(&content, &mut wire).unwrap();
                    sent.extend(content);
                }
            }
        }
        server.finish();
        server.drain(&mut wire);
        assert_eq!(feed(&mut client, &wire, &mut received), Ok(true), "seed {seed}");
        assert!(received == sent && server.encode(b"late", &mut wire).is_err(), "seed {seed}");
    }
}

#[test]
fn a_key_update_in_the_same_segment_as_finished_is_followed() {
    let (mut client, mut server, plain) = accept(suites()[0], |client| {
        client.writer().write_all(b"before, ").unwrap();
        client.refresh_traffic_keys().unwrap();
        client.writer().write_all(b"after").unwrap();
    });
    assert_eq!(*plain, *b"before, after");
    let (mut wire, mut received) = (Fifo::default(), Vec::new());
    server.encode(b"reply", &mut wire).unwrap();
    feed(&mut client, &wire, &mut received).unwrap();
    assert_eq!(received, b"reply");
}

type Mistake = fn(&mut Twins) -> Vec<u8>;

/// Checks that the mistake, behind one good record, ends the session with `alert`.
fn check_alert(
    suite: SupportedCipherSuite,
    (name, alert, mistake): (&str, AlertDescription, Mistake),
) {
    let (mut twins, mut plain) = (Twins::new(suite), Fifo::default());
    let wire = [twins.data(b"good"), mistake(&mut twins)].concat();
    assert!(twins.ours.decode(&wire, &mut plain).is_err(), "{name}, {suite:?}");
    assert_eq!(twins.alert(), [FATAL, alert.into()], "{name}, {suite:?}");
    assert_eq!(*plain, *b"good", "{name}, {suite:?}");
    assert_eq!(twins.ours.encode(b"late", &mut plain), Err(Fault::FINISHED));
}

#[test]
fn each_bad_record_ends_the_session_with_its_alert() {
    let mistakes: [(_, _, Mistake); 10] = [
        ("tampered", BadRecordMac, |it| {
            it.data(b"ding")
                .into_iter()
                .enumerate()
                .map(|(at, byte)| byte ^ u8::from(at == 20))
                .collect()
        }),
        ("replayed", BadRecordMac, |it| it.data(b"").repeat(2)),
        ("reordered", BadRecordMac, |it| {
            [it.data(b"1"), it.data(b"2")].into_iter().rev().flatten().collect()
        }),
        ("cut", BadRecordMac, |it| [&it.data(b"ding")[..15], &it.data(&[0; 50])].concat()),
        ("shorter than a tag", BadRecordMac, |_| vec![23, 3, 3, 0, 1, 0]),
        ("long content", RecordOverflow, |it| it.data(&[1; MAX_CONTENT + 1])),
        ("long header", RecordOverflow, |_| vec![23, 3, 3, 0x50, 0]),
        ("change of cipher", UnexpectedMessage, |_| vec![20, 3, 3, 0, 1, 1]),
        ("half an alert", DecodeError, |it| it.record(Alert, &[WARNING], 0)),
        ("no data", UnexpectedMessage, |it| {
            (0..=MOST_WITHOUT_DATA).flat_map(|_| it.data(b"")).collect()
        }),
    ];
    suites()
        .into_iter()
        .for_each(|suite| mistakes.into_iter().for_each(|it| check_alert(suite, it)));

    let under_tls13: [(_, _, Mistake); 7] = [
        ("plain alert", UnexpectedMessage, |_| vec![21, 3, 3, 0, 2, 1, 0]),
        ("only padding", UnexpectedMessage, |it| it.record(0.into(), &[], 5)),
        ("another message", UnexpectedMessage, |it| it.record(Handshake, &[1, 0, 0, 0], 0)),
        ("long update", DecodeError, |it| it.record(Handshake, &[24, 0, 0, 2, 0, 0], 0)),
        ("unknown request", IllegalParameter, |it| it.record(Handshake, &[24, 0, 0, 1, 2], 0)),
        ("more behind an update", UnexpectedMessage, |it| {
            it.record(Handshake, &[24, 0, 0, 1, 0, 24], 0)
        }),
        ("data inside an update", UnexpectedMessage, |it| {
            [it.record(Handshake, &[24], 0), it.data(b"x")].concat()
        }),
    ];
    under_tls13.into_iter().for_each(|it| check_alert(suites()[0], it));
}

#[test]
fn renegotiation_is_refused_once_and_then_ends_the_session() {
    let (mut twins, plain) = (Twins::new(suites()[3]), &mut Fifo::default());
    let [first, second] = [(); 2].map(|()| twins.record(Handshake, &[1, 0, 0, 0], 0));
    twins.ours.decode(&first, plain).unwrap();
    assert_eq!(twins.alert(), [WARNING, AlertDescription::NoRenegotiation.into()]);
    assert_eq!(twins.ours.decode(&second, plain), Err(Fault::UNEXPECTED));
}

#[test]
fn keys_near_their_limit_are_renewed_or_else_end_the_session() {
    for suite in [suites()[0], suites()[3]] {
        let suite = Suite::new(suite.suite()).unwrap();
        let secret = vec![7; if suite.is_tls13() { 48 } else { 44 }];
        let keys = || Keys::new(suite, secret.clone().into(), suite.record_limit() - 4).unwrap();
        let [mut sender, mut receiver] =
            [(); 2].map(|()| RecordLayer::new(keys(), keys(), Vec::new()));
        let (mut wire, mut plain) = (Fifo::default(), Fifo::default());
        let sent = (0..5).take_while(|_| sender.encode(b"x", &mut wire).is_ok()).count();
        receiver.decode(&wire, &mut plain).unwrap();
        assert_eq!((sent, plain.len()), if suite.is_tls13() { (5, 5) } else { (2, 2) });
        assert!(sender.writing.sequence() < suite.record_limit());
    }
}

#[test]
fn seeded_scripts_pass_the_check_of_the_fuzz_target() {
    let mut rng = Rng::with_seed(8448);
    for _ in 0..2000 {
        fuzzing::check(&Vec::from_iter((0..rng.usize(..120)).map(|_| rng.u8(..))));
    }
}
