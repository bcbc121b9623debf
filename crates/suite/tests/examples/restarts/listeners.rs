//! `proxy` and `rooms` refuse no connection during a restart.

use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};

use suite::{Process, connect, pattern};

use super::{RESTARTS, Service, outcome};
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
fn members_meet_from_any_loop_and_only_the_lobby_moves() {
    let mut rooms = Service::start("rooms", &[]);
    let mut waiting = connect(rooms.address);
    expect(&waiting, WELCOME);
    for generation in 0..RESTARTS {
        let room = format!("room{generation}");
        let hearer = join(rooms.address, &room, 1, "");
        // The loops take connections in turn, so these start on all of them.
        for guest in 2..6 {
            let speaker = join(rooms.address, &room, guest, "hello\n");
            speaker.shutdown(Shutdown::Write).unwrap();
            let name = format!("guest{guest}");
            expect(&hearer, format!("* {name} joined\n{name}: hello\n* {name} left\n"));
        }
        let old = rooms.take_over();
        assert_eq!(read_all(hearer), SHUTTING_DOWN.as_bytes());
        assert_eq!(outcome(old), (1, 1));
    }
    waiting.write_all(b"JOIN late\n").unwrap();
    expect(&waiting, "* you are guest1 in late\n");
}
