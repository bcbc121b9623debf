//! A relay's system calls and descriptors: when it splices, and what it does when it cannot.

use std::ffi::CStr;
use std::fs::{self, File};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::{env, iter};

use handbell::Backend;
use handbell::prelude::*;
use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use socket2::{Domain, Socket, Type};
use suite::{MIB, pattern, wait_until};

use crate::injected::{preload, variable};
use suite::child::*;
use suite::relay::*;
use suite::rig::*;

suite::on_every_backend!(
    a_large_message_takes_two_splices_and_a_small_one_none,
    relays_share_one_pipe_and_hold_none_while_idle_or_stalled,
    a_relay_copies_while_no_pipe_can_be_had,
    the_pipe_gives_way_to_new_connections,
    splices_that_fail_lose_no_byte,
    a_splice_to_a_reset_peer_raises_no_sigpipe,
);

/// How many ends of pipes the process has open.
fn pipe_ends() -> usize {
    let targets = (0..256).flat_map(|fd| fs::read_link(format!("/proc/self/fd/{fd}")));
    targets.filter(|target| target.to_string_lossy().starts_with("pipe:")).count()
}

/// How much each of `inject.c`'s counters grows during `work`, once the loop has finished its turn.
fn growth<const N: usize>(rig: &Rig, names: [&CStr; N], work: impl FnOnce()) -> [i64; N] {
    let finish_turn = || (0..2).for_each(|_| ask(&rig.thread.handle(), |_| ()));
    finish_turn();
    let before = names.map(|name| variable(name).load(SeqCst));
    work();
    finish_turn();
    std::array::from_fn(|index| variable(names[index]).load(SeqCst) - before[index])
}

/// Sends a message that has arrived whole when the loop comes to read it.
fn pass_whole(rig: &Rig, from: &End, to: &mut End, len: usize) {
    let (gate, bytes) = (hold(&rig.thread.handle()), pattern(1, len));
    from.client.send(&bytes);
    drop(gate);
    to.client.expect(&bytes);
}

/// Takes every descriptor that is left.
fn exhaust_descriptors() -> Vec<File> {
    limit_descriptors(128);
    iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

fn a_large_message_takes_two_splices_and_a_small_one_none(backend: Backend) {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        let rig = Sides::plain(backend).start();
        let [mut first, mut second] = rig.pair();
        let mut ten_round_trips = |len| {
            growth(&rig, [c"splices", c"spliced_bytes", c"receives", c"poller_changes"], || {
                for _ in 0..10 {
                    pass_whole(&rig, &first, &mut second, len);
                    pass_whole(&rig, &second, &mut first, len);
                }
            })
        };
        ten_round_trips(16 << 10);
        assert_eq!(ten_round_trips(16 << 10), [40, 40 * (16 << 10), 0, 0]);
        ten_round_trips(64);
        assert_eq!(ten_round_trips(64), [0, 0, 20, 0]);
        assert_eq!(ten_round_trips(16 << 10), [36, 36 * (16 << 10), 2, 0]);

        let rig = Sides(backend, [Transport::Plain, Transport::Tls]).start();
        let with_tls = || rig.each_way(|sender, mut receiver| sender.pass(&mut receiver, MIB));
        assert_eq!(growth(&rig, [c"splices"], with_tls), [0]);
    });
}

fn relays_share_one_pipe_and_hold_none_while_idle_or_stalled(backend: Backend) {
    in_child(|| {
        let (before, rig) = (pipe_ends(), Sides::plain(backend).start());
        let mut pairs = [(); 3].map(|()| rig.pair());
        wait_until("no pipe is open", || pipe_ends() == before);
        let descriptors = usage().descriptors;
        wait_until("one pipe serves them all", || {
            pairs.iter_mut().for_each(|[first, second]| first.pass(second, 100_000));
            pipe_ends() == before + 2
        });
        let sent = rig.fill(&pairs[0][0]);
        wait_until("the pipe is closed", || usage().descriptors == descriptors);
        assert_sleeps(&rig.thread.handle());
        pairs[0][1].client.expect(&sent);
    });
}

