//! Shared listeners, socket options, regular files, and the causes of errors.

use std::error::Error;
use std::net::TcpListener;
use std::sync::mpsc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::tls::ServerTls;
use handbell::{Acceptor, Backend, Channel, Interest, WhenFull};
use nix::libc;
use socket2::SockRef;

use suite::rig::*;

suite::on_every_backend!(
    a_full_server_leaves_a_shared_listener_to_the_other,
    an_option_out_of_range_is_explained_and_changes_nothing,
    a_regular_file_can_change_its_interest,
    an_explained_error_has_its_cause_as_its_source,
);

fn a_full_server_leaves_a_shared_listener_to_the_other(backend: Backend) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // The kernel wakes the one that began to wait first.
    let [full, other] = [1, 100].map(|most| {
        let shared = Acceptor::from_fd(listener.try_clone().unwrap());
        let configure = move |server: handbell::ServerBuilder| {
            server.listen(shared, |_| Script::new(echo)).max_connections(most, WhenFull::Wait)
        };
        Setup::plain(backend).serve_with(configure, echo)
    });
    // It fills up through its own address, and so is still waiting on the shared one.
    let _occupant = full.accept();
    assert_sleeps(&full.thread.handle());
    Client::new(suite::connect(listener.local_addr().unwrap()), Transport::Plain).ping();
    assert_eq!((full.stats().accepted(), other.stats().accepted()), (1, 1));
    assert_sleeps(&full.thread.handle());
}

fn an_option_out_of_range_is_explained_and_changes_nothing(backend: Backend) {
    let options = |conn: &TcpConnection| -> io::Result<_> {
        let descriptor = conn.socket()?;
        let socket = SockRef::from(&descriptor);
        Ok((socket.keepalive()?, socket.send_buffer_size()?, socket.recv_buffer_size()?))
    };
    let (sender, outcomes) = mpsc::channel();
    let server = Setup::plain(backend).serve(move |on, conn| {
        if let On::Open = on {
            let before = options(conn)?;
            let errors = [
                (conn.set_keepalive(Duration::from_secs(32_768)), "32767 s"),
                (conn.set_keepalive(Duration::MAX), "32767 s"),
                (conn.set_send_buffer_size(4 << 30), "largest size"),
                (conn.set_send_buffer_size(1 << 30), "largest size"),
                (conn.set_recv_buffer_size(usize::MAX), "largest size"),
            ];
            let after = options(conn)?;
            conn.set_keepalive(Duration::from_secs(32_767))?;
            sender.send((errors, before, after, options(conn)?.0)).unwrap();
        }
        Ok(())
    });
    let _client = server.connect();
    let (errors, before, after, takes_the_longest) = next(&outcomes);
    for (outcome, words) in errors {
        let error = outcome.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains(words), "{error}");
    }
    assert_eq!(before, after);
    assert!(takes_the_longest);
}

fn a_regular_file_can_change_its_interest(backend: Backend) {
    let (mut event_loop, (sender, events)) = (event_loop(backend), mpsc::channel());
    let id = Channel::new(tempfile::tempfile().unwrap())
        .register(event_loop.context(), move |_, event, _| {
            _ = sender.send((event.is_readable(), event.is_writable()));
        })
        .unwrap();
    for (interest, expected) in [
        (Interest::Write, Some((false, true))),
        (Interest::None, None),
        (Interest::Write, Some((false, true))),
        (Interest::Read, Some((true, false))),
    ] {
        event_loop.context().set_interest(id, interest).unwrap();
        event_loop.run_once(Some(Duration::ZERO)).unwrap();
        assert_eq!(events.try_iter().last(), expected, "{interest:?}");
    }
}

/// The system's code in the chain of an error's sources.
fn code_behind(error: &(dyn Error + 'static)) -> Option<i32> {
    std::iter::successors(error.source(), |&error| error.source())
        .find_map(|cause| cause.downcast_ref::<io::Error>()?.raw_os_error())
}

fn an_explained_error_has_its_cause_as_its_source(backend: Backend) {
    let (mut event_loop, dir) = (event_loop(backend), tempfile::tempdir().unwrap());
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = TcpServer::builder().listen(taken.local_addr().unwrap(), |_| Script::new(echo));
    let error = server.start(event_loop.context()).unwrap_err();
    assert_eq!(code_behind(&error), Some(libc::EADDRINUSE));

    let missing = dir.path().join("missing");
    let error = ServerTls::from_pem_files(&missing, &missing).unwrap_err();
    assert_eq!(code_behind(&error), Some(libc::ENOENT));

    let (sender, reasons) = mpsc::channel();
    let report = Script::new(move |on, _| {
        if let On::Close(reason) = on {
            sender.send(reason.clone()).unwrap();
        }
        Ok(())
    });
    event_loop.context().connect(format!("unix:{}", missing.display()), report);
    let mut reason = None;
    run_until(&mut event_loop, || {
        reason = reasons.try_recv().ok();
        reason.is_some()
    });
    assert_eq!(code_behind(&reason.unwrap()), Some(libc::ENOENT));
}
