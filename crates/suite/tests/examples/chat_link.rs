//! Two chat servers that form one room through a real Redis.

use std::io::Write;
use std::net::SocketAddr;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{Process, connect, pattern};

use crate::support::*;

const LINES: &str = "handbell-chat:line";
const FRAMES: &str = "handbell-chat:length";

fn linked<const N: usize>(redis: &Redis, flag: &str) -> [(Process, SocketAddr); N] {
    let redis = format!("--redis={}", redis.address());
    [(); N].map(|()| Process::serve("chat", &["--threads=2", &redis, flag]))
}

/// Checks that each hearer gets the speaker's lines next, once and in order.
fn assert_heard(speaker: &Member, hearers: &mut [&mut Member]) {
    (0..100).for_each(|number| speaker.say(&number.to_string()));
    for hearer in hearers {
        for number in 0..100 {
            assert_eq!(hearer.speech(), format!("{}: {number}", speaker.name));
        }
    }
}

suite::on_every_backend!(the_room_spans_servers_and_outlives_a_restart_of_redis);

fn the_room_spans_servers_and_outlives_a_restart_of_redis(backend: Backend) {
    let Some(mut redis) = Redis::running() else { return };
    let [(first, here), (_second, there)] = linked(&redis, &using(backend));
    redis.wait_for_subscribers(LINES, 2);
    let [mut speaker, mut near, mut far] = [here, here, there].map(Member::join);
    assert_heard(&speaker, &mut [&mut near, &mut far]);
    assert_heard(&far, &mut [&mut near, &mut speaker]);

    redis.kill();
    [&mut speaker, &mut near, &mut far].iter_mut().for_each(|member| member.notice("is down"));
    Member::join(here).notice("is down");
    assert_heard(&speaker, &mut [&mut near]);

    redis.start();
    [&mut speaker, &mut near, &mut far].iter_mut().for_each(|member| member.notice("is back"));
    assert_heard(&near, &mut [&mut speaker, &mut far]);
    assert_eq!(complaints(&first).len(), 1, "{}", first.stderr());
}

#[test]
fn frames_span_servers_and_get_no_notices() {
    let Some(mut redis) = Redis::running() else { return };
    let [(_first, here), (_second, there)] = linked(&redis, "--framing=length");
    let members = [here, there].map(connect);
    let frames = [0, 65_536, 2].map(|len| frame(pattern(1, len))).concat();
    redis.kill();
    for mut member in &members {
        member.write_all(&frame("alone")).unwrap();
        expect(member, frame("alone"));
    }
    for mut sender in &members {
        redis.start();
        redis.wait_for_subscribers(FRAMES, 2);
        sender.write_all(&frames).unwrap();
        members.iter().for_each(|member| expect(member, &frames));
        redis.kill();
    }
}

#[test]
fn a_server_may_start_before_redis() {
    let Some(mut redis) = Redis::stopped() else { return };
    let [(chat, room)] = linked(&redis, "--framing=line");
    let mut member = Member::join(room);
    member.notice("is down");
    assert!(chat.stderr().contains(&redis.address().to_string()), "{}", chat.stderr());
    redis.start();
    member.notice("is back");
}

#[test]
fn what_others_publish_stays_text() {
    let Some(redis) = Redis::running() else { return };
    let [(_chat, room)] = linked(&redis, "--framing=line");
    redis.wait_for_subscribers(LINES, 1);
    let mut member = Member::join(room);
    let overlong = [&[b'x'; 100_000][..], b"\n"].concat();
    for message in [&b"short"[..], &overlong, b"0123456789abcdefeve: \x1b[2J\rhi"] {
        redis.ask(&[b"PUBLISH", LINES.as_bytes(), message]);
    }
    assert_same(member.speech().as_bytes(), b"eve:  hi");
}

#[test]
fn the_other_servers_hear_all_that_a_stopping_server_has_heard() {
    let Some(redis) = Redis::running() else { return };
    let [(mut stopping, here), (_second, there)] = linked(&redis, "--framing=line");
    redis.wait_for_subscribers(LINES, 2);
    let [mut far, mut speaker] = [there, here].map(Member::join);
    speaker.say("last words\n/who");
    speaker.notice("here:");
    stopping.signal(Signal::SIGTERM);
    assert_eq!(far.speech(), format!("{}: last words", speaker.name));
    read_all(speaker.reader);
    far.notice(&format!("{} left", speaker.name));
    assert!(stopping.wait().success());
    assert_eq!(complaints(&stopping), [""; 0]);
}

#[test]
fn a_redis_that_refuses_is_quoted_in_the_log() {
    let Some(redis) = Redis::running() else { return };
    assert_eq!(redis.ask(&[b"CONFIG", b"SET", b"requirepass", b"bell"]), "+OK");
    let [(chat, room)] = linked(&redis, "--framing=line");
    Member::join(room).notice("is down");
    assert!(chat.stderr().contains("Redis says: NOAUTH"), "{}", chat.stderr());
}
