//! Addresses, listening sockets and the connection limit.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc;

use handbell::prelude::*;
use handbell::{Acceptor, Backend, Stats, WhenFull};
use suite::wait_until;

use suite::rig::*;

suite::on_every_backend!(
    one_server_listens_on_ipv4_ipv6_and_unix,
    a_busy_port_is_named_and_sharing_it_is_opt_in,
    only_a_stale_socket_file_is_replaced,
    past_the_limit_clients_are_told_and_closed,
    a_full_server_leaves_a_shared_listener_to_the_others,
    statistics_count_what_happened,
);

fn start(backend: Backend, acceptor: impl Into<Acceptor>) -> io::Result<(EventLoop, TcpServer)> {
    let mut event_loop = event_loop(backend);
    let server =
        TcpServer::builder().listen(acceptor, |_| Script::new(echo)).start(event_loop.context())?;
    Ok((event_loop, server))
}

fn ping(mut stream: impl Read + Write) {
    let mut reply = [0; 4];
    stream.write_all(b"ping").and_then(|()| stream.read_exact(&mut reply)).unwrap();
    assert_eq!(&reply, b"ping");
}

fn one_server_listens_on_ipv4_ipv6_and_unix(backend: Backend) {
    if let Err(error) = TcpListener::bind("[::1]:0") {
        return suite::skip(&format!("there is no IPv6 loopback: {error}"));
    }
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("bell.sock");
    let endpoints = ["[::1]:0".into(), "localhost:0".into(), format!("unix:{}", path.display())];
    let server = Setup::plain(backend).serve_with(
        |server| {
            endpoints
                .into_iter()
                .fold(server, |server, at| server.listen(at, |_| Script::new(echo)))
        },
        echo,
    );
    let (unix, inet) = server.server.local_addrs().split_last().unwrap();
    assert!(inet.len() >= 3 && inet[1].as_inet().unwrap().is_ipv6());
    inet.iter().for_each(|address| ping(suite::connect(address.as_inet().unwrap())));
    ping(UnixStream::connect(unix.as_path().unwrap()).unwrap());

    let (sender, heard) = mpsc::channel();
    let dialler = Script::new(move |on, conn| match on {
        On::Open => {
            conn.send("!");
            Ok(())
        }
        On::Message(input) => {
            sender.send(input.take_all().to_vec()).unwrap();
            Ok(())
        }
        _ => Ok(()),
    });
    let unix = unix.clone();
    ask(&server.thread.handle(), move |cx| cx.connect(&unix, dialler));
    assert_eq!(next(&heard), b"!");
    drop(server);
    assert!(!path.exists());
}

