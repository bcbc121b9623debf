//! `proxy` and `rooms` refuse no connection during a restart.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use suite::{Process, connect, pattern};

use super::{RESTARTS, Service};
use crate::support::{assert_same, expect, read_all};

const WELCOME: &str = "* welcome: send JOIN NAME to enter a room\n";
const SHUTTING_DOWN: &str = "* the server is shutting down\n";

#[test]
fn the_proxy_completes_every_short_transfer() {
    let (_upstream, upstream) = Process::serve("echo", &["--threads=0"]);
    let mut proxy = Service::start("proxy", &["--upstream", &upstream.to_string()]);
    let address = proxy.address;
    proxy.restart_under(3, |_, load| {
        while let Some(round) = load.next() {
            let (mut stream, bytes) = (connect(address), pattern(round as u64, 5000));
            stream.write_all(&bytes).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            assert_same(&read_all(stream), &bytes);
        }
    });
}

#[test]
fn every_newcomer_gets_a_room_or_is_told_of_the_shutdown() {
    let mut rooms = Service::start("rooms", &[]);
    let address = rooms.address;
    rooms.restart_under(3, |client, load| {
        while let Some(round) = load.next() {
            let mut stream = connect(address);
            stream.write_all(format!("JOIN {client}-{round}\n").as_bytes()).unwrap();
            expect(&stream, WELCOME);
            let line = BufReader::new(&stream).lines().next().unwrap().unwrap() + "\n";
            assert!(
                guest_number(&line, &format!("{client}-{round}")).is_some()
                    || line == SHUTTING_DOWN,
                "{line}"
            );
        }
    });
}

/// The number that `line` gives a guest, if it is the greeting of `room`.
fn guest_number(line: &str, room: &str) -> Option<usize> {
    line.strip_prefix("* you are guest")?.strip_suffix(&format!(" in {room}\n"))?.parse().ok()
}

/// Enters `room` from the lobby, says `more` in the same packet, and returns the guest's number.
fn enter(mut stream: &TcpStream, room: &str, more: &str) -> usize {
    stream.write_all(format!("JOIN {room}\n{more}").as_bytes()).unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, stream).read_line(&mut line).unwrap();
    guest_number(&line, room).expect(&line)
}

fn join(address: SocketAddr, room: &str, more: &str) -> (TcpStream, usize) {
    let stream = connect(address);
    expect(&stream, WELCOME);
    let guest = enter(&stream, room, more);
    (stream, guest)
}

/// A hearer, and a speaker with its number.
fn pair(address: SocketAddr, room: &str) -> (TcpStream, TcpStream, usize) {
    let [(hearer, _), (speaker, guest)] = [(); 2].map(|()| join(address, room, ""));
    expect(&hearer, format!("* guest{guest} joined\n"));
    (hearer, speaker, guest)
}

#[test]
fn rooms_keep_their_members_and_numbers_whatever_the_number_of_loops() {
    let mut rooms = Service::start("rooms", &[]);
    let waiting = connect(rooms.address);
    expect(&waiting, WELCOME);
    let names = ["red", "green", "blue", "gold"];
    let mut pairs = names.map(|room| pair(rooms.address, room));
    for round in 1..=RESTARTS {
        pairs.iter_mut().for_each(|(_, speaker, _)| speaker.write_all(b"di").unwrap());
        assert_eq!(rooms.restart(), (9, 0));
        for (room, (hearer, speaker, number)) in names.iter().zip(&mut pairs) {
            speaker.write_all(b"ng\n").unwrap();
            expect(&*hearer, format!("guest{number}: ding\n"));
            let (visitor, guest) = join(rooms.address, room, "hello\n");
            assert_eq!(guest, *number + round);
            visitor.shutdown(Shutdown::Write).unwrap();
            let name = format!("guest{guest}");
            for member in [&*hearer, &*speaker] {
                expect(member, format!("* {name} joined\n{name}: hello\n* {name} left\n"));
            }
        }
    }
    enter(&waiting, "late", "");
}

#[test]
fn a_room_misses_no_line_that_is_said_during_restarts() {
    let mut rooms = Service::start("rooms", &[]);
    let address = rooms.address;
    rooms.restart_under(3, |client, load| {
        let (hearer, mut speaker, guest) = pair(address, &client.to_string());
        while let Some(round) = load.next() {
            speaker.write_all(format!("{round}\n").as_bytes()).unwrap();
            expect(&hearer, format!("guest{guest}: {round}\n"));
        }
    });
}