fn a_relay_copies_while_no_pipe_can_be_had(backend: Backend) {
    in_child(|| {
        let (before, rig) = (pipe_ends(), Sides::plain(backend).start());
        let [first, mut second] = rig.pair();
        wait_until("no pipe is open", || pipe_ends() == before);
        let taken = exhaust_descriptors();
        first.pass(&mut second, 2 * MIB);
        assert_eq!(pipe_ends(), before);
        drop(taken);
        wait_until("it splices again", || {
            first.pass(&mut second, 100_000);
            pipe_ends() == before + 2
        });
    });
}

fn the_pipe_gives_way_to_new_connections(backend: Backend) {
    in_child(|| {
        let (before, rig) = (pipe_ends(), Sides::plain(backend).start());
        let [first, mut second] = rig.pair();
        let mut splices = || {
            first.pass(&mut second, 30_000);
            pipe_ends() == before + 2
        };

        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        wait_until("it splices", &mut splices);
        let mut taken = exhaust_descriptors();
        socket.connect(&rig.address(0).into()).unwrap();
        wait_until("the client is accepted", || !splices() && rig.stats().open() == 3);
        Client::new(socket.into(), Transport::Plain).ping();
        wait_until("it has gone", || rig.stats().open() == 2);

        taken.clear();
        let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (sender, outcome)) = (upstream.local_addr().unwrap(), mpsc::channel());
        wait_until("it has dialled with the pipe open", || {
            let sender = sender.clone();
            let report = move |on: On, _: &mut TcpConnection| {
                _ = sender.send(format!("{on:?}"));
                Ok(())
            };
            let dial = move |cx: &mut Context| {
                let _taken = exhaust_descriptors();
                (pipe_ends() == before + 2).then(|| cx.connect(address, Script::new(report)))
            };
            splices() && ask(&rig.thread.handle(), dial).is_some()
        });
        assert_eq!(next(&outcome), "Open");
    });
}

fn splices_that_fail_lose_no_byte(backend: Backend) {
    in_prepared_child(preload("INJECT_ERRORS"), || {
        let rig = Sides::plain(backend).start();
        let transfer = || {
            rig.each_way(|sender, mut receiver| {
                (0..30).for_each(|round| sender.pass(&mut receiver, 20_000 + 3000 * round));
            });
        };
        assert!(growth(&rig, [c"splices"], transfer)[0] > 20);
    });
}

#[test]
fn a_relay_copies_where_splice_is_forbidden() {
    in_child(|| {
        let (refused, arch) = ([(libc::SYS_splice, Vec::new())].into(), env::consts::ARCH);
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let filter =
            SeccompFilter::new(refused, SeccompAction::Allow, refusal, arch.try_into().unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let rig = Sides::plain(Backend::Epoll).start();
        rig.each_way(|sender, mut receiver| sender.pass(&mut receiver, 2 * MIB));
    });
}

#[allow(unsafe_code)]
fn a_splice_to_a_reset_peer_raises_no_sigpipe(backend: Backend) {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        // SAFETY: this installs no handler.
        unsafe { signal::signal(signal::SIGPIPE, SigHandler::SigDfl) }.unwrap();
        let rig = Sides::plain(backend).start();
        let [mut sender, receiver] = rig.pair();
        // A reset after a FIN makes the next write fail with EPIPE, which is what signals.
        receiver.client.half_close();
        sender.client.expect_last("");
        rig.send_and_interrupt(&sender, &pattern(2, 20_000), |_| receiver.client.reset());
        assert_eq!(close_kind(&receiver.handle), CloseKind::Reset);
        assert_eq!(close_kind(&sender.handle), CloseKind::Aborted);
        assert_eq!(variable(c"broken_splices").load(SeqCst), 1);
        let mask = ask(&rig.thread.handle(), |_| SigSet::thread_get_mask().unwrap());
        assert!(!mask.contains(signal::SIGPIPE));
    });
}