fn a_busy_port_is_named_and_sharing_it_is_opt_in(backend: Backend) {
    let (_running, first) = start(backend, "127.0.0.1:0").unwrap();
    let error = start(backend, first.local_addr()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
    assert!(
        error.to_string().starts_with(&format!("cannot listen on {}: ", first.local_addr())),
        "{error}"
    );

    if cfg!(target_os = "macos") {
        let error = start(backend, Acceptor::new("127.0.0.1:0").reuse_port(true)).unwrap_err();
        return assert_eq!(error.kind(), io::ErrorKind::Unsupported);
    }
    let (_sharing, shared) = start(backend, Acceptor::new("127.0.0.1:0").reuse_port(true)).unwrap();
    start(backend, Acceptor::new(shared.local_addr()).reuse_port(true)).unwrap();
    assert!(start(backend, shared.local_addr()).is_err());
}

#[test]
fn what_cannot_be_listened_on_is_explained() {
    let datagrams = Acceptor::from_fd(UdpSocket::bind("127.0.0.1:0").unwrap());
    for (acceptor, cause) in [
        ("2007".into(), "cannot listen on a malformed address: expected HOST:PORT"),
        ("127.0.0.1:99999".into(), "a port up to 65535"),
        ("unix:/no/such/directory/bell.sock".into(), "bell.sock: No such file"),
        (datagrams, "not a listening stream socket"),
    ] {
        let error = start(suite::PLAIN_BACKEND, acceptor).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert!(TcpServer::builder().run().unwrap_err().to_string().contains("nothing to listen on"));
}

fn only_a_stale_socket_file_is_replaced(backend: Backend) {
    let dir = tempfile::tempdir().unwrap();
    let [socket, other] = ["bell.sock", "notes.txt"].map(|name| dir.path().join(name));
    let live = UnixListener::bind(&socket).unwrap();
    assert_eq!(start(backend, &*socket).unwrap_err().kind(), io::ErrorKind::AddrInUse);
    UnixStream::connect(&socket).unwrap();
    drop(live);
    // A child that another test is starting may hold the listener for a moment.
    wait_until("the socket is stale", || UnixStream::connect(&socket).is_err());
    let _running = start(backend, &*socket).unwrap();
    UnixStream::connect(&socket).unwrap();

    fs::write(&other, "keep").unwrap();
    assert!(start(backend, &*other).unwrap_err().to_string().contains("not a socket"));
    assert_eq!(fs::read_to_string(other).unwrap(), "keep");
}

fn past_the_limit_clients_are_told_and_closed(backend: Backend) {
    let server = Setup::plain(backend).serve_with(
        |server| server.threads(2).max_connections(2, WhenFull::Refuse("full".into())),
        echo,
    );
    let ((mut stays, _), (leaves, _)) = (server.accept(), server.accept());
    server.connect().expect_last("full");
    let loops = server.server.all_loops();
    assert_eq!(loops.iter().map(|it| Stats::of(it).refused()).sum::<u64>(), 1);
    stays.ping();
    drop(leaves);
    server.next_close();
    server.server.loops().iter().for_each(|target| ask(target, |_| {}));
    server.connect().ping();
}

fn a_full_server_leaves_a_shared_listener_to_the_others(backend: Backend) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let servers = [(); 2].map(|()| {
        let acceptor = Acceptor::from_fd(listener.try_clone().unwrap());
        let serve = |cx: &mut Context| {
            TcpServer::builder()
                .listen(acceptor, |_| Script::new(echo))
                .max_connections(2, WhenFull::Wait)
                .start(cx)
        };
        EventLoop::builder().backend(backend).spawn("sharer", serve).unwrap().0
    });
    let connect = || Client::new(suite::connect(address), Transport::Plain);
    let mut clients = vec![];
    for _ in 0..4 {
        clients.push(connect());
        clients.last_mut().unwrap().ping();
    }
    let mut waiting = connect();
    waiting.send("at last");
    for server in &servers {
        assert_sleeps(&server.handle());
        assert_eq!(Stats::of(&server.handle()).open(), 2);
    }
    clients.pop();
    waiting.expect("at last");
}

#[test]
#[cfg(not(portable))]
fn a_connection_on_a_shared_listener_wakes_few_of_its_sleepers() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let sharers: Vec<_> = (0..8)
        .map(|_| {
            let acceptor = Acceptor::from_fd(listener.try_clone().unwrap());
            let serve = |cx: &mut Context| {
                TcpServer::builder().listen(acceptor, |_| Script::new(echo)).start(cx)?;
                fs::canonicalize("/proc/thread-self")
            };
            EventLoop::builder().backend(suite::PLAIN_BACKEND).spawn("sharer", serve).unwrap()
        })
        .collect();
    // The kernel's count, since a thread that wakes to find nothing goes back to sleep unseen.
    let sleeps = || -> u64 {
        let of = |task: &std::path::Path| {
            let status = fs::read_to_string(task.join("status")).unwrap();
            status.lines().find_map(|line| {
                line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse::<u64>().ok()
            })
        };
        sharers.iter().map(|(_, task)| of(task).unwrap()).sum()
    };
    let before = sleeps();
    let mut clients = Vec::new();
    for _ in 0..30 {
        std::thread::sleep(2 * MILLISECOND);
        clients.push(suite::connect(listener.local_addr().unwrap()));
    }
    wait_until("all are accepted", || {
        sharers.iter().map(|(sharer, _)| Stats::of(&sharer.handle()).open()).sum::<u64>() == 30
    });
    assert!(sleeps() - before < 30 * 4, "{} wake-ups", sleeps() - before);
}

fn statistics_count_what_happened(backend: Backend) {
    let server = Setup::plain(backend).serve(|on, conn| {
        if let On::Eof = on {
            std::thread::sleep(20 * MILLISECOND);
        }
        echo(on, conn)
    });
    let (mut stays, mut leaves) = (server.connect(), server.connect());
    stays.ping();
    leaves.ping();
    drop(leaves);
    server.next_close();
    ask(&server.thread.handle(), |_| {});
    let stats = server.stats();
    assert_eq!([stats.open(), stats.accepted(), stats.refused(), stats.panics()], [1, 2, 0, 0]);
    assert_eq!([stats.bytes_received(), stats.bytes_sent(), stats.queued_bytes()], [8, 8, 0]);
    assert_eq!(
        stats.closes().filter(|&(_, count)| count > 0).collect::<Vec<_>>(),
        [(CloseKind::PeerClosed, 1)]
    );
    assert!(stats.turns() >= 3 && stats.busy_time() >= 20 * MILLISECOND);
    assert!(stats.turn_times().any(|(bound, count)| bound > 20 * MILLISECOND && count > 0));
    assert!(format!("{stats:?}").contains(r#"closes: {"peer_closed": 1}"#), "{stats:?}");
}
