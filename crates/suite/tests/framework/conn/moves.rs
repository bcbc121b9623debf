//! A connection moves to another loop with all that is its own.

mod adopt;
mod interrupted;
mod test_kit;

use std::sync::mpsc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Assignment, Backend, LoopHandle, Stats};
use suite::{MIB, pattern, wait_until};

use suite::rig::*;

type Task = Box<dyn FnOnce(&mut TcpConnection) + Send>;

/// Echoes, and runs the tasks that [`with_conn`] sends.
fn obey(on: On, conn: &mut TcpConnection) -> io::Result<()> {
    let On::Notify(task) = on else { return echo(on, conn) };
    task.downcast::<Task>().unwrap()(conn);
    Ok(())
}

fn obedient(_: &mut Context) -> impl Handler + use<> {
    Script::new(obey)
}

/// Has `work` run in a callback of the connection, wherever it is, and gives its result later.
fn post<T: Send + 'static>(
    handle: &ConnHandle,
    work: impl FnOnce(&mut TcpConnection) -> T + Send + 'static,
) -> mpsc::Receiver<T> {
    let (sender, answer) = mpsc::channel();
    let task: Task = Box::new(move |conn| drop(sender.send(work(conn))));
    handle.notify(task).unwrap();
    answer
}

fn with_conn<T: Send + 'static>(
    handle: &ConnHandle,
    work: impl FnOnce(&mut TcpConnection) -> T + Send + 'static,
) -> T {
    next(&post(handle, work))
}

fn move_to(handle: &ConnHandle, target: LoopHandle) {
    with_conn(handle, move |conn| conn.move_to(&target, obedient)).unwrap();
}

fn home(handle: &ConnHandle) -> LoopHandle {
    with_conn(handle, |conn| conn.context().handle())
}

fn final_reason(handle: &ConnHandle) -> CloseReason {
    wait_until("the connection ends", || handle.close_reason().is_some());
    handle.close_reason().unwrap()
}

fn unread_input_and_its_end_follow(setup: Setup) {
    let target = loop_thread(setup.0);
    let there = target.handle();
    let server = setup.serve(move |on, conn| match on {
        On::Message(input) => match input.take_line(80)? {
            Some(_) => conn.move_to(&there, obedient),
            None => Ok(()),
        },
        On::Eof => panic!("the end of input is for the next handler"),
        _ => Ok(()),
    });
    let (mut client, handle) = server.accept();
    client.send("JOIN\nfirst\nsecond\n");
    client.half_close();
    client.expect_last("first\nsecond\n");
    let reason = next(&server.closed);
    assert_eq!((reason.kind(), reason.is_clean()), (CloseKind::Moved, true));
    assert_eq!(final_reason(&handle).kind(), CloseKind::PeerClosed);
    assert!(server.closed.try_recv().is_err(), "the old handler closed twice");
}

fn unsent_output_limits_and_its_charge_follow(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    let limits = Limits::new().max_input(12_345).high_water(32 * MIB);
    let given = limits.clone();
    with_conn(&handle, move |conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.set_limits(given);
        conn.send(pattern(1, 8 * MIB));
    });
    move_to(&handle, target.handle());
    assert_eq!(home(&handle), target.handle());
    assert_eq!(with_conn(&handle, |conn| conn.limits()), limits);
    assert_eq!(with_conn(&handle, |conn| conn.tls().is_some()), setup.1 == Transport::Tls);
    assert_eq!(server.stats().queued_bytes(), 0);
    assert!(Stats::of(&target.handle()).queued_bytes() > MIB as u64);
    assert!(server.server.buffered_bytes() > MIB);

    client.expect(pattern(1, 8 * MIB));
    client.ping();
    wait_until("nothing is charged", || server.server.buffered_bytes() == 0);
    wait_until("nothing is queued", || Stats::of(&target.handle()).queued_bytes() == 0);
}

fn handles_and_holds_keep_their_order_across_many_moves(setup: Setup) {
    const MOVES: usize = 200;
    let (server, outside) = (setup.serve_with(|it| it.threads(2), obey), loop_thread(setup.0));
    let loops = [server.server.loops(), &[outside.handle()]].concat();
    let (mut client, handle) = server.accept();
    let hold = with_conn(&handle, |conn| conn.hold());
    let bytes = pattern(2, MOVES * 1000);
    for (round, bytes) in bytes.chunks(1000).enumerate() {
        let target = loops[round % loops.len()].clone();
        post(&handle, move |conn| conn.move_to(&target, obedient).unwrap());
        for pair in bytes.chunks(200) {
            handle.send(&pair[..100]).unwrap();
            hold.send(&pair[100..]).unwrap();
        }
    }
    assert_eq!(home(&handle), loops[(MOVES - 1) % loops.len()]);
    handle.close().unwrap();
    client.expect(bytes);
    hold.send("still held").unwrap();
    drop(hold);
    client.expect_last("still held");
}

