//! What differs between systems, and what their pollers must nonetheless report alike.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::net::{Shutdown, TcpListener};
use std::sync::mpsc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Backend, Channel, Interest, Turn};
use suite::{BACKENDS, PLAIN_BACKEND, wait_until};

use suite::rig::*;

suite::on_every_backend!(
    both_directions_come_as_one_event,
    a_device_without_readiness_is_always_ready,
    a_paused_connection_sleeps_through_input_and_its_end_but_not_a_reset,
);

#[test]
fn a_back_end_that_the_system_lacks_is_named_along_with_those_it_has() {
    let lacking = [Backend::Uring, Backend::Epoll, Backend::Kqueue];
    for backend in lacking.into_iter().filter(|backend| !BACKENDS.contains(backend)) {
        let parsed = backend.to_string().parse().unwrap();
        let error = EventLoop::builder().backend(parsed).build().unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(text.contains(&format!("this system has no {backend} back end")), "{text}");
        assert!(BACKENDS.iter().all(|other| text.contains(&format!(", {other}"))), "{text}");
    }
}

#[test]
fn auto_takes_the_best_back_end_of_the_system() {
    let chosen = ask(&loop_thread(Backend::Auto).handle(), |cx| cx.backend());
    assert!([BACKENDS[0], PLAIN_BACKEND].contains(&chosen), "{chosen}");
}

fn both_directions_come_as_one_event(backend: Backend) {
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    far.write_all(b"!").unwrap();
    let (mut event_loop, (sender, events)) = (event_loop(backend), mpsc::channel());
    let channel = Channel::new(near).interest(Interest::ReadWrite);
    channel.register(event_loop.context(), move |_, event, _| _ = sender.send(event)).unwrap();
    event_loop.run_once(Some(suite::PATIENCE)).unwrap();
    let found = events.try_iter().map(|event| (event.is_readable(), event.is_writable()));
    assert_eq!(found.collect::<Vec<_>>(), [(true, true)]);
}

fn a_device_without_readiness_is_always_ready(backend: Backend) {
    let (mut event_loop, (sender, events)) = (event_loop(backend), mpsc::channel());
    let channel = Channel::new(File::open("/dev/null").unwrap());
    channel.register(event_loop.context(), move |_, event, _| _ = sender.send(event)).unwrap();
    event_loop.run_once(Some(suite::PATIENCE)).unwrap();
    assert!(events.try_recv().unwrap().is_readable());
}

fn a_paused_connection_sleeps_through_input_and_its_end_but_not_a_reset(backend: Backend) {
    struct Paused;
    impl Handler for Paused {
        fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
            conn.pause_read();
            Ok(())
        }

        fn on_message(
            &mut self,
            _: &mut TcpConnection,
            _: &mut (),
            _: &mut Input,
        ) -> io::Result<()> {
            unreachable!("the connection is paused")
        }
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = suite::connect(listener.local_addr().unwrap());
    let mut event_loop = event_loop(backend);
    let id = event_loop.context().adopt(listener.accept().unwrap().0, Paused).unwrap();
    let falls_idle = |event_loop: &mut EventLoop| {
        wait_until("the loop is idle", || {
            (0..3).all(|_| event_loop.run_once(Some(5 * MILLISECOND)).unwrap() == Turn::Idle)
        });
        assert!(event_loop.context().connection(id).is_some());
    };
    falls_idle(&mut event_loop);
    client.write_all(b"unread").unwrap();
    falls_idle(&mut event_loop);
    client.shutdown(Shutdown::Write).unwrap();
    falls_idle(&mut event_loop);

    socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
    drop(client);
    wait_until("the reset closes the connection", || {
        event_loop.run_once(Some(5 * MILLISECOND)).unwrap();
        event_loop.context().connection(id).is_none()
    });
}
