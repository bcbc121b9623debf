//! A rate delays a connection's own input, and neither loses it nor excuses another's silence.

use std::io::Read;
use std::time::Duration;

use handbell::peers::{PeerLimits, Rate, Throttle};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::{Acceptor, Backend};
use suite::rig::*;
use suite::{PATIENCE, pattern, wait_until};

const SECOND: Duration = Duration::from_secs(1);

on_every_setup!(input_that_the_deadline_cuts_off_ends_in_a_reset);
suite::on_every_backend!(a_neighbour_that_uses_up_the_rate_does_not_extend_a_handshake);

fn throttled_echo(test: &TestLoop) -> TestClient {
    test.connect(Script::new(|on, conn| {
        if let On::Open = on {
            conn.throttle_reads(Throttle::new(Rate::per_second(8000)));
        }
        echo(on, conn)
    }))
}

#[test]
fn a_shutdown_serves_throttled_input_for_as_long_as_it_may() {
    let (test, bytes) = (TestLoop::new(), pattern(1, 60_000));
    let client = throttled_echo(&test);
    client.send(&bytes);
    test.shutdown(10 * SECOND);
    test.advance(9 * SECOND);
    assert!(client.take_bytes() == bytes && client.saw_eof());
    assert!(client.close_reason().unwrap().is_clean());
}

fn input_that_the_deadline_cuts_off_ends_in_a_reset(setup: Setup) {
    let limits = PeerLimits::new().read_rate(Rate::per_second(8000));
    let server = setup.serve_with(|it| it.peer_limits(limits), echo);
    let (mut client, _) = server.accept();
    client.send(pattern(1, 60_000));
    server.server.shutdown(3 * A_WHILE);
    client.expect_reset();
    assert!(!next(&server.closed).is_clean());
}

fn a_neighbour_that_uses_up_the_rate_does_not_extend_a_handshake(backend: Backend) {
    let tls = server_tls().clone().handshake_timeout(3 * A_WHILE);
    let limits = PeerLimits::new().read_rate(Rate::per_second(1000));
    let secure = Acceptor::new("127.0.0.1:0").tls(&tls);
    let server = Setup::plain(backend)
        .serve_with(|it| it.peer_limits(limits).listen(secure, |_| Script::new(echo)), echo);
    let (busy, _) = server.accept();
    // The rate takes twice the test's patience to read this.
    busy.send(vec![0; 2000 * PATIENCE.as_secs() as usize]);
    let mut stalled = suite::connect(server.server.local_addrs()[1].as_inet().unwrap());
    // This is the start of a record's header.
    std::io::Write::write_all(&mut stalled, &[22, 3, 1]).unwrap();
    server.wait_for_close(CloseKind::HandshakeTimeout);
    wait_until("it ends", || !matches!(stalled.read(&mut [0]), Ok(1)));
}
