//! Time that a route takes is not held against any client.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use handbell::Backend;
use handbell::http::Http;

use crate::rig::*;
use suite::child::in_child;
use suite::http::*;

suite::on_every_backend!(
    requests_that_came_during_a_blocked_route_are_served,
    the_keep_alive_time_starts_after_a_slow_reply,
);

const SECOND: Duration = Duration::from_secs(1);

fn requests_that_came_during_a_blocked_route_are_served(backend: Backend) {
    // In one process, the four runs would use descriptors that are too high for `select`.
    in_child(|| block_with_200_clients(backend));
}

fn block_with_200_clients(backend: Backend) {
    let (sender, blocked) = mpsc::channel();
    let rig = Setup::plain(backend).listen(move || {
        let sender = sender.clone();
        let http = Http::new(move |request, reply| {
            if request.path() == "/block" {
                let (release, released) = mpsc::channel::<()>();
                sender.send(release).unwrap();
                thread::sleep(SECOND * 3 / 2);
                let _ = released.recv();
            }
            mirror(request, reply);
        });
        http.keep_alive_timeout(SECOND).head_timeout(SECOND).body_timeout(SECOND)
    });
    // A third each wait under the keep-alive, the head and the body deadline.
    let request = post("/", 2) + "ab";
    let parts = |index: usize| request.split_at([0, 9, request.len() - 1][index % 3]);
    // They connect while the loop is held, so that a slow machine cannot make them late.
    let held = rig.block();
    let mut clients = Vec::from_iter((0..200).map(|index| rig.client(parts(index).0)));
    let mut blocker = rig.client(get("/block"));
    drop(held);
    let release = next(&blocked);
    for (index, client) in clients.iter_mut().enumerate() {
        client.send(parts(index).1);
    }
    drop(release);
    assert_eq!(blocker.reply().text(), "/block");
    for client in &mut clients {
        assert_eq!(client.reply().text(), "/ab");
    }
}

fn the_keep_alive_time_starts_after_a_slow_reply(backend: Backend) {
    let (sender, replied) = mpsc::channel();
    let rig = Setup::plain(backend).listen(move || {
        let sender = sender.clone();
        let http = Http::new(move |request, reply| {
            thread::sleep(SECOND * 3 / 2);
            sender.send(Instant::now()).unwrap();
            mirror(request, reply);
        });
        http.keep_alive_timeout(SECOND)
    });
    assert_eq!(statuses(&rig.client(get("/")).replies()), [200]);
    assert!(next(&replied).elapsed() >= SECOND, "the connection was closed early");
}
