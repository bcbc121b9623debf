//! Running out of descriptors, and giving them all back.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use handbell::prelude::*;
use handbell::{Backend, Channel, Connector, Signal, Stats, TcpClient};
use log::{Level, LevelFilter};
use suite::{Process, wait_until};

use suite::child::*;
use suite::rig::*;

suite::on_every_backend!(
    at_the_limit_a_server_rests_and_then_resumes,
    a_dial_waits_for_a_descriptor_and_comes_before_new_clients,
    a_loop_that_quit_from_on_close_leaks_nothing_and_wakes_no_reused_descriptor,
    every_descriptor_is_close_on_exec_and_is_given_back
);

fn at_the_limit_a_server_rests_and_then_resumes(backend: Backend) {
    in_child(|| {
        let journal = Journal::install(LevelFilter::Warn);
        let server = Setup::plain(backend).serve(echo);
        let (mut old, _) = server.accept();
        // The clients are made first, and from high numbers, since they share our descriptors.
        let placeholders: Vec<_> = (0..64).map(|_| File::open("/dev/null").unwrap()).collect();
        let unconnected =
            |_| socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        let sockets: Vec<_> = (0..200).map(unconnected).collect();
        drop(placeholders);
        limit_descriptors(64);
        sockets.iter().for_each(|socket| socket.connect(&server.address.into()).unwrap());
        let mut clients =
            sockets.into_iter().map(|socket| Client::new(socket.into(), Transport::Plain));
        wait_until("it has run out", || {
            journal.lines(Level::Warn).concat().contains("cannot accept")
        });

        let (stop, stopped) = mpsc::channel::<()>();
        let thief = thread::spawn(move || {
            let mut stolen = Vec::new();
            while stopped.recv_timeout(MILLISECOND) == Err(mpsc::RecvTimeoutError::Timeout) {
                stolen.extend(File::open("/dev/null"));
            }
        });
        clients.by_ref().take(10).for_each(drop);
        let (turns, start) = (server.stats().turns(), Instant::now());
        thread::sleep(3 * A_WHILE);
        old.ping();
        let allowed = 30 + start.elapsed().as_millis() as u64 / 25;
        assert!(server.stats().turns() - turns < allowed, "it spins");

        drop(stop);
        thief.join().unwrap();
        clients.for_each(|mut client| client.ping());
        journal.assert_once(Level::Warn, "Too many open files");
    });
}

fn a_dial_waits_for_a_descriptor_and_comes_before_new_clients(backend: Backend) {
    in_child(|| {
        let journal = Journal::install(LevelFilter::Warn);
        let upstream = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (server, (sender, reports)) = (Setup::plain(backend).serve(echo), mpsc::channel());
        let newcomer = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None);
        let dial = |timeout| {
            let connector = Connector::new(upstream.local_addr().unwrap()).timeout(timeout);
            let sender = sender.clone();
            let report = move |on: On, _: &mut TcpConnection| {
                match on {
                    On::Open => _ = sender.send("open".to_owned()),
                    On::Close(reason) => _ = sender.send(reason.to_string()),
                    _ => {}
                }
                Ok(())
            };
            ask(&server.thread.handle(), move |cx| cx.connect(connector, Script::new(report)));
        };
        limit_descriptors(64);
        let mut filler: Vec<_> = (0..).map_while(|_| File::open("/dev/null").ok()).collect();
        dial(A_WHILE);
        assert!(next(&reports).contains("Too many open files"));

        dial(Duration::MAX);
        let newcomer = suite::connect_socket(newcomer.unwrap(), server.address);
        wait_until("the server gives way", || {
            journal.lines(Level::Warn).concat().contains("dials are waiting")
        });
        filler.pop();
        assert_eq!(next(&reports), "open");
        assert_eq!(server.stats().accepted(), 0);
        filler.clear();
        Client::new(newcomer, Transport::Plain).ping();
    });
}

fn every_descriptor_is_close_on_exec_and_is_given_back(backend: Backend) {
    suite::needs!(Proc);
    let inheritable = || {
        let flags = |info: &str| {
            u32::from_str_radix(
                info.lines().find_map(|line| line.strip_prefix("flags:\t")).unwrap(),
                8,
            )
        };
        let infos = fs::read_dir("/proc/self/fdinfo")
            .unwrap()
            .flat_map(|entry| fs::read_to_string(entry.unwrap().path()));
        infos.filter(|info| flags(info).unwrap() & nix::libc::O_CLOEXEC as u32 == 0).count()
    };
    in_child(|| {
        let before = (inheritable(), usage().descriptors);
        let server = Setup::plain(backend).serve_with(|server| server.threads(2), echo);
        let address = server.address;
        ask(&server.thread.handle(), move |cx| {
            cx.on_signal(Signal::User1, |_| {}).unwrap();
            cx.connect(address, Script::new(echo));
            let client = TcpClient::builder(address).start(cx, || Script::new(echo));
            cx.run_after(Duration::MAX, move |_| drop(client));
        });
        (0..2).for_each(|_| drop(next(&server.opened)));
        assert!(usage().descriptors > before.1 + 10);
        assert_eq!(inheritable(), before.0);
        drop(server);
        assert_eq!(usage().descriptors, before.1);
    });
}

