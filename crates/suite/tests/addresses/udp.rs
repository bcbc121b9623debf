//! Where a UDP reply comes from, whom it reaches, and a UDP socket's errors.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::sync::mpsc;

use handbell::{Backend, Context, EventLoop, EventLoopThread, UdpChannel};
use suite::PATIENCE;

use crate::support::*;

suite::on_every_backend!(
    an_ipv4_reply_comes_from_the_address_that_was_asked,
    an_ipv6_reply_comes_from_the_address_that_was_asked,
    a_broadcast_is_answered,
    a_connected_socket_replies_to_its_peer_and_never_in_place_of_another,
    a_reported_address_can_be_sent_to_later,
    a_closed_port_is_reported_and_the_channel_goes_on,
);

fn bind(address: &str) -> UdpSocket {
    let socket = UdpSocket::bind(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// Answers each datagram with the address of its sender.
fn serve(backend: Backend, socket: UdpSocket) -> EventLoopThread {
    let register = |cx: &mut Context| {
        UdpChannel::new(socket).register(cx, |datagram, _| {
            datagram.reply(datagram.peer_addr().to_string()).unwrap();
        })
    };
    EventLoop::builder().backend(backend).spawn("udp", register).unwrap().0
}

/// The next datagram's text, and where it came from.
fn receive(socket: &UdpSocket) -> (String, SocketAddr) {
    let mut buffer = [0; 128];
    let (len, from) = socket.recv_from(&mut buffer).unwrap();
    (str::from_utf8(&buffer[..len]).unwrap().into(), from)
}

/// Asks a server on `wildcard` at `asked`, once before it is on its loop and once after.
fn assert_replies_from(
    backend: Backend,
    wildcard: &str,
    client: &UdpSocket,
    asked: &str,
    from: &str,
) {
    let server = bind(wildcard);
    let port = server.local_addr().unwrap().port();
    let at = |host| format!("{host}:{port}").parse::<SocketAddr>().unwrap();
    let expected = (client.local_addr().unwrap().to_string(), at(from));
    client.send_to(b"early", at(asked)).unwrap();
    let _serving = serve(backend, server);
    assert_eq!(receive(client), expected, "queued on {wildcard}");
    client.send_to(b"late", at(asked)).unwrap();
    assert_eq!(receive(client), expected, "on {wildcard}");
}

fn a_connected_socket_replies_to_its_peer_and_never_in_place_of_another(backend: Backend) {
    let [server, peer, stranger] = [(); 3].map(|()| bind("127.0.0.1:0"));
    let address = server.local_addr().unwrap();
    stranger.send_to(b"the stranger's", address).unwrap();
    server.peek(&mut [0; 32]).unwrap();
    server.connect(peer.local_addr().unwrap()).unwrap();
    peer.send_to(b"the peer's", address).unwrap();
    let echo = |cx: &mut Context| {
        UdpChannel::new(server).register(cx, |datagram, _| _ = datagram.reply(datagram.bytes()))
    };
    let _serving = EventLoop::builder().backend(backend).spawn("udp", echo).unwrap();
    assert_eq!(receive(&peer), ("the peer's".into(), address));
}

fn an_ipv4_reply_comes_from_the_address_that_was_asked(backend: Backend) {
    suite::needs!(LoopbackAddresses);
    let client = bind("127.0.0.1:0");
    assert_replies_from(backend, "0.0.0.0:0", &client, "127.0.0.2", "127.0.0.2");
    if have_ipv6() {
        assert_replies_from(backend, "[::]:0", &client, "127.0.0.2", "127.0.0.2");
    }
}

fn an_ipv6_reply_comes_from_the_address_that_was_asked(backend: Backend) {
    if !have_ipv6() {
        return;
    }
    let setup = "for ip in fd00::2 fe80::1 fe80::2; do ip address add $ip/128 dev lo nodad; done";
    in_private_network(setup, || {
        assert_replies_from(backend, "[::]:0", &bind("[::1]:0"), "[fd00::2]", "[fd00::2]");
        // The loopback interface's number is always 1.
        for client in ["[fe80::1%1]:0", "[fd00::2]:0"] {
            assert_replies_from(backend, "[::]:0", &bind(client), "[fe80::2%1]", "[fe80::2%1]");
        }
    });
}

fn a_broadcast_is_answered(backend: Backend) {
    suite::needs!(LinuxSockets);
    if !have_ipv6() {
        return;
    }
    in_private_network("true", || {
        let client = bind("127.0.0.1:0");
        client.set_broadcast(true).unwrap();
        for wildcard in ["0.0.0.0:0", "[::]:0"] {
            assert_replies_from(backend, wildcard, &client, "127.255.255.255", "127.0.0.1");
        }
    });
}

fn a_reported_address_can_be_sent_to_later(backend: Backend) {
    if !have_ipv6() {
        return;
    }
    let (server, client) = (bind("[::]:0"), bind("127.0.0.1:0"));
    let _serving = serve(backend, server.try_clone().unwrap());
    client.send_to(b"", ("127.0.0.1", server.local_addr().unwrap().port())).unwrap();
    let reported: SocketAddr = receive(&client).0.parse().unwrap();
    assert!(reported.is_ipv4());
    server.send_to(b"later", reported).unwrap();
    assert_eq!(receive(&client).0, "later");
}

fn a_closed_port_is_reported_and_the_channel_goes_on(backend: Backend) {
    // While the peer is connected to itself, its port is closed to us, and nobody else can take it.
    let (socket, peer) = (bind("127.0.0.1:0"), bind("127.0.0.1:0"));
    let peer_address = peer.local_addr().unwrap();
    peer.connect(peer_address).unwrap();
    socket.connect(peer_address).unwrap();

    let (channel, (sender, seen)) = (UdpChannel::new(socket.try_clone().unwrap()), mpsc::channel());
    let register = |cx: &mut Context| {
        channel.register_with_errors(cx, move |received, _| {
            sender.send(received.map(|datagram| datagram.bytes().to_vec())).unwrap();
        })
    };
    let _running = EventLoop::builder().backend(backend).spawn("udp", register).unwrap();
    for _ in 0..2 {
        socket.send(b"ding").unwrap();
        let error = seen.recv_timeout(PATIENCE).unwrap().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert!(error.to_string().contains(&peer_address.to_string()), "{error}");
    }
    peer.send_to(b"dong", socket.local_addr().unwrap()).unwrap();
    assert_eq!(seen.recv_timeout(PATIENCE).unwrap().unwrap(), b"dong");
}
