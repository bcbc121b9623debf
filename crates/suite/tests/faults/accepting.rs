//! Errors from `accept`.

use std::net::TcpListener;
use std::sync::atomic::Ordering::SeqCst;

use handbell::prelude::*;
use handbell::{Acceptor, Backend};
use log::{Level, LevelFilter};
use nix::libc;

use crate::injected::{preload, variable};
use suite::child::*;
use suite::rig::*;

suite::on_every_backend!(
    an_error_of_one_connection_causes_no_rest,
    a_server_without_descriptors_leaves_a_shared_listener_to_the_other,
);

/// Fails the next `count` accepts of the thread "server" with `code`.
fn fail_accepts(code: i32, count: i64) {
    variable(c"accept_error").store(code.into(), SeqCst);
    variable(c"accepts_to_fail").store(count, SeqCst);
}

fn an_error_of_one_connection_causes_no_rest(backend: Backend) {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        let journal = Journal::install(LevelFilter::Warn);
        let server = Setup::plain(backend).serve(echo);
        for code in [libc::EPROTO, libc::ENETDOWN, libc::EHOSTUNREACH, libc::ENONET] {
            // With a rest after each, these would outlast the client's patience.
            fail_accepts(code, 1000);
            server.connect().ping();
            assert_eq!(variable(c"accepts_to_fail").load(SeqCst), 0);
        }
        assert!(!journal.lines(Level::Warn).concat().contains("cannot accept"));
    });
}

fn a_server_without_descriptors_leaves_a_shared_listener_to_the_other(backend: Backend) {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        // The kernel wakes the one that began to wait first.
        let loops = ["server", "other"].map(|name| {
            let shared = Acceptor::from_fd(listener.try_clone().unwrap());
            let start = move |cx: &mut Context| {
                TcpServer::builder().listen(shared, |_| Script::new(echo)).start(cx)
            };
            EventLoop::builder().backend(backend).spawn(name, start).unwrap().0
        });
        fail_accepts(libc::EMFILE, i64::MAX);
        loops.iter().for_each(|thread| assert_sleeps(&thread.handle()));
        Client::new(suite::connect(listener.local_addr().unwrap()), Transport::Plain).ping();
        assert_eq!(handbell::Stats::of(&loops[1].handle()).accepted(), 1);
    });
}

#[test]
#[cfg(not(portable))]
fn an_accepted_connection_inherits_its_options_without_a_call() {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        let inherited = Acceptor::from_fd(TcpListener::bind("127.0.0.1:0").unwrap());
        let server = Setup::plain(suite::PLAIN_BACKEND)
            .serve_with(|server| server.listen(inherited, |_| Script::new(echo)), echo);
        let ping_each = || {
            for address in server.server.local_addrs() {
                Client::new(suite::connect(address.as_inet().unwrap()), Transport::Plain).ping();
            }
        };
        // The first finds the end of whatever backlog the inherited listener came with.
        ping_each();
        let before = variable(c"options_set").load(SeqCst);
        (0..10).for_each(|_| ping_each());
        assert!(before > 0, "the calls are not counted");
        assert_eq!(variable(c"options_set").load(SeqCst), before);
    });
}
