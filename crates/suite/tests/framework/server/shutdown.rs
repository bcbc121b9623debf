//! Stopping a server.

use std::io::Read;
use std::net::TcpListener;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Acceptor, Backend, Channel, PanicPolicy};
use suite::{MIB, PATIENCE, pattern, wait_until};

use suite::rig::*;

on_every_setup!(
    shutdown_tells_the_handlers_and_flushes,
    what_outlasts_the_deadline_is_reset,
    a_server_can_be_stopped_twice_from_any_callback,
);
suite::on_every_backend!(
    a_connection_dialled_by_a_handler_is_part_of_its_server,
    a_panic_can_stop_the_server,
    what_is_dialled_after_the_deadline_does_not_keep_the_server,
    a_server_on_a_shared_pool_stops_with_the_loop_that_started_it,
);

fn assert_stopped(server: &Server) {
    next(&server.stopped);
    // A child that another test is starting may hold the listener for a moment.
    wait_until("the port is free", || TcpListener::bind(server.address).is_ok());
}

fn shutdown_tells_the_handlers_and_flushes(setup: Setup) {
    let server = setup.serve_with(
        |server| server.threads(2),
        |on, conn| {
            match on {
                On::Open => conn.send_owned(pattern(8, 8 * MIB)),
                On::Shutdown => conn.send("goodbye"),
                _ => {}
            }
            echo(on, conn)
        },
    );
    let clients = [(); 3].map(|()| server.accept().0);
    server.server.shutdown(PATIENCE);
    for mut client in clients {
        assert!(server.stopped.try_recv().is_err());
        client.expect(pattern(8, 8 * MIB));
        client.expect_last("goodbye");
    }
    assert_stopped(&server);
    let reasons: Vec<_> =
        server.closed.try_iter().map(|reason| (reason.kind(), reason.is_clean())).collect();
    assert_eq!(reasons, [(CloseKind::Shutdown, true); 3]);
    assert!(server.server.loops().iter().all(|gone| gone.queue_in_loop(|_| {}).is_err()));
}

fn what_outlasts_the_deadline_is_reset(setup: Setup) {
    let server = setup.serve(|on, conn| match on {
        On::Shutdown if conn.queued_bytes() < 100 => Ok(()),
        other => echo(other, conn),
    });
    let ((mut stubborn, _), (mut stalled, handle)) = (server.accept(), server.accept());
    handle.send(vec![0; 32 * MIB]).unwrap();
    server.server.shutdown(PATIENCE);
    stubborn.ping();
    server.server.shutdown(20 * MILLISECOND);
    assert_stopped(&server);
    stubborn.expect_reset();
    stalled.expect_reset();
    assert!(server.closed.try_iter().map(|reason| (reason.kind(), reason.is_clean())).eq([(
        CloseKind::Shutdown,
        false
    );
        2]));
}

fn a_server_can_be_stopped_twice_from_any_callback(setup: Setup) {
    let targets = [
        "Open",
        "Message",
        "Eof",
        "WriteComplete",
        "Timer",
        "Notify",
        "HighWater",
        "Idle",
        "Shutdown",
        "channel",
        "Close",
        "loop timer",
        "functor",
    ];
    // Most of these wait out a second of grace. All at once, they would need too many descriptors for select.
    std::thread::scope(|scope| {
        for some in targets.chunks(3) {
            scope.spawn(move || some.iter().for_each(|target| stop_twice(setup, target)));
        }
    });
}

fn stop_twice(setup: Setup, target: &'static str) {
    let cell = Arc::new(OnceLock::<TcpServer>::new());
    let running = cell.clone();
    let stop = move |_: &mut Context| (0..2).for_each(|_| running.wait().shutdown(PATIENCE));
    let server = setup.serve_with(
        |server| server.threads(1),
        move |on, conn| {
            if format!("{on:?}").starts_with(target) {
                stop(conn.context());
            }
            match (&on, target) {
                (On::Open, "Timer") => conn.set_timer(TimerKey(0), Duration::ZERO),
                (On::Open, "HighWater") => conn.send(vec![0; 8 * MIB]),
                (On::Open, "Idle") => conn.set_limits(conn.limits().idle_timeout(MILLISECOND)),
                (On::Open, "Shutdown") => stop(conn.context()),
                (On::Open, "channel") => {
                    let (stop, always_ready) = (stop.clone(), Channel::new(tempfile::tempfile()?));
                    always_ready.register(conn.context(), move |_, event, cx| {
                        cx.remove_channel(event.channel());
                        stop(cx);
                    })?;
                }
                (On::Open, "Notify") => conn.notify(()),
                (On::Open, "loop timer") => {
                    _ = conn.context().run_after(Duration::ZERO, stop.clone())
                }
                (On::Open, "functor") => conn.context().handle().queue_in_loop(stop.clone())?,
                _ => {}
            }
            echo(on, conn)
        },
    );
    cell.set(server.server.clone()).unwrap();
    let mut client = server.connect();
    match target {
        "Message" | "WriteComplete" => client.send("!"),
        "Eof" | "Close" => client.half_close(),
        "HighWater" => wait_until("output backs up", || server.stats().queued_bytes() > MIB as u64),
        _ => {}
    }
    client.read_to_end(&mut Vec::new()).unwrap();
    drop(client);
    assert_stopped(&server);
}

