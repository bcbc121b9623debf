//! The test kit can test a handler that moves its connection.

use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};

use super::obedient;
use suite::rig::{On, Script};

/// A client whose connection has moved, with a line behind the one that asked for it.
fn joined(test: &TestLoop) -> TestClient {
    let room = test.loops().remove(0);
    let client = test.connect(Script::new(move |on, conn| match on {
        On::Message(input) => input.take_line(80).and_then(|_| conn.move_to(&room, obedient)),
        _ => Ok(()),
    }));
    client.send("JOIN\nbehind\n");
    client
}

#[test]
fn the_client_goes_on_with_the_new_handler() {
    let test = TestLoop::new();
    let client = joined(&test);
    client.send("later\n");
    assert_eq!(client.take_text(), "behind\nlater\n");
    assert!(client.close_reason().is_none());
    test.shutdown(suite::PATIENCE);
    assert!(client.saw_eof());
    client.half_close();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Shutdown);
}

#[test]
fn a_reset_after_a_move_is_a_reset() {
    let test = TestLoop::new();
    let client = joined(&test);
    client.reset();
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Reset);
}
