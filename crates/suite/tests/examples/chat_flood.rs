//! Chat members who stop reading, and members who flood the room.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use handbell::Backend;
use socket2::{Domain, Socket, Type};
use suite::{MIB, Process};

use crate::support::{Member, expect_reset, using};

/// A member who never reads. Its small segments keep the kernel from holding much for it.
fn deaf_member(room: SocketAddr) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(4096).and(socket.set_tcp_mss(1000)).unwrap();
    socket.set_read_timeout(Some(suite::PATIENCE)).unwrap();
    socket.connect(&room.into()).unwrap();
    socket.into()
}

/// Whether no guest is left. The answer comes once the server has acted on all that went before.
fn is_alone(member: &mut Member) -> bool {
    member.say("/who\n/ring");
    let lines = std::iter::repeat_with(|| member.line());
    let answer = lines.take_while(|line| !line.starts_with("* no such command"));
    answer.filter(|line| line.starts_with("* here: ") && line.contains("guest")).count() == 0
}

suite::on_every_backend!(a_member_who_stops_reading_is_dropped_and_delays_nobody);

fn a_member_who_stops_reading_is_dropped_and_delays_nobody(backend: Backend) {
    let (_chat, room) = Process::serve("chat", &["--threads=3", &using(backend)]);
    let [speaker, mut hearer] = [(); 2].map(|()| Member::join(room));
    let deaf = deaf_member(room);
    let deaf_name = hearer.later_guest(1);
    hearer.notice(&format!("{deaf_name} joined"));
    let (text, mut said) = ("x".repeat(4096), 0);
    loop {
        speaker.say(&text);
        match hearer.line() {
            line if line == format!("* {deaf_name} left") => break,
            line => assert_eq!(line, format!("{}: {text}", speaker.name)),
        }
        said += text.len();
        assert!(said < 12 * MIB, "the member is never dropped");
    }
    assert!(said > 2 * MIB, "dropped after only {said} bytes");
    expect_reset(&deaf);
}

/// Floods a room of 200 who read nothing, until they have all been dropped.
fn flood(name: &str, line_length: usize, lines_per_write: usize) {
    suite::needs!(Proc);
    let (chat, room) = Process::serve("chat", &["--threads=3"]);
    let mut flooder = Member::join(room);
    flooder.say(&format!("/nick {name}"));
    flooder.notice("you are now");
    let _deaf = [(); 200].map(|()| deaf_member(room));
    (0..200).for_each(|_| flooder.notice("joined"));

    let burst = ("x".repeat(line_length) + "\n").repeat(lines_per_write);
    let mut said = 0;
    while !is_alone(&mut flooder) {
        for _ in 0..(MIB / 4).div_ceil(burst.len()) {
            flooder.stream().write_all(burst.as_bytes()).unwrap();
            said += burst.len();
        }
        assert!(said < 256 * MIB, "some members are never dropped");
    }
    let peak = chat.usage().peak_resident;
    assert!(peak < 256 * MIB, "{} MiB", peak / MIB);
}

#[test]
fn a_flood_of_one_byte_lines_under_a_long_name_is_bounded() {
    flood(&"f".repeat(32), 1, 32_768);
}

#[test]
fn a_flood_of_short_lines_written_one_at_a_time_is_bounded() {
    flood("f", 100, 1);
}

#[test]
fn a_flood_of_the_longest_lines_is_bounded() {
    flood("f", 4096, 16);
}
