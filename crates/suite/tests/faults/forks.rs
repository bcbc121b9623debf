//! From its `fork` to its `exec`, a child holds a copy of every descriptor, so a close goes unseen.
//! Users' tests start programs on one thread while another runs a `TestLoop`.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use handbell::prelude::*;
use handbell::testing::TestLoop;

use suite::child::*;
use suite::rig::*;

#[allow(unsafe_code)]
fn while_a_child_is_starting<T>(work: impl FnOnce() -> T) -> T {
    let ((mut forked, mut announce), (mut released, mut release)) =
        (io::pipe().unwrap(), io::pipe().unwrap());
    let mut command = Command::new("true");
    let wait = move || announce.write_all(&[0]).and_then(|()| released.read_exact(&mut [0]));
    // SAFETY: the closure only writes and reads a pipe, which is async-signal-safe.
    unsafe { command.pre_exec(wait) };
    let child = thread::spawn(move || command.status().unwrap());
    forked.read_exact(&mut [0]).unwrap();
    let result = work();
    release.write_all(&[0]).unwrap();
    assert!(child.join().unwrap().success());
    result
}

#[test]
fn the_test_kit_sees_each_end_close_at_once() {
    in_child(|| {
        let test = TestLoop::new();
        let [resetting, leaving, stalled, aborted] =
            [(); 4].map(|()| test.connect(Script::new(echo)));
        let handles = [&resetting, &leaving, &stalled]
            .map(|client| test.with(|cx| cx.connection(client.id()).unwrap().handle()));
        stalled.stall();
        stalled.send("its echo is never read");

        let seen = while_a_child_is_starting(|| {
            resetting.reset();
            drop((leaving, stalled));
            test.with(|cx| cx.connection(aborted.id()).unwrap().abort());
            (handles.map(|handle| Some(handle.close_reason()?.kind())), aborted.saw_eof())
        });
        let kinds = [CloseKind::Reset, CloseKind::PeerClosed, CloseKind::Reset];
        assert_eq!(seen, (kinds.map(Some), true));
    });
}
