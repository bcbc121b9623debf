//! Members that move between loops while messages are published.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use handbell::LoopHandle;
use suite::{PATIENCE, wait_until};

use super::*;
use suite::rig::{On, Setup, hold, loop_thread, next, on_every_setup};

/// Moves to another loop each time that it has written something.
#[derive(Clone)]
struct Wanderer {
    loops: Vec<LoopHandle>,
    moves: Arc<AtomicUsize>,
}

impl Handler for Wanderer {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }

    fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let (target, next) = (self.moves.fetch_add(1, SeqCst) % self.loops.len(), self.clone());
        // A write can complete while the last move is still pending.
        let _ = conn.move_to(&self.loops[target], |_| next);
        Ok(())
    }
}

on_every_setup!(
    members_that_keep_moving_get_every_message_once_and_in_order,
    messages_wait_for_a_member_on_its_way_and_precede_a_shutdown,
);

fn members_that_keep_moving_get_every_message_once_and_in_order(setup: Setup) {
    let (threads, topics) = ([(); 3].map(|()| loop_thread(setup.0)), Topics::new());
    let loops = threads.iter().map(|thread| thread.handle().clone()).collect();
    let (moves, subscriber) = (Arc::new(AtomicUsize::new(0)), topics.clone());
    let wanderer = Wanderer { loops, moves: moves.clone() };
    let server = setup.serve(move |on, conn| {
        if let On::Open = on {
            for name in ["0", "1"] {
                conn.subscribe_with(&subscriber, name, Subscription::new().framing(LINES));
            }
            conn.send("!");
            conn.hand_over(wanderer.clone());
        }
        Ok(())
    });
    let mut members = [(); 4].map(|()| server.connect());
    members.iter_mut().for_each(|member| member.expect("!"));
    for first in (0..3000).step_by(30) {
        for number in first..first + 30 {
            topics.publish(&(number % 2).to_string(), number.to_string()).unwrap();
        }
        members.iter_mut().for_each(|member| member.expect(numbered(first..first + 30)));
    }
    assert!(moves.load(SeqCst) >= 100);
    drop(members);
    wait_until("the closes unsubscribe", || has_no_topics(&topics));
}

fn messages_wait_for_a_member_on_its_way_and_precede_a_shutdown(setup: Setup) {
    let (target, topics, (on_leave, left)) = (loop_thread(setup.0), Topics::new(), mpsc::channel());
    let (handle, subscriber) = (target.handle().clone(), topics.clone());
    let stall = hold(&handle);
    let server = setup.serve(move |on, conn| {
        if let On::Message(input) = on {
            conn.subscribe(&subscriber, "a");
            subscriber.publish_except("a", input.take_all(), conn.id())?;
            conn.move_to(&handle, |_| Script::new(echo))?;
        } else if let On::Close(_) = on {
            subscriber.publish("a", "leaving, ")?;
            let on_leave = on_leave.clone();
            conn.context().defer(move |_| on_leave.send(()).unwrap());
        }
        Ok(())
    });
    let mut member = server.connect();
    member.send("its own");
    next(&left);
    topics.publish("a", "on its way").unwrap();
    server.server.shutdown(PATIENCE);
    drop(stall);
    member.expect_last("leaving, on its way");
    drop(member);
    next(&server.stopped);
    wait_until("the close unsubscribes", || has_no_topics(&topics));
}
