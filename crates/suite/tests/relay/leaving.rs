//! A side leaves its relay, by a hand-over, a move or a panic, or cannot join one.

use std::sync::mpsc;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Backend, task};
use suite::pattern;

use suite::relay::*;
use suite::rig::*;

on_every_pairing!(a_side_that_leaves_goes_on_and_the_other_is_reset);
suite::on_every_backend!(
    both_sides_can_be_handed_over_in_the_middle_of_a_transfer,
    a_panic_in_on_close_still_resets_the_other_side,
    what_cannot_be_joined_is_refused_and_left_as_it_was,
);

fn a_side_that_leaves_goes_on_and_the_other_is_reset(sides: Sides) {
    let (rig, elsewhere) = (sides.start(), loop_thread(sides.0));
    for moves in [false, true] {
        rig.each_way(|mut leaving, mut other| {
            let target = elsewhere.handle();
            leaving.order(move |conn| match moves {
                true => conn.move_to(&target, |_| Script::new(echo)).unwrap(),
                false => conn.hand_over(Script::new(echo)),
            });
            let bytes = pattern(1, 30_000);
            leaving.client.send(&bytes);
            leaving.client.expect(&bytes);
            assert_eq!(other.read_to_reset(), b"");
        });
    }
}

fn both_sides_can_be_handed_over_in_the_middle_of_a_transfer(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let [mut sender, mut receiver] = rig.pair();
    let (sent, other) = (rig.fill(&sender), receiver.id);
    // What was not relayed goes to the new handler, which sends it the same way.
    let forward = Script::new(move |on, conn| {
        if let On::Message(input) = on {
            conn.context().connection(other).unwrap().send(input.take_all());
        }
        Ok(())
    });
    sender.order(move |conn| {
        conn.hand_over(forward);
        conn.context().connection(other).unwrap().hand_over(Script::new(echo));
    });
    receiver.client.expect(&sent);
    receiver.client.ping();

    rig.join(sender.id, receiver.id).unwrap();
    receiver.pass(&mut sender, 100_000);
}

fn a_panic_in_on_close_still_resets_the_other_side(backend: Backend) {
    let rig = Sides::plain(backend).start();
    let (first, mut second) = (rig.connect(0), rig.connect(1));
    let (other, (joined, wait)) = (second.id, mpsc::channel());
    first.order(move |conn| {
        conn.hand_over(Script::new(move |on, conn| match on {
            On::Open => conn.relay(other).inspect(|()| _ = joined.send(())),
            On::Close(_) => std::panic::resume_unwind(Box::new("planned")),
            _ => Ok(()),
        }));
    });
    next(&wait);
    first.pass(&mut second, 10);
    first.client.reset();
    second.client.expect_reset();
}

fn what_cannot_be_joined_is_refused_and_left_as_it_was(backend: Backend) {
    let (rig, far) = (Sides::plain(backend).start(), Sides::plain(backend).start());
    let ([joined, mut partner], mut free, gone) = (rig.pair(), rig.connect(0), rig.connect(0));
    gone.client.reset();
    close_kind(&gone.handle);
    for (first, second, why) in [
        (free.id, free.id, "joined to itself"),
        (free.id, gone.id, "is gone"),
        (free.id, far.connect(0).id, "on another loop"),
        (free.id, joined.id, "the other connection is in a relay already"),
        (joined.id, free.id, "this connection is in a relay already"),
    ] {
        let error = rig.join(first, second).unwrap_err();
        assert!(error.kind() == io::ErrorKind::InvalidInput && error.to_string().contains(why));
    }
    let other = free.id;
    let refused = rig.connect(0).order(move |conn| {
        conn.hand_over(Script::new(echo));
        conn.relay(other)
    });
    assert!(refused.unwrap_err().to_string().contains("is being handed over"));
    free.client.ping();
    joined.pass(&mut partner, 10);
}

#[test]
fn a_connection_that_a_task_reads_is_refused() {
    let test = TestLoop::new();
    let plain = test.connect(Script::new(echo));
    let pulled = test.connect(task::serve(|conn| async move {
        let _kept = conn;
        std::future::pending().await
    }));
    let refused = test.with(|cx| cx.connection(plain.id()).unwrap().relay(pulled.id()));
    assert!(refused.unwrap_err().to_string().contains("is read by a task"));
}

#[test]
fn a_joined_handler_gets_its_timers_and_its_end_and_nothing_about_the_stream() {
    let (test, (seen, log)) = (TestLoop::new(), mpsc::channel());
    let other = test.connect(Script::new(echo));
    let id = other.id();
    let client = test.connect(Script::new(move |on, conn| {
        if let On::Open = on {
            conn.set_timer(TimerKey(1), A_WHILE);
            conn.relay(id)?;
        }
        _ = seen.send(format!("{on:?}").split('(').next().unwrap().to_owned());
        Ok(())
    }));
    client.send("there");
    other.send("back");
    test.advance(2 * A_WHILE);
    test.shutdown(100 * A_WHILE);
    client.half_close();
    other.half_close();
    assert_eq!([other.take_text(), client.take_text()], ["there", "back"]);
    assert_eq!(Vec::from_iter(log.try_iter()), ["Open", "Timer", "Close"]);
}
