//! Bytes arrive in order, once.

use std::io::Write;
use std::net::TcpStream;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use handbell::Backend;
use handbell::prelude::*;
use socket2::SockRef;
use suite::{MIB, pattern};

use suite::rig::*;

on_every_setup!(
    two_hundred_clients_get_their_own_bytes_back,
    a_slow_reader_gets_everything_after_a_half_close,
    input_that_is_ready_along_with_the_end_is_all_delivered,
    every_kind_of_send_keeps_its_place,
    a_file_that_shrinks_resets_the_connection,
    a_bulk_sender_shares_its_loop,
);
suite::on_every_backend!(
    a_reused_descriptor_gets_nothing_of_its_last_owner,
    options_reach_the_socket
);

fn two_hundred_clients_get_their_own_bytes_back(setup: Setup) {
    // One at a time, to stay under select's limit.
    static CROWD: Mutex<()> = Mutex::new(());
    let _alone = CROWD.lock();
    let server = setup.serve_with(|server| server.threads(2), echo);
    let mut clients: Vec<_> = (0..200).map(|_| server.connect()).collect();
    for round in 0..3 {
        let sizes = [1, 64, 1023, 1024, 16_384, 70_000, 5];
        let message = |client: usize| {
            pattern((client * 3 + round) as u64, sizes[(client + round) % sizes.len()])
        };
        // Held up, so that each loop finds more connections ready than one batch takes.
        let holds: Vec<_> = server.server.loops().iter().map(hold).collect();
        clients.iter().enumerate().for_each(|(number, client)| client.send(&message(number)[..1]));
        clients.iter().enumerate().for_each(|(number, client)| {
            client.send(&message(number)[1..message(number).len().min(20_000)])
        });
        drop(holds);
        for (number, client) in clients.iter_mut().enumerate() {
            client.send(message(number).get(20_000..).unwrap_or_default());
            client.expect(message(number));
        }
    }
}

fn a_slow_reader_gets_everything_after_a_half_close(setup: Setup) {
    let server = setup.serve(echo);
    let (mut reader, bytes) = (server.connect(), pattern(1, 100_000_000));
    let writer = reader.clone();
    thread::scope(|scope| {
        scope.spawn(|| {
            writer.send(&bytes);
            writer.half_close();
        });
        for piece in bytes.chunks(MIB) {
            thread::sleep(MILLISECOND);
            reader.expect(piece);
        }
    });
    reader.expect_last("");
    assert_eq!(server.next_close(), CloseKind::PeerClosed);
}

fn input_that_is_ready_along_with_the_end_is_all_delivered(setup: Setup) {
    suite::needs!(Proc);
    let (sender, heard) = mpsc::channel();
    let server = setup.serve(move |on, conn| {
        match &on {
            On::Open => conn.set_recv_buffer_size(MIB)?,
            On::Message(input) => sender.send(input.peek().to_vec()).unwrap(),
            _ => {}
        }
        echo(on, conn)
    });
    for end in [CloseKind::PeerClosed, CloseKind::Reset] {
        let (mut client, _) = server.accept();
        // Traffic opens the window, so that the kernel takes more than one read's worth.
        for _ in 0..40 {
            client.send([0; 30_000]);
            client.expect([0; 30_000]);
        }
        heard.try_iter().for_each(drop);
        let (bytes, release) = (pattern(2, 80_000), hold(&server.thread.handle()));
        client.send(&bytes);
        if end == CloseKind::Reset {
            suite::wait_until("the kernel has it all", || unacknowledged(&client.tcp) == 0);
            client.reset();
            drop(release);
        } else {
            client.half_close();
            drop(release);
            client.expect_last(&bytes);
        }
        assert_eq!(server.next_close(), end);
        assert!(heard.try_iter().collect::<Vec<_>>().concat() == bytes);
    }
    assert!(server.closed.try_recv().is_err());
}

fn unacknowledged(client: &TcpStream) -> usize {
    let ports = [client.local_addr(), client.peer_addr()]
        .map(|end| format!(":{:04X}", end.unwrap().port()));
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let mut rows = table.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    let row = rows.find(|row| row[1].ends_with(&ports[0]) && row[2].ends_with(&ports[1]));
    row.map_or(usize::MAX, |row| usize::from_str_radix(&row[4][..8], 16).unwrap())
}

fn every_kind_of_send_keeps_its_place(setup: Setup) {
    let server = setup.serve(|on, conn| {
        match on {
            On::Open => conn.set_send_buffer_size(4096)?,
            On::Message(input) => {
                while let Some(frame) = input.take_frame(MIB)? {
                    let length = (frame.len() as u32).to_be_bytes();
                    match frame[0] % 6 {
                        0 => conn.send_frame(frame),
                        1 => {
                            conn.send(length);
                            conn.send(frame);
                        }
                        2 => conn.send_owned([&length, frame].concat()),
                        3 => {
                            conn.send(length);
                            conn.send_shared(&Payload::copy_from(frame));
                        }
                        4 => conn.write_all(&[&length, frame].concat())?,
                        _ => {
                            let mut file = tempfile::tempfile()?;
                            file.write_all(&[b"skip", &length, frame, b"skip"].concat())?;
                            conn.send_file(file, 4..frame.len() as u64 + 8);
                        }
                    }
                }
            }
            other => echo(other, conn)?,
        }
        Ok(())
    });
    let frame = |number: u64| {
        let body = pattern(number, [1, 100, 200, 2000, 9000][number as usize % 5]);
        [&(body.len() as u32).to_be_bytes()[..], &body].concat()
    };
    let (mut reader, stream) = (server.connect(), (0..300).map(frame).collect::<Vec<_>>().concat());
    let writer = reader.clone();
    thread::scope(|scope| {
        scope.spawn(|| {
            writer.send(&stream);
            writer.half_close();
        });
        reader.expect_last(&stream);
    });
}

