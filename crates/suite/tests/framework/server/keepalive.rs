//! However a TCP connection comes about, the kernel finds out within five minutes if its peer vanishes.

use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Acceptor, Backend};
use socket2::{SockRef, TcpKeepalive};
use suite::keepalive_limit;

use suite::rig::*;

on_every_setup!(both_ends_of_a_dialled_connection_have_it);
suite::on_every_backend!(
    an_inherited_listener_gives_it_to_its_backlog_too,
    an_adopted_socket_has_it,
    a_sockets_own_settings_are_kept,
);

/// Whether the connection has no-delay, and how long it takes to notice that its peer has gone.
type Options = (bool, Option<Duration>);

const DEFAULTS: Options = (true, Some(Duration::from_secs(240)));

fn report(
    sender: mpsc::Sender<Options>,
) -> impl FnMut(On, &mut TcpConnection) -> io::Result<()> + Clone {
    move |on, conn| {
        if let On::Open = on {
            let socket = conn.socket()?;
            sender.send((SockRef::from(&socket).tcp_nodelay()?, keepalive_limit(socket))).unwrap();
        }
        echo(on, conn)
    }
}

fn serve_on(backend: Backend, listener: TcpListener, sender: mpsc::Sender<Options>) -> Server {
    let factory = move |_: &handbell::Incoming| Script::new(report(sender.clone()));
    Setup::plain(backend).serve_with(|it| it.listen(Acceptor::from_fd(listener), factory), echo)
}

fn both_ends_of_a_dialled_connection_have_it(setup: Setup) {
    let (sender, reports) = mpsc::channel();
    let (server, thread) = (setup.serve(report(sender.clone())), loop_thread(setup.0));
    let connector = setup.connector(server.address);
    ask(&thread.handle(), |cx| cx.connect(connector, Script::new(report(sender))));
    assert_eq!([next(&reports), next(&reports)], [DEFAULTS; 2]);
}

fn an_inherited_listener_gives_it_to_its_backlog_too(backend: Backend) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, reports)) = (listener.local_addr().unwrap(), mpsc::channel());
    // They are more than one turn accepts.
    let early: Vec<_> = (0..70).map(|_| suite::connect(address)).collect();
    let _server = serve_on(backend, listener, sender);
    early.iter().for_each(|_| assert_eq!(next(&reports), DEFAULTS));
    let _late = suite::connect(address);
    assert_eq!(next(&reports), DEFAULTS);
}

fn an_adopted_socket_has_it(backend: Backend) {
    let (server, (sender, reports)) = (Setup::plain(backend).serve(echo), mpsc::channel());
    let stream = suite::connect(server.address);
    ask(&server.thread.handle(), |cx| cx.adopt(stream, Script::new(report(sender))).unwrap());
    assert_eq!(next(&reports), DEFAULTS);
}

fn a_sockets_own_settings_are_kept(backend: Backend) {
    let second = Duration::from_secs(1);
    let own = TcpKeepalive::new().with_time(20 * second).with_interval(second).with_retries(3);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (stream, (sender, reports)) =
        (suite::connect(listener.local_addr().unwrap()), mpsc::channel());
    SockRef::from(&listener).set_tcp_keepalive(&own).unwrap();
    SockRef::from(&stream).set_tcp_keepalive(&own).unwrap();
    let server = serve_on(backend, listener, sender.clone());
    ask(&server.thread.handle(), |cx| cx.adopt(stream, Script::new(report(sender))).unwrap());
    assert_eq!([next(&reports), next(&reports)], [(true, Some(23 * second)); 2]);
}
