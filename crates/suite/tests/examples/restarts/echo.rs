//! The streams of `echo` go on through restarts.

use std::io::Write;
use std::net::Shutdown;

use suite::{connect, pattern};

use super::{RESTARTS, Service};
use crate::support::{assert_same, expect, frame, read_all, write_until_held_back};

#[test]
fn busy_streams_lose_and_repeat_nothing() {
    let mut echo = Service::start("echo", &[]);
    let address = echo.address;
    echo.restart_under(4, |client, load| {
        let mut stream = connect(address);
        while let Some(round) = load.next() {
            let bytes = pattern((round * 4 + client) as u64, 1 + round * 7919 % 30_000);
            stream.write_all(&bytes).unwrap();
            expect(&stream, bytes);
        }
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_all(&stream), b"");
    });
}

#[test]
fn half_a_message_waits_for_its_rest() {
    for (framing, message) in [("line", b"one line\n".to_vec()), ("length", frame("a frame"))] {
        let mut echo = Service::start("echo", &["--framing", framing]);
        let mut stream = connect(echo.address);
        for cut in 1..=RESTARTS {
            // The echo of the whole message shows that the part behind it has been read.
            stream.write_all(&[&message, &message[..cut]].concat()).unwrap();
            expect(&stream, &message);
            assert_eq!(echo.restart(), (1, 0));
            stream.write_all(&message[cut..]).unwrap();
            expect(&stream, &message);
        }
    }
}

#[test]
fn a_stalled_reader_gets_every_byte_in_the_end() {
    let mut echo = Service::start("echo", &[]);
    let stream = connect(echo.address);
    let mut sent = Vec::new();
    for seed in 0..RESTARTS {
        sent.extend(write_until_held_back(&stream, &pattern(seed as u64, 65_521)));
        assert_eq!(echo.restart(), (1, 0));
    }
    stream.shutdown(Shutdown::Write).unwrap();
    assert_same(&read_all(&stream), &sent);
}