fn a_file_that_shrinks_resets_the_connection(setup: Setup) {
    let server = setup.serve(|on, conn| {
        if let On::Message(_) = on {
            let file = tempfile::tempfile()?;
            file.set_len(100_000)?;
            conn.send_file(file.try_clone()?, 0..100_000);
            file.set_len(50_000)?;
        }
        echo(on, conn)
    });
    let mut client = server.connect();
    client.send("!");
    client.expect_reset();
    assert!(next(&server.closed).to_string().contains("the file ends before byte 100000"));
}

fn a_bulk_sender_shares_its_loop(setup: Setup) {
    let server = setup.serve(|on, conn| match on {
        On::Message(input) if input.peek()[0] == 0 => {
            input.take_all();
            Ok(())
        }
        other => echo(other, conn),
    });
    let (bulk, mut pinger, (ticker, ticks)) = (server.connect(), server.connect(), mpsc::channel());
    server.thread.handle().run_every(10 * MILLISECOND, move |_| _ = ticker.send(())).unwrap();
    let (stop, stopped) = mpsc::channel::<()>();
    let flood = thread::spawn(move || {
        let zeros = vec![0; MIB];
        let mut sent = 0;
        while stopped.try_recv() == Err(mpsc::TryRecvError::Empty) {
            bulk.send(&zeros);
            sent += MIB as u64;
        }
        (sent, bulk)
    });
    for _ in 0..5 {
        pinger.ping();
        next(&ticks);
    }
    drop(stop);
    let (sent, _silent) = flood.join().unwrap();
    suite::wait_until("no input is stranded", || server.stats().bytes_received() >= sent + 20);
}

fn a_reused_descriptor_gets_nothing_of_its_last_owner(backend: Backend) {
    let upstream = Setup::plain(backend).serve(echo);
    let (ids, (sender, heard)) = (std::sync::Arc::new(Mutex::new(Vec::new())), mpsc::channel());
    let server = Setup::plain(backend).serve(move |on, conn| {
        match on {
            On::Open => ids.lock().unwrap().push(conn.id()),
            On::Message(input) => {
                input.take_all();
                let (own, sender) = (conn.id(), sender.clone());
                let other = *ids.lock().unwrap().iter().find(|&&id| id != own).unwrap();
                conn.context().connection(other).unwrap().abort();
                let newcomer = Script::new(move |on, conn| {
                    match on {
                        On::Open => conn.send("mine"),
                        On::Message(input) => sender.send(input.take_all().to_vec()).unwrap(),
                        _ => {}
                    }
                    Ok(())
                });
                // In the next turn, when the other's descriptor and slot are free.
                conn.context().run_after(Duration::ZERO, move |cx| {
                    cx.defer(move |cx| {
                        cx.defer(move |cx| _ = cx.connect(upstream.address, newcomer))
                    });
                });
            }
            _ => {}
        }
        Ok(())
    });
    let (clients, release) =
        ([server.accept().0, server.accept().0], hold(&server.thread.handle()));
    clients.iter().for_each(|client| client.send("stale"));
    drop(release);
    assert_eq!(next(&heard), b"mine");
    assert_eq!(server.next_close(), CloseKind::Aborted);
    assert!(server.closed.try_recv().is_err() && heard.try_recv().is_err());
}

fn options_reach_the_socket(backend: Backend) {
    let server = Setup::plain(backend).serve(|on, conn| {
        if let On::Open = on {
            let before = SockRef::from(&conn.socket()?).tcp_nodelay()?;
            conn.set_nodelay(false)?;
            conn.set_keepalive(Duration::from_secs(7))?;
            conn.set_send_buffer_size(8192)?;
            conn.set_recv_buffer_size(16_384)?;
            let fd = conn.socket()?;
            let socket = SockRef::from(&fd);
            let sizes = (socket.send_buffer_size()?, socket.recv_buffer_size()?);
            let alive = (socket.keepalive()?, socket.tcp_keepalive_interval()?);
            let text = format!(
                "{before} {} {alive:?} {sizes:?} {} {}",
                socket.tcp_nodelay()?,
                conn.local_addr()?,
                conn.peer_addr()
            );
            conn.send(text);
            conn.close();
        }
        Ok(())
    });
    let mut client = server.connect();
    let own = client.tcp.local_addr().unwrap();
    client.expect_last(format!("true false (true, 7s) (16384, 32768) {} {own}", server.address));
}