fn a_loop_that_quit_from_on_close_leaks_nothing_and_wakes_no_reused_descriptor(backend: Backend) {
    suite::needs!(Proc);
    in_child(|| {
        let before = usage().descriptors;
        let server = Setup::plain(backend).serve(|on, conn| {
            if let On::Close(_) = on {
                let owned = UnixStream::pair()?;
                conn.context().handle().queue_in_loop(|_| drop(owned))?;
                conn.context().quit();
            }
            echo(on, conn)
        });
        let late = server.thread.handle();
        drop(server.connect());
        next(&server.stopped);
        drop(server);

        // These take the numbers that the loop gave back.
        let pairs: Vec<_> = (0..8).map(|_| UnixStream::pair().unwrap()).collect();
        assert!(late.queue_in_loop(|_| {}).is_err() && late.run_after(A_WHILE, |_| {}).is_err());
        late.quit();
        for mut socket in pairs.into_iter().flat_map(<[_; 2]>::from).collect::<Vec<_>>().iter() {
            socket.set_nonblocking(true).unwrap();
            assert_eq!(socket.read(&mut [0; 8]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        }
        drop(late);
        assert_eq!(usage().descriptors, before);
    });
}

#[test]
fn select_refuses_a_descriptor_past_its_limit_and_goes_on() {
    in_child(|| {
        if !limit_descriptors(2000) {
            return;
        }
        let journal = Journal::install(LevelFilter::Warn);
        let server = Setup::plain(Backend::Select).serve(echo);
        let (mut old, _) = server.accept();
        let filler: Vec<_> = (0..1024).map(|_| File::open("/dev/null").unwrap()).collect();
        let _refused = std::net::TcpStream::connect(server.address);
        assert!(next(&server.closed).to_string().contains("past select's limit of 1024"));
        journal.assert_once(Level::Warn, "past select's limit");
        let watched = ask(&server.thread.handle(), |cx| {
            Channel::new(io::pipe()?.0).register(cx, |_, _, _| {})
        });
        assert!(watched.unwrap_err().to_string().contains("past select's limit"));
        old.ping();
        drop(filler);
        server.connect().ping();
    });
}

#[test]
#[cfg_attr(all(portable, not(kqueue)), ignore = "each turn on poll would visit every client")]
fn ten_thousand_clients_come_back_after_a_restart() {
    suite::needs!(Proc);
    const CLIENTS: usize = 10_000;
    in_child(|| {
        if !limit_descriptors(CLIENTS as u64 + 100) {
            return;
        }
        // An address of its own, so that no other test takes the port between the two servers.
        let serve = |at: &str| {
            Process::spawn(suite::example("echo").args(["--threads", "0", "--listen", at]))
        };
        let server = serve("127.0.0.2:0");
        let address = server.ready();
        let (mut event_loop, answered) = (EventLoop::new().unwrap(), Rc::new(Cell::new(0)));
        let (handle, before) = (event_loop.handle(), usage().descriptors);
        let start = |_| {
            let answered = answered.clone();
            let factory = move || {
                let answered = answered.clone();
                Script::new(move |on, conn| match on {
                    On::Open => {
                        conn.send("!");
                        Ok(())
                    }
                    On::Message(input) => {
                        answered.set(answered.get() + input.take_all().len());
                        Ok(())
                    }
                    other => echo(other, conn),
                })
            };
            let client = TcpClient::builder(address)
                .reconnect(A_WHILE, 5 * A_WHILE)
                .start(event_loop.context(), factory);
            event_loop.run_once(Some(Duration::ZERO)).unwrap();
            client
        };
        let clients: Vec<_> = (0..CLIENTS).map(start).collect();
        run_until(&mut event_loop, || answered.get() == CLIENTS);

        drop(server);
        let server = serve(&address.to_string());
        server.ready();
        run_until(&mut event_loop, || answered.get() == 2 * CLIENTS);
        let held = usage().descriptors;
        drop(clients);
        run_until(&mut event_loop, || Stats::of(&handle).open() == 0);
        assert!(held.abs_diff(before + CLIENTS) <= 2, "{held} descriptors");
        wait_until("every descriptor is back", || usage().descriptors <= before);
    });
}
