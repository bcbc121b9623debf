//! Which loop gets a connection.

use std::io::Read;

use handbell::prelude::*;
use handbell::{Acceptor, Assignment, Backend, Stats};

use suite::rig::*;

suite::on_every_backend!(
    round_robin_is_the_default,
    least_connections_fills_a_gap,
    a_peer_keeps_its_loop_and_a_function_has_its_way,
    with_reuse_port_each_loop_accepts_for_itself,
    a_blocked_loop_does_not_keep_the_others_from_getting_clients,
);

/// Greets each client with the number of its loop.
fn tell_loop(on: On, conn: &mut TcpConnection) -> io::Result<()> {
    if let On::Open = on {
        let number = conn.context().handle().number();
        conn.send(number.to_be_bytes());
    }
    echo(on, conn)
}

/// Also gives the index of each client's loop, as a digit.
fn connect_all(server: &Server, count: usize) -> (Vec<Client>, String) {
    let one = |_| {
        let (mut client, mut number) = (server.connect(), [0; 4]);
        client.read_exact(&mut number).unwrap();
        let index = server.server.loops().iter().position(|it| it.number().to_be_bytes() == number);
        (client, char::from(b'0' + index.unwrap() as u8))
    };
    (0..count).map(one).unzip()
}

fn serve(backend: Backend, assignment: Assignment) -> Server {
    Setup::plain(backend).serve_with(|server| server.threads(3).assignment(assignment), tell_loop)
}

fn round_robin_is_the_default(backend: Backend) {
    assert_eq!(
        connect_all(&Setup::plain(backend).serve_with(|server| server.threads(3), tell_loop), 7).1,
        "0120120"
    );
    let alone = Setup::plain(backend).serve(tell_loop);
    assert_eq!(alone.server.loops(), [alone.thread.handle()]);
    assert_eq!(connect_all(&alone, 2).1, "00");
}

fn least_connections_fills_a_gap(backend: Backend) {
    let server = serve(backend, Assignment::least_connections());
    let (mut clients, loops) = connect_all(&server, 6);
    assert_eq!(loops, "012012");
    drop((clients.remove(4), clients.remove(1)));
    (0..2).for_each(|_| _ = server.next_close());
    ask(&server.server.loops()[1], |_| {});
    assert_eq!(connect_all(&server, 3).1, "110");
}

fn a_peer_keeps_its_loop_and_a_function_has_its_way(backend: Backend) {
    let loops = connect_all(&serve(backend, Assignment::by_peer()), 5).1;
    assert_eq!(loops, loops[..1].repeat(5));
    let two_each = Assignment::custom(|_, loads| loads.iter().sum::<usize>() / 2);
    assert_eq!(connect_all(&serve(backend, two_each), 8).1, "00112200");
}

fn a_blocked_loop_does_not_keep_the_others_from_getting_clients(backend: Backend) {
    for blocked in 0..3 {
        let server = serve(backend, Assignment::custom(move |_, _| blocked + 1));
        connect_all(&server, 1);
        let (unblock, unblocked) = std::sync::mpsc::channel::<()>();
        let (block, has_blocked) = std::sync::mpsc::channel();
        let wait = move |_: &mut Context| _ = (block.send(()), unblocked.recv());
        server.server.loops()[blocked].queue_in_loop(wait).unwrap();
        next(&has_blocked);
        assert_eq!(connect_all(&server, 20).1, ((blocked + 1) % 3).to_string().repeat(20));
        drop(unblock);
    }
}

fn with_reuse_port_each_loop_accepts_for_itself(backend: Backend) {
    suite::needs!(ReusePort);
    let shared = Acceptor::new("127.0.0.1:0").reuse_port(true);
    let mut server = Setup::plain(backend)
        .serve_with(|server| server.threads(2).listen(shared, |_| Script::new(tell_loop)), echo);
    assert_eq!(server.server.local_addrs().len(), 2);
    server.address = server.server.local_addrs()[1].as_inet().unwrap();
    let turns = ask(&server.thread.handle(), |cx| Stats::of(&cx.handle()).turns());
    let loops = connect_all(&server, 40).1;
    assert!(loops.contains('0') && loops.contains('1'), "{loops}");
    assert!(Stats::of(&server.thread.handle()).turns() <= turns + 1);
    server.server.shutdown(suite::PATIENCE);
    next(&server.stopped);
}

#[cfg(target_os = "macos")]
#[test]
fn pinning_is_refused() {
    let error = EventLoopThreadPool::start_pinned(EventLoop::new().unwrap().context(), 1);
    assert_eq!(error.unwrap_err().kind(), io::ErrorKind::Unsupported);
}

#[cfg(not(target_os = "macos"))]
#[test]
fn pinned_threads_each_have_one_cpu() {
    use nix::sched::{CpuSet, sched_getaffinity};
    use nix::unistd::Pid;

    let cpus = || {
        let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
        (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).collect::<Vec<_>>()
    };
    let mut event_loop = EventLoop::new().unwrap();
    let pool = EventLoopThreadPool::start_pinned(event_loop.context(), 3).unwrap();
    for (target, &cpu) in pool.loops().iter().zip(cpus().iter().cycle()) {
        assert_eq!(ask(target, move |_| cpus()), [cpu]);
    }
}
