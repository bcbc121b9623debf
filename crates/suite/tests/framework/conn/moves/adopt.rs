//! A loop takes a socket that is connected already.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use handbell::prelude::*;
use handbell::{Backend, LoopHandle, Stats};
use suite::{PATIENCE, wait_until};

use super::{final_reason, home, move_to, obedient, with_conn};
use suite::rig::*;

/// Adopts `socket`, and sends a greeting before the connection has opened.
fn adopt(event_loop: &LoopHandle, socket: impl Into<OwnedFd>) -> io::Result<ConnHandle> {
    let socket = socket.into();
    ask(event_loop, move |cx| {
        let handler = obedient(cx);
        let id = cx.adopt(socket, handler)?;
        let mut conn = cx.connection(id).unwrap();
        conn.send("hello ");
        Ok(conn.handle())
    })
}

fn one_end_of_a_socket_pair_is_a_connection(backend: Backend) {
    let (thread, (near, mut far)) = (loop_thread(backend), UnixStream::pair().unwrap());
    far.set_read_timeout(Some(PATIENCE)).unwrap();
    far.write_all(b"early").unwrap();
    let handle = adopt(&thread.handle(), near).unwrap();
    far.shutdown(Shutdown::Write).unwrap();
    let mut received = String::new();
    far.read_to_string(&mut received).unwrap();
    assert_eq!(received, "hello early");
    assert_eq!(final_reason(&handle).kind(), CloseKind::PeerClosed);
    wait_until("it has gone", || Stats::of(&thread.handle()).open() == 0);
}

fn what_is_not_a_connected_stream_is_refused(backend: Backend) {
    let thread = loop_thread(backend);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let datagrams = UdpSocket::bind("127.0.0.1:0").unwrap();
    let sockets: [OwnedFd; 3] =
        [listener.into(), datagrams.into(), tempfile::tempfile().unwrap().into()];
    for socket in sockets {
        let error = adopt(&thread.handle(), socket).unwrap_err();
        assert!(error.to_string().starts_with("cannot adopt descriptor "), "{error}");
    }
    assert_eq!(Stats::of(&thread.handle()).open(), 0);
}

suite::on_every_backend!(
    one_end_of_a_socket_pair_is_a_connection,
    what_is_not_a_connected_stream_is_refused,
);

fn a_tcp_socket_is_adopted_and_then_moves(setup: Setup) {
    let (first, second) = (loop_thread(setup.0), loop_thread(setup.0));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut tcp = suite::connect(listener.local_addr().unwrap());
    let handle = adopt(&first.handle(), listener.accept().unwrap().0).unwrap();
    let mut greeting = [0; 6];
    tcp.read_exact(&mut greeting).unwrap();
    assert_eq!(&greeting, b"hello ");
    let peer = with_conn(&handle, |conn| conn.peer_addr().as_inet());
    assert_eq!(peer, tcp.local_addr().ok());
    if setup.1 == Transport::Tls {
        with_conn(&handle, |conn| conn.start_tls_server(server_tls())).unwrap();
    }
    let mut client = Client::new(tcp, setup.1);
    client.ping();
    move_to(&handle, second.handle());
    client.ping();
    assert_eq!(home(&handle), second.handle());
}

on_every_setup!(a_tcp_socket_is_adopted_and_then_moves);
