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
            let joined = format!("* you are guest1 in {client}-{round}\n");
            assert!(line == joined || line == SHUTTING_DOWN, "{line}");
        }
    });
}

/// Enters `room` as its guest with this number, and says `more` in the same packet.
fn join(address: SocketAddr, room: &str, guest: usize, more: &str) -> TcpStream {
    let mut stream = connect(address);
    stream.write_all(format!("JOIN {room}\n{more}").as_bytes()).unwrap();
    expect(&stream, format!("{WELCOME}* you are guest{guest} in {room}\n"));
    stream
}

#[test]
fn rooms_keep_their_members_and_numbers_whatever_the_number_of_loops() {
    let mut rooms = Service::start("rooms", &[]);
    let mut waiting = connect(rooms.address);
    expect(&waiting, WELCOME);
    let names = ["red", "green", "blue", "gold"];
    let mut pairs = names.map(|room| [1, 2].map(|guest| join(rooms.address, room, guest, "")));
    pairs.iter().for_each(|[hearer, _]| expect(hearer, "* guest2 joined\n"));
    for guest in 3..3 + RESTARTS {
        pairs.iter_mut().for_each(|[_, speaker]| speaker.write_all(b"di").unwrap());
        assert_eq!(rooms.restart(), (9, 0));
        for (room, [hearer, speaker]) in names.iter().zip(&mut pairs) {
            speaker.write_all(b"ng\n").unwrap();
            expect(&*hearer, "guest2: ding\n");
            let visitor = join(rooms.address, room, guest, "hello\n");
            visitor.shutdown(Shutdown::Write).unwrap();
            let name = format!("guest{guest}");
            for member in [&*hearer, &*speaker] {
                expect(member, format!("* {name} joined\n{name}: hello\n* {name} left\n"));
            }
        }
    }
    waiting.write_all(b"JOIN late\n").unwrap();
    expect(&waiting, "* you are guest1 in late\n");
}

#[test]
fn a_room_misses_no_line_that_is_said_during_restarts() {
    let mut rooms = Service::start("rooms", &[]);
    let address = rooms.address;
    rooms.restart_under(3, |client, load| {
        let [hearer, mut speaker] = [1, 2].map(|it| join(address, &client.to_string(), it, ""));
        expect(&hearer, "* guest2 joined\n");
        while let Some(round) = load.next() {
            speaker.write_all(format!("{round}\n").as_bytes()).unwrap();
            expect(&hearer, format!("guest2: {round}\n"));
        }
    });
}