fn a_connection_dialled_by_a_handler_is_part_of_its_server(backend: Backend) {
    let upstream = Setup::plain(backend).serve(echo);
    let (address, (sender, events)) = (upstream.address, mpsc::channel());
    let server = Setup::plain(backend).serve(move |on, conn| {
        if let On::Open = on {
            let sender = sender.clone();
            conn.connect(
                address,
                Script::new(move |on, conn| {
                    sender.send(format!("{on:?}")).unwrap();
                    echo(on, conn)
                }),
            );
        }
        echo(on, conn)
    });
    drop(server.connect());
    assert_eq!(next(&events), "Open");
    server.server.shutdown(PATIENCE);
    assert_stopped(&server);
    let rest: Vec<_> = events.try_iter().collect();
    assert!(rest.len() == 2 && rest[0] == "Shutdown" && rest[1].contains("Shutdown"), "{rest:?}");
}

fn a_panic_can_stop_the_server(backend: Backend) {
    let mut event_loop =
        EventLoop::builder().backend(backend).on_panic(PanicPolicy::Stop).build().unwrap();
    let builder = TcpServer::builder()
        .threads(2)
        .listen("127.0.0.1:0", |_| Script::new(|_, _| panic!("cracked")));
    let server = builder.start(event_loop.context()).unwrap();
    let _client = suite::connect(server.local_addr().as_inet().unwrap());
    assert!(event_loop.run().unwrap_err().to_string().contains("cracked"));
    assert!(server.loops().iter().all(|gone| gone.queue_in_loop(|_| {}).is_err()));
}

fn what_is_dialled_after_the_deadline_does_not_keep_the_server(backend: Backend) {
    let upstream = Setup::plain(backend).serve(echo);
    let address = upstream.address;
    let server = Setup::plain(backend).serve(move |on, conn| {
        if let On::Close(_) = on {
            conn.connect(address, Script::new(|_, _| Ok(())));
        }
        Ok(())
    });
    let _stubborn = server.accept();
    server.server.shutdown(MILLISECOND);
    assert_stopped(&server);
}

fn a_server_on_a_shared_pool_stops_with_the_loop_that_started_it(backend: Backend) {
    suite::needs!(ReusePort);
    let (mut owner, mut starter) = (event_loop(backend), event_loop(backend));
    let pool = EventLoopThreadPool::start(owner.context(), 1).unwrap();
    let acceptor = Acceptor::new("127.0.0.1:0").reuse_port(true);
    let builder = TcpServer::builder().pool(&pool).listen(acceptor, |_| Script::new(echo));
    let address = builder.start(starter.context()).unwrap().local_addr().as_inet().unwrap();
    drop(starter);
    wait_until("the port is free", || TcpListener::bind(address).is_ok());
}

#[test]
fn a_server_does_not_start_on_a_loop_that_has_quit() {
    let mut event_loop = event_loop(suite::PLAIN_BACKEND);
    event_loop.context().quit();
    let builder = TcpServer::builder().listen("127.0.0.1:0", |_| Script::new(echo));
    assert!(builder.start(event_loop.context()).unwrap_err().to_string().contains("has quit"));
}

#[test]
fn run_reports_its_server_and_returns_once_that_has_stopped() {
    /// Tells each client how many have come to its loop.
    struct Count;

    impl Handler<u8> for Count {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            seen: &mut u8,
            input: &mut Input,
        ) -> io::Result<()> {
            input.take_all();
            *seen += 1;
            conn.send([*seen]);
            Ok(())
        }
    }

    let (sender, started) = mpsc::channel();
    let running = thread::spawn(|| {
        TcpServer::builder()
            .threads(2)
            .listen_with_state(
                "127.0.0.1:0",
                |_, _| 0,
                |_, _| Box::new(Count) as Box<dyn Handler<u8>>,
            )
            .on_started(move |server, _| sender.send(server.clone()).unwrap())
            .run()
    });
    let server = next(&started);
    for expected in [1, 1, 2, 2] {
        let mut client =
            Client::new(suite::connect(server.local_addr().as_inet().unwrap()), Transport::Plain);
        client.send("!");
        client.expect([expected]);
    }
    server.shutdown(PATIENCE);
    running.join().unwrap().unwrap();
}