fn timers_pauses_and_the_id_end(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    let there = target.handle();
    let id = with_conn(&handle, move |conn| {
        conn.pause_read();
        conn.set_timer(TimerKey(1), Duration::ZERO);
        let successor = |on: On, conn: &mut TcpConnection| {
            match on {
                On::Open => conn.set_timer(TimerKey(2), 5 * MILLISECOND),
                On::Timer(key) => conn.send(key.0.to_string()),
                other => return obey(other, conn),
            }
            Ok(())
        };
        conn.move_to(&there, move |_| Script::new(successor)).unwrap();
        conn.id()
    });
    client.expect("2");
    client.ping();
    for event_loop in [server.thread.handle(), target.handle()] {
        assert!(ask(&event_loop, move |cx| cx.connection(id).is_none()));
    }
}

fn counts_and_loads_follow(setup: Setup) {
    let (seen, loads) = mpsc::channel();
    let first_loop = Assignment::custom(move |_, loads| seen.send(loads.to_vec()).map_or(0, |_| 0));
    let server = setup.serve_with(|it| it.threads(2).assignment(first_loop), obey);
    let outside = loop_thread(setup.0);
    let loops = [server.server.loops(), &[outside.handle()]].concat();
    let open = || loops.iter().map(|it| Stats::of(it).open()).collect::<Vec<_>>();
    let mut clients = Vec::new();
    for (target, loads_before) in [(1, [0, 0]), (2, [0, 1]), (0, [0, 1])] {
        let (client, handle) = server.accept();
        assert_eq!(next(&loads), loads_before);
        move_to(&handle, loops[target].clone());
        assert_eq!(home(&handle), loops[target]);
        clients.push(client);
    }
    assert_eq!(open(), [1, 1, 1]);
    assert_eq!(loops.iter().map(|it| Stats::of(it).accepted()).collect::<Vec<_>>(), [3, 0, 0]);
    assert!(loops.iter().flat_map(|it| Stats::of(it).closes()).all(|(_, count)| count == 0));

    clients.drain(..).for_each(Client::reset);
    wait_until("all have closed", || open() == [0, 0, 0]);
    loops.iter().for_each(|event_loop| ask(event_loop, |_| ()));
    let _client = server.accept();
    assert_eq!(next(&loads), [0, 0]);
}

fn the_budget_reaches_a_loop_outside_the_server(setup: Setup) {
    let (server, target) =
        (setup.serve_with(|it| it.buffer_budget(MIB), obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    move_to(&handle, target.handle());
    with_conn(&handle, |conn| {
        conn.set_send_buffer_size(64 << 10).unwrap();
        conn.send(pattern(3, 4 * MIB));
    });
    assert_eq!(final_reason(&handle).kind(), CloseKind::BufferBudget);
    client.expect_reset();
    wait_until("nothing is charged", || server.server.buffered_bytes() == 0);
}

fn a_second_move_and_a_move_after_close_are_refused(setup: Setup) {
    let (server, target) = (setup.serve(obey), loop_thread(setup.0));
    let (mut client, handle) = server.accept();
    let (here, there) = (server.thread.handle(), target.handle());
    let second = with_conn(&handle, move |conn| {
        conn.move_to(&there, obedient).unwrap();
        conn.move_to(&here, obedient)
    });
    assert_eq!(second.unwrap_err().to_string(), "cannot move the connection: it is moving already");
    assert_eq!(home(&handle), target.handle());

    let here = server.thread.handle();
    let late = with_conn(&handle, move |conn| {
        conn.close();
        conn.move_to(&here, obedient)
    });
    assert_eq!(late.unwrap_err().to_string(), "cannot move the connection: it is not open");
    client.expect_last("");
}

on_every_setup!(
    unread_input_and_its_end_follow,
    unsent_output_limits_and_its_charge_follow,
    handles_and_holds_keep_their_order_across_many_moves,
    timers_pauses_and_the_id_end,
    counts_and_loads_follow,
    the_budget_reaches_a_loop_outside_the_server,
    a_second_move_and_a_move_after_close_are_refused,
);

fn a_move_waits_for_the_handshake_of_starttls(backend: Backend) {
    let (server, target) = (Setup::plain(backend).serve(obey), loop_thread(backend));
    let mut tcp = suite::connect(server.address);
    let (handle, there) = (next(&server.opened), target.handle());
    with_conn(&handle, move |conn| {
        conn.send("go");
        conn.start_tls_server(server_tls()).unwrap();
        conn.send("inside");
        conn.move_to(&there, obedient).unwrap();
    });
    let mut clear = [0; 2];
    io::Read::read_exact(&mut tcp, &mut clear).unwrap();
    assert_eq!(&clear, b"go");
    assert!(server.closed.try_recv().is_err(), "it left before the handshake");

    let mut client = Client::new(tcp, Transport::Tls);
    client.expect("inside");
    client.ping();
    assert_eq!((server.next_close(), home(&handle)), (CloseKind::Moved, target.handle()));
}

suite::on_every_backend!(a_move_waits_for_the_handshake_of_starttls);
