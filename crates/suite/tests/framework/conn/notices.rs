//! What a handler or a peer is still owed when its connection moves, resumes or closes.

use std::sync::mpsc;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use suite::rig::*;

on_every_setup!(
    a_value_reaches_the_old_handler_before_a_move_or_a_hand_over,
    a_close_comes_after_what_a_handle_has_sent,
    a_resume_without_a_pause_delivers_the_rest,
);

fn a_value_reaches_the_old_handler_before_a_move_or_a_hand_over(setup: Setup) {
    let elsewhere = loop_thread(setup.0);
    let target = elsewhere.handle();
    let server = setup.serve(move |on, conn| {
        match on {
            On::Message(input) => {
                conn.notify("told");
                match input.take(1) {
                    Some(b"m") => conn.move_to(&target, |_| Script::new(echo))?,
                    _ => conn.hand_over(Script::new(echo)),
                }
            }
            On::Notify(value) => conn.send(value.downcast_ref::<&str>().unwrap()),
            _ => {}
        }
        Ok(())
    });
    for command in ["m", "h"] {
        let mut client = server.connect();
        client.send(format!("{command} first"));
        client.expect("told first");
    }
}

fn a_close_comes_after_what_a_handle_has_sent(setup: Setup) {
    let server = setup.serve(|on, conn| {
        if let On::Open = on {
            conn.handle().send("last words")?;
            conn.close();
        }
        Ok(())
    });
    server.connect().expect_last("last words");
}

fn a_resume_without_a_pause_delivers_the_rest(setup: Setup) {
    let server = setup.serve(|on, conn| {
        match on {
            On::Message(input) => conn.send(input.take_line(80)?.unwrap_or_default()),
            On::Notify(_) => conn.resume_read(),
            _ => {}
        }
        Ok(())
    });
    let (mut client, handle) = server.accept();
    client.send("a\nb\n");
    client.expect("a");
    handle.notify(()).unwrap();
    client.expect("b");
}

#[test]
fn a_handler_that_always_resumes_does_not_spin_on_part_of_a_message() {
    let (calls, seen) = mpsc::channel();
    let client = TestLoop::new().connect(Script::new(move |on, conn| {
        if let On::Message(input) = on {
            calls.send(input.take_line(80)?.map(<[u8]>::to_vec)).unwrap();
            conn.resume_read();
        }
        Ok(())
    }));
    client.send("a\nb\nhalf");
    let lines: Vec<_> = seen.try_iter().collect();
    assert!(lines.len() <= 4 && lines[..2] == [Some(b"a".into()), Some(b"b".into())], "{lines:?}");
    client.send("\n");
    assert_eq!(seen.try_iter().collect::<Vec<_>>(), [Some(b"half".into())]);
}

#[test]
fn a_value_that_is_passed_on_arrives_as_it_was() {
    let test = TestLoop::new();
    let last = test.connect(Script::new(|on, conn| {
        if let On::Notify(value) = on {
            conn.send(format!("{:?}", value.downcast_ref::<u32>()));
        }
        Ok(())
    }));
    let next = last.id();
    let first = test.connect(Script::new(move |on, conn| {
        if let On::Notify(value) = on {
            conn.context().connection(next).unwrap().notify(value);
        }
        Ok(())
    }));
    let handle = test.with(|cx| cx.connection(first.id()).unwrap().handle());
    handle.notify(7_u32).unwrap();
    handle.notify(Box::new(8_u32) as Box<dyn std::any::Any + Send>).unwrap();
    assert_eq!(last.take_text(), "Some(7)Some(8)");
}

#[test]
fn a_connection_with_no_write_stall_timeout_waits_for_its_reader() {
    let test = TestLoop::new();
    let limits = Limits::new().write_stall_timeout(None).pause_at_high_water(false);
    let client = test.connect_with(limits, Script::new(echo));
    client.stall();
    client.send(vec![7; 2 * suite::MIB]);
    test.advance(std::time::Duration::from_secs(86_400));
    client.resume();
    assert_eq!(client.take_bytes().len(), 2 * suite::MIB);
}
