//! What a user's own protocol and a user's own layer get.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::{Backend, ConnEvent, Layer};
use suite::MIB;
use suite::http::get;
use suite::rig::{On, Script, Setup, echo};

const SECOND: Duration = Duration::from_secs(1);
const OWN: TimerKey = TimerKey(7);

suite::on_every_backend!(a_protocols_own_buffers_count_in_the_budget);

/// Records the events, and sets a timer of its own.
#[derive(Clone, Default)]
struct Recorder(Rc<RefCell<Vec<String>>>);

impl Layer for Recorder {
    fn on_event(&mut self, conn: &mut TcpConnection, event: &ConnEvent) -> io::Result<()> {
        if let ConnEvent::Open = event {
            conn.set_timer(OWN, SECOND);
        }
        self.0.borrow_mut().push(format!("{event:?}").split('(').next().unwrap().into());
        Ok(())
    }

    /// It claims too much, which must not cost the handler anything but timers and values.
    fn owns(&self, _: &ConnEvent) -> bool {
        true
    }
}

#[test]
fn a_layer_sees_each_event_and_cannot_keep_a_deadline_from_its_handler() {
    let (test, events) = (TestLoop::new(), Recorder::default());
    let client = test.connect(Http::new(|_, reply| reply.text("hi")).layer(events.clone()));
    client.send(get("/") + "GET / HT");
    test.advance(20 * SECOND);
    assert!(client.take_text().contains("hiHTTP/1.1 408"));
    assert_eq!(
        *events.0.borrow(),
        ["Open", "WriteComplete", "Timer", "Deadline", "Closing", "Close"]
    );
}

#[test]
fn a_layers_own_timer_does_not_reach_the_handler() {
    let test = TestLoop::new();
    let script = Script::new(|on, conn| {
        if let On::Timer(key) = on { panic!("it got {key:?}") } else { echo(on, conn) }
    });
    let client = test.connect(Box::new(script).layer(Recorder::default()));
    test.advance(2 * SECOND);
    client.send("ding");
    assert_eq!(client.take_text(), "ding");
}

#[test]
fn a_deadline_that_nobody_handles_closes_and_does_not_run_during_a_pause() {
    let test = TestLoop::new();
    let client = test.connect(Script::new(|on, conn| {
        if let On::Open = on {
            conn.protocol().set_deadline(SECOND);
            conn.protocol().pause();
        }
        echo(on, conn)
    }));
    client.send("ding");
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    test.advance(60 * SECOND);
    assert!(client.take_text().is_empty() && !client.saw_eof());

    test.with(|cx| cx.connection(client.id()).unwrap().protocol().resume());
    assert_eq!(client.take_text(), "ding");
    test.advance(10 * SECOND);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerTimeout);
}

fn a_protocols_own_buffers_count_in_the_budget(backend: Backend) {
    let server = Setup::plain(backend).listen_with(
        |builder| builder.buffer_budget(4 * MIB),
        || {
            Script::new(|on, conn| {
                if let On::Message(input) = &on {
                    conn.protocol().set_memory(input.len() * MIB);
                }
                echo(on, conn)
            })
        },
    );
    let (mut small, mut large) = (server.connect(), server.connect());
    small.send("1");
    small.expect("1");
    suite::wait_until("the memory is counted", || server.server.buffered_bytes() >= MIB);
    large.send("123456789");
    large.expect_reset();
    small.send("1");
    small.expect("1");
}
