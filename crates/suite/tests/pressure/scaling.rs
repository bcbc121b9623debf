//! Ten times the timers or connections take about ten times the CPU time.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use handbell::Backend;
use handbell::prelude::*;
use socket2::{Domain, Socket, Type};
use suite::{Process, wait_until};

use crate::measure::size;
use suite::child::{in_child, limit_descriptors, usage};
use suite::rig::*;

suite::on_every_backend!(keyed_timers_scale, evicting_chat_members_scales);

/// Quadratic work would take a hundred times as long.
#[track_caller]
fn assert_scales(most: usize, cost: impl Fn(usize) -> Duration) {
    let (few, many) = (cost(most / 10), cost(most));
    println!("{} took {few:?} of CPU, and {most} took {many:?}", most / 10);
    assert!(many < 35 * few + Duration::from_millis(100), "{few:?}, and then {many:?}");
}

fn keyed_timers_scale(backend: Backend) {
    in_child(|| {
        assert_scales(size(50_000, 100_000), |count| {
            let mut fired = 0;
            let server = Setup::plain(backend).serve(move |on, conn| {
                match on {
                    // Each is set, cancelled, set again, and brought forward.
                    On::Open => {
                        let keys = (0..count).map(|key| TimerKey(key as _));
                        keys.clone().for_each(|key| conn.set_timer(key, suite::PATIENCE));
                        keys.clone().for_each(|key| conn.cancel_timer(key));
                        keys.clone().for_each(|key| conn.set_timer(key, suite::PATIENCE));
                        keys.for_each(|key| conn.set_timer(key, MILLISECOND));
                    }
                    On::Timer(_) => fired += 1,
                    _ => return Ok(()),
                }
                if fired == count {
                    conn.send("all fired");
                }
                Ok(())
            });
            let before = usage().cpu;
            server.connect().expect("all fired");
            usage().cpu - before
        });
    });
}

#[test]
fn subscriptions_scale() {
    in_child(|| {
        assert_scales(100_000, |count| {
            let (test, topics) =
                (handbell::testing::TestLoop::new(), handbell::topics::Topics::new());
            let client = test.connect(Script::new(echo));
            let mut names: Vec<_> = (0..count).map(|number| number.to_string()).collect();
            fastrand::Rng::with_seed(1).shuffle(&mut names);
            let before = usage().cpu;
            test.with(|cx| {
                let mut conn = cx.connection(client.id()).unwrap();
                names.iter().for_each(|name| conn.subscribe(&topics, name));
                assert!(names.iter().all(|name| conn.unsubscribe(&topics, name)));
            });
            usage().cpu - before
        });
    });
}

/// The CPU time that chat takes to fill the buffers of `count` members and evict them all.
fn cost_of_evicting(backend: Backend, count: usize) -> Duration {
    let flags = ["--threads=0", "--framing=length", &format!("--backend={backend}")];
    let (chat, room) = Process::serve("chat", &flags);
    let empty = chat.usage().descriptors;
    let join = |_| {
        // Small segments keep the kernel from holding much for a member who never reads.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(2048).and(socket.set_tcp_mss(256)).unwrap();
        socket.connect(&room.into()).unwrap();
        TcpStream::from(socket)
    };
    let _members: Vec<_> = (0..count).map(join).collect();
    wait_until("all have joined", || chat.usage().descriptors == empty + count);

    let before = chat.usage().cpu;
    let mut speaker = Client::new(suite::connect(room), Transport::Plain);
    let frame = [&8000u32.to_be_bytes()[..], &[b'x'; 8000]].concat();
    for round in 0.. {
        (&*speaker.tcp).write_all(&frame).unwrap();
        speaker.expect(&frame);
        if round % 20 == 0 && chat.usage().descriptors == empty + 1 {
            break;
        }
        assert!(round < 2000, "some members are never dropped");
    }
    chat.usage().cpu - before
}

fn evicting_chat_members_scales(backend: Backend) {
    in_child(|| {
        let most = if backend == Backend::Select { 900 } else { size(2000, 15_000) };
        if limit_descriptors(most as u64 + 100) {
            assert_scales(most, |count| cost_of_evicting(backend, count));
        }
    });
}
