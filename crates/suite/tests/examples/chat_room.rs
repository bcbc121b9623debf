//! One chat server, with its members spread over three loops.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::thread;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{Process, connect, pattern};

use crate::support::*;

suite::on_every_backend!(
    everyone_else_hears_each_speaker_in_order,
    a_last_line_is_heard_however_the_speaker_leaves,
    frames_reach_everyone_unchanged_and_in_order,
);

fn chat(backend: Backend, framing: &str) -> (Process, SocketAddr) {
    Process::serve("chat", &["--threads=3", "--framing", framing, &using(backend)])
}

fn everyone_else_hears_each_speaker_in_order(backend: Backend) {
    const LINES: usize = 500;
    let (_chat, room) = chat(backend, "line");
    let mut members = [(); 6].map(|()| Member::join(room));
    thread::scope(|scope| {
        for member in &mut members {
            scope.spawn(|| {
                (0..LINES).for_each(|number| member.say(&format!("{number}\r")));
                let mut heard = HashMap::from([(member.name.clone(), LINES)]);
                for _ in 0..5 * LINES {
                    let line = member.speech();
                    let (speaker, number) = line.split_once(": ").unwrap();
                    let next = heard.entry(speaker.into()).or_default();
                    assert_eq!(number, next.to_string(), "from {speaker}");
                    *next += 1;
                }
            });
        }
    });
}

fn a_last_line_is_heard_however_the_speaker_leaves(backend: Backend) {
    let (_chat, room) = chat(backend, "line");
    let mut hearers = [(); 3].map(|()| Member::join(room));
    for round in 0..20 {
        let speaker = Member::join(room);
        let (name, mut stream) = (speaker.name, speaker.reader.into_inner());
        stream.write_all([&b"bye\n"[..], b"bye\n", b"bye", b"bye\n/quit\n"][round % 4]).unwrap();
        match round % 4 {
            0 => drop(stream),
            1 => reset(stream),
            _ => {
                stream.shutdown(Shutdown::Write).unwrap();
                read_all(stream);
            }
        }
        for hearer in &mut hearers {
            assert_eq!(hearer.speech(), format!("{name}: bye"));
            hearer.notice(&format!("{name} left"));
        }
    }
}

/// muduo's protocol has no greeting, so a member knows that it is in when it hears itself.
fn join_with_frames<const N: usize>(room: SocketAddr) -> [TcpStream; N] {
    let members = [(); N].map(|()| connect(room));
    for (index, mut member) in members.iter().enumerate() {
        member.write_all(&frame([index as u8])).unwrap();
        skip_to(member, index as u8);
    }
    members[..N - 1].iter().for_each(|member| skip_to(member, N as u8 - 1));
    members
}

fn skip_to(mut member: &TcpStream, body: u8) {
    let mut heard = [0; 5];
    while heard[..] != frame([body]) {
        member.read_exact(&mut heard).unwrap();
    }
}

fn frames_reach_everyone_unchanged_and_in_order(backend: Backend) {
    let (_chat, room) = chat(backend, "length");
    let [mut polite, mut rude, mut abrupt, hearer] = join_with_frames(room);
    let frames = [0, 1, 65_536, 0, 4096, 65_535].map(|len| frame(pattern(1, len))).concat();
    frames.chunks(9973).for_each(|piece| polite.write_all(piece).unwrap());
    polite.shutdown(Shutdown::Write).unwrap();
    assert_same(&read_all(polite), &frames);
    [&rude, &abrupt, &hearer].iter().for_each(|member| expect(*member, &frames));

    rude.write_all(&[frame("last"), 65_537u32.to_be_bytes().into()].concat()).unwrap();
    assert_eq!(read_all(rude), frame("last"));
    expect(&hearer, frame("last"));
    abrupt.write_all(&frame("gone")).unwrap();
    reset(abrupt);
    expect(&hearer, frame("gone"));
}

#[test]
fn names_and_the_list_of_members_span_the_loops() {
    let (_chat, room) = chat(Backend::Auto, "line");
    let [mut first, mut second, mut third] = [(); 3].map(|()| Member::join(room));
    first.say("/nick Bell");
    first.notice("you are now Bell");
    second.say("/NICK bell\r");
    second.notice("the name bell is taken");
    third.say("/who");
    third.notice(&format!("here: Bell, {}, {}", second.name, third.name));
}

/// The numbers start at random, so about one pair of servers in 160,000 shares some, and the test
/// allows for one such pair.
#[test]
fn guests_who_come_back_after_a_crash_do_not_get_each_others_names() {
    let [first, second, third] = [(); 3].map(|()| {
        let (_chat, room) = chat(Backend::Auto, "line");
        [(); 3].map(|()| Member::join(room)).map(|member| member.name)
    });
    assert!([second, third].iter().any(|later| first.iter().all(|name| !later.contains(name))));
}

#[test]
fn an_endless_line_gets_its_notice_though_the_sender_keeps_sending() {
    let (_chat, room) = chat(Backend::Auto, "line");
    let mut member = Member::join(room);
    member.stream().write_all(&vec![b'x'; 8 << 20]).unwrap();
    member.notice("longer than 4096 bytes");
    assert_eq!(read_all(member.reader), b"");
}

#[test]
fn members_are_told_of_a_shutdown() {
    let (mut chat, room) = chat(Backend::Auto, "line");
    let members = [(); 3].map(|()| Member::join(room));
    chat.signal(Signal::SIGINT);
    for mut member in members {
        member.notice("the server is shutting down");
        assert_eq!(read_all(member.reader), b"");
    }
    assert!(chat.wait().success());
}

#[test]
fn nc_is_enough_of_a_client() {
    if !suite::have(&["nc"]) {
        return;
    }
    let (_chat, room) = chat(Backend::Auto, "line");
    let mut member = Member::join(room);
    let mut command = Command::new("nc");
    command.args(["127.0.0.1", &room.port().to_string()]).stdin(Stdio::piped());
    let nc = Process::spawn(&mut command);
    nc.child.stdin.as_ref().unwrap().write_all("/nick Zoë\r\n\r\nhéllo\r\n".as_bytes()).unwrap();
    assert_eq!(member.speech(), "Zoë: héllo");
    member.say("\x1b[2Jhi");
    let heard = [(); 3].map(|()| nc.next_line());
    assert_eq!(heard[1..], ["* you are now Zoë", &format!("{}: hi", member.name)]);
}
