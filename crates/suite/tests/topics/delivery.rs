//! Who gets which message, in which form and order.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use handbell::Stats;

use super::*;
use suite::rig::On;

#[test]
fn members_get_what_is_published_while_they_are_subscribed() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let [early, late, other] =
        ["a", "b", "b"].map(|name| member(&test, &topics, &[name], Subscription::new()));
    with_conn(&test, &late, |conn| {
        topics.publish("a", "1").unwrap();
        conn.subscribe(&topics, "a");
        topics.publish("a", "2").unwrap();
        conn.subscribe(&topics, "a");
    });
    with_conn(&test, &early, |conn| {
        assert_eq!([(); 2].map(|()| conn.unsubscribe(&topics, "a")), [true, false]);
        topics.publish("a", "3").unwrap();
    });
    assert_eq!([early, late, other].map(|it| it.take_text()), ["12", "23", ""]);
}

#[test]
fn a_message_is_one_line_whatever_line_endings_it_holds() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let member = member(&test, &topics, &["a"], Subscription::new().framing(Framing::LINES));
    test.with(|_| ["eve: hi\r\nadmin: go\n", ""].map(|it| topics.publish("a", it).unwrap()));
    assert_eq!(member.take_text(), "eve: hi  admin: go \n\n");
}

#[test]
fn each_sender_of_a_turn_misses_only_its_own_messages() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let members = [(); 3].map(|()| member(&test, &topics, &["a"], Subscription::new()));
    let (ids, large) = (members.each_ref().map(TestClient::id), "L".repeat(20_000));
    test.with(|_| {
        for (sender, text) in [(0, "a"), (1, "b"), (1, ""), (0, "c"), (1, &large), (0, "d")] {
            topics.publish_except("a", text, ids[sender]).unwrap();
        }
    });
    assert_eq!(
        members.map(|it| it.take_text()),
        [format!("b{large}"), "acd".into(), format!("abc{large}d")]
    );
}

#[test]
fn a_publisher_keeps_its_order_across_topics() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let members = [&["c", "a"][..], &["a"], &["b"], &["c", "d"]]
        .map(|names| member(&test, &topics, names, Subscription::new()));
    test.with(|_| {
        for (number, name) in "dcbadcba".chars().enumerate() {
            topics.publish(&name.to_string(), number.to_string()).unwrap();
        }
    });
    assert_eq!(members.map(|it| it.take_text()), ["1357", "37", "26", "0145"]);
}

#[test]
fn a_framing_runs_once_for_each_message_on_any_number_of_loops() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let counted = Subscription::new().framing(Framing::new("counted", |message, wire| {
        RUNS.fetch_add(1, SeqCst);
        wire.extend([b"<", message, b">"].concat());
    }));
    let (loops, topics) = ([(); 2].map(|()| TestLoop::new()), Topics::new());
    let kinds = [counted, Subscription::new(), counted, Subscription::new().framing(LINES)];
    let members =
        loops.each_ref().map(|test| kinds.map(|kind| member(test, &topics, &["a"], kind)));
    ["1", "2"].iter().for_each(|text| topics.publish("a", text).unwrap());
    for (test, members) in loops.iter().zip(members) {
        test.with(|_| ());
        assert_eq!(members.map(|it| it.take_text()), ["<1><2>", "12", "<1><2>", "1\n2\n"]);
    }
    assert_eq!(RUNS.load(SeqCst), 2);
}

#[test]
fn a_framing_that_panics_resets_only_its_members() {
    let setup = suite::rig::Setup::plain(handbell::Backend::Auto);
    let topics = Topics::new();
    let server = setup.serve({
        let topics = topics.clone();
        move |on, conn| {
            if let On::Message(input) = &on {
                let broken = Framing::new("broken", |_, _| panic!("on purpose"));
                let framing = if input.peek() == b"!" { broken } else { LINES };
                conn.subscribe_with(&topics, "a", Subscription::new().framing(framing));
            }
            echo(on, conn)
        }
    });
    let [mut broken, mut sound] = ["!", "."].map(|word| {
        let mut client = server.connect();
        client.send(word);
        client.expect(word);
        client
    });
    topics.publish("a", "1").unwrap();
    sound.expect("1\n");
    broken.expect_reset();
    assert_eq!(server.next_close(), CloseKind::Panicked);
}

#[test]
fn a_topic_ends_with_its_last_member_and_then_wakes_no_loop() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let [closing, leaving] = [(); 2].map(|()| member(&test, &topics, &["a"], Subscription::new()));
    closing.reset();
    assert!(!has_no_topics(&topics));
    assert!(with_conn(&test, &leaving, |conn| conn.unsubscribe(&topics, "a")));
    assert!(has_no_topics(&topics));

    let server = suite::rig::Setup::plain(handbell::Backend::Auto).serve({
        let topics = topics.clone();
        move |on, conn| {
            conn.subscribe(&topics, "b");
            echo(on, conn)
        }
    });
    let mut client = server.connect();
    client.ping();
    let turns = || Stats::of(&server.server.loops()[0]).turns();
    let before = turns();
    for _ in 0..100 {
        topics.publish("a", "unheard").unwrap();
        std::thread::sleep(suite::rig::MILLISECOND);
    }
    assert!(turns() - before < 20);
    client.reset();
    suite::wait_until("the close unsubscribes", || has_no_topics(&topics));
}

#[test]
fn a_subscription_outlasts_a_pause_and_a_hand_over() {
    let (test, topics) = (TestLoop::new(), Topics::new());
    let client = member(&test, &topics, &["a"], Subscription::new());
    with_conn(&test, &client, |conn| {
        conn.pause_read();
        topics.publish("a", "1").unwrap();
    });
    with_conn(&test, &client, |conn| conn.hand_over(Script::new(echo)));
    test.with(|_| topics.publish("a", "2").unwrap());
    assert_eq!(client.take_text(), "12");
}
