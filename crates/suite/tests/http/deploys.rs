//! Old and new `http` processes share a listener, and no request is lost between them.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use handbell::Backend;
use nix::sys::signal::Signal;
use suite::{Process, wait_until};

use suite::http::*;

suite::on_every_backend!(no_request_fails_through_five_deploys);

/// Starts the example as systemd would, with the shell's standard input as the socket.
fn deploy(backend: Backend, listener: &TcpListener) -> Process {
    let script = r#"exec 3<&0 </dev/null; export LISTEN_FDS=1 LISTEN_PID=$$; exec "$@""#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).arg(suite::example("http").get_program());
    shell.args(["--threads", "2", "--backend", &backend.to_string()]);
    let process = Process::spawn(shell.stdin(OwnedFd::from(listener.try_clone().unwrap())));
    assert_eq!(process.ready(), listener.local_addr().unwrap());
    process
}

fn no_request_fails_through_five_deploys(backend: Backend) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, mut running) = (listener.local_addr().unwrap(), deploy(backend, &listener));
    let (stop, served) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    // Clients that pause before they send are the ones that a signal finds accepted and silent.
    let clients = [0, 1, 5, 20].map(|pause| {
        let (stop, served) = (stop.clone(), served.clone());
        thread::spawn(move || {
            while !stop.load(SeqCst) {
                let mut stream = suite::connect(address);
                thread::sleep(Duration::from_millis(pause));
                stream.write_all(get("/").as_bytes()).unwrap();
                assert_eq!(Response::read(&mut BufReader::new(stream)).text(), "Hello, World!");
                served.fetch_add(1, SeqCst);
            }
        })
    });
    let serve_some = || {
        let goal = served.load(SeqCst) + 100;
        wait_until("more requests are served", || served.load(SeqCst) >= goal);
    };
    for _ in 0..5 {
        let mut old = std::mem::replace(&mut running, deploy(backend, &listener));
        serve_some();
        old.signal(Signal::SIGTERM);
        assert!(old.wait().success(), "{}", old.stderr());
        serve_some();
    }
    stop.store(true, SeqCst);
    for client in clients {
        client.join().expect("every request is answered");
    }
}
