//! What careless clients can cost the echo server, measured in its process.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use suite::{MIB, Process, connect, pattern, wait_until};

use crate::support::*;

/// Runs each test on every back end, against the callbacks and against the `async fn`.
macro_rules! in_both_styles {
    ($($test:ident,)*) => {$(
        mod $test {
            fn callbacks(backend: handbell::Backend) {
                super::$test(&[&super::using(backend)]);
            }

            fn async_fn(backend: handbell::Backend) {
                super::$test(&[&super::using(backend), "--async"]);
            }

            suite::on_every_backend!(callbacks, async_fn);
        }
    )*};
}

in_both_styles!(
    a_peer_that_never_reads_costs_little_and_loses_nothing,
    only_whole_messages_within_the_limit_come_back,
    memory_is_given_back_after_a_burst,
    running_out_of_descriptors_costs_little_and_passes,
);

fn assert_echoes(mut client: &TcpStream) {
    client.write_all(b"ring").unwrap();
    expect(client, "ring");
}

fn a_peer_that_never_reads_costs_little_and_loses_nothing(flags: &[&str]) {
    suite::needs!(Proc);
    let (echo, address) = Process::serve("echo", &[flags, &["--threads=1"]].concat());
    let client = connect(address);
    let sent = write_until_held_back(&client, &pattern(1, MIB));
    assert_echoes(&connect(address));
    client.shutdown(Shutdown::Write).unwrap();
    assert_same(&read_all(client), &sent);
    let peak = echo.usage().peak_resident;
    assert!(peak < 16 * MIB, "{peak} bytes");
}

fn only_whole_messages_within_the_limit_come_back(flags: &[&str]) {
    for (framing, whole, too_long) in [
        ("--framing=line", b"a\rb\r\n\nc\n".to_vec(), vec![b'x'; 4097]),
        ("--framing=length", [frame("ring"), frame("")].concat(), vec![0, 1, 0, 1]),
    ] {
        let (_echo, address) = Process::serve("echo", &[flags, &[framing]].concat());
        let mut client = connect(address);
        client.write_all(&[&whole[..], &too_long].concat()).unwrap();
        assert_eq!(read_all(client), whole);
    }
}

fn memory_is_given_back_after_a_burst(flags: &[&str]) {
    suite::needs!(Proc);
    let (echo, address) = Process::serve("echo", &[flags, &["--threads=2"]].concat());
    let clients = [(); 40].map(|()| connect(address));
    let bulk = pattern(2, 8 * MIB);
    // Each reads only once the server is backed up, or has taken everything.
    thread::scope(|scope| {
        for mut client in &clients {
            let bulk = &bulk;
            scope.spawn(move || {
                client.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
                let taken = client.write(bulk).unwrap_or(0);
                client.set_write_timeout(Some(suite::PATIENCE)).unwrap();
                scope.spawn(move || client.write_all(&bulk[taken..]).unwrap());
                bulk.chunks(64 << 10).for_each(|chunk| expect(client, chunk));
            });
        }
    });
    wait_until("under 12 MiB of data are resident", || echo.usage().anonymous < 12 * MIB);
    clients.iter().for_each(assert_echoes);
}

fn running_out_of_descriptors_costs_little_and_passes(flags: &[&str]) {
    suite::needs!(Proc);
    let mut command = after_script("ulimit -n 64", "echo");
    let echo = Process::spawn(command.args(["--listen=127.0.0.1:0", "--threads=2"]).args(flags));
    let address = echo.ready();
    let old = connect(address);
    assert_echoes(&old);

    let crowd = [(); 200].map(|()| connect(address));
    wait_until("it says what is wrong", || echo.stderr().contains("open files"));
    let (start, before) = (Instant::now(), echo.usage().cpu);
    thread::sleep(Duration::from_millis(500));
    let (spent, window) = (echo.usage().cpu - before, start.elapsed());
    assert!(spent < window / 10, "{spent:?} of CPU in {window:?}");
    assert_echoes(&old);

    drop(crowd);
    wait_until("it accepts again", || {
        let mut client = connect(address);
        client.write_all(b"!").is_ok() && client.peek(&mut [0]).is_ok_and(|read| read == 1)
    });
    assert!(complaints(&echo).len() <= 5, "{}", echo.stderr());
}
