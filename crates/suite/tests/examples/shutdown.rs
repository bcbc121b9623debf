//! What SIGINT and SIGTERM do to a server that has output queued.
//!
//! The clients use Unix sockets, whose small buffers leave most of a reply with the server.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use handbell::Backend;
use nix::sys::signal::Signal;
use socket2::SockRef;
use suite::{PATIENCE, Process, pattern, wait_until};

use crate::support::{
    Example, array, assert_same, complaints, each_server, frame, read_all, using,
};

/// Under the high-water mark, so that the server reads all of the request.
const BODY: usize = 800_000;

struct Stopping {
    process: Process,
    client: UnixStream,
    /// How the reply that the client has yet to read ends.
    owed: Vec<u8>,
}

/// Has the server queue a large reply, signals it, and waits until it has stopped listening.
fn signal_with_output_queued(server: &Example, backend: Backend, signal: Signal) -> Stopping {
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("socket");
    let mut command = server.command();
    command.arg(format!("--listen=unix:{}", path.display())).arg(using(backend));
    let process =
        Process::spawn(command.args((server.name == "chat").then_some("--framing=length")));
    process.next_line();
    let mut client = UnixStream::connect(&path).unwrap();
    client.set_read_timeout(Some(PATIENCE)).and(client.set_write_timeout(Some(PATIENCE))).unwrap();

    let mut owed = pattern(1, BODY);
    let request = match server.name {
        "kv" => array(&[&b"ECHO"[..], &owed]),
        "http" => {
            let head =
                format!("POST /echo HTTP/1.1\r\nHost: test\r\nContent-Length: {BODY}\r\n\r\n");
            [head.as_bytes(), &owed].concat()
        }
        // These answer before the request ends. It has all been read once half of a further frame
        // has gone through a tiny buffer.
        _ => {
            SockRef::from(&client).set_send_buffer_size(4096).unwrap();
            owed = owed.chunks(50_000).flat_map(frame).collect();
            [&owed, &frame([0; 65_536])[..32_768]].concat()
        }
    };
    client.write_all(&request).unwrap();
    client.read_exact(&mut [0]).unwrap();
    owed.remove(0);

    process.signal(signal);
    wait_until("the server removes its socket", || !path.exists());
    Stopping { process, client, owed }
}

suite::on_every_backend!(queued_output_is_delivered_before_a_clean_exit);

fn queued_output_is_delivered_before_a_clean_exit(backend: Backend) {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        each_server(|server| {
            let Stopping { mut process, client, owed } =
                signal_with_output_queued(server, backend, signal);
            client.shutdown(Shutdown::Write).unwrap();
            let reply = read_all(client);
            let start = reply.windows(16).position(|bytes| *bytes == owed[..16]).unwrap();
            assert_same(&reply[start..reply.len().min(start + owed.len())], &owed);
            assert_eq!(process.wait().code(), Some(0));
            assert_eq!(complaints(&process), [""; 0]);
        });
    }
}

#[test]
fn a_second_signal_does_not_wait_for_the_client() {
    each_server(|server| {
        let mut stopping = signal_with_output_queued(server, suite::PLAIN_BACKEND, Signal::SIGTERM);
        assert_eq!(stopping.process.child.try_wait().unwrap(), None);
        stopping.process.signal(Signal::SIGINT);
        assert_eq!(stopping.process.wait().code(), Some(128 + Signal::SIGINT as i32));
    });
}
