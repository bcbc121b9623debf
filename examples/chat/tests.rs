//! The chat handlers under the test kit: no port, no thread and no sleep.

use std::sync::Arc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use shared::{Farewell, FramingKind, MAX_WAITING};

use crate::frames::FrameMember;
use crate::member::Member;
use crate::room::Room;

fn empty_room(framing: FramingKind) -> Arc<Room> {
    Arc::new(Room::new(framing, None, 0).unwrap())
}

/// A room whose members, `guest1` and so on, have read their greetings.
fn room<const N: usize>() -> (TestLoop, [TestClient; N]) {
    let (test, room) = (TestLoop::new(), empty_room(FramingKind::Line));
    let limits = Limits::new().max_output(MAX_WAITING).idle_timeout(Duration::from_secs(600));
    let join = |_| test.connect_with(limits.clone(), Member::new(&room).layer(Farewell));
    let members: [TestClient; N] = std::array::from_fn(join);
    for member in &members {
        assert!(member.take_text().lines().all(|line| line.starts_with("* ")));
    }
    (test, members)
}

#[test]
fn a_line_in_any_cuts_reaches_everyone_else() {
    let (_, [speaker, second, third]) = room();
    for byte in "\r\nhéllo\r\n   \n".bytes() {
        speaker.send([byte]);
    }
    assert_eq!(speaker.take_text(), "");
    assert_eq!(second.take_text(), "guest1: héllo\n");
    assert_eq!(third.take_text(), "guest1: héllo\n");
}

#[test]
fn text_cannot_steer_a_terminal_or_pose_as_the_server() {
    let (_, [speaker, hearer]) = room();
    speaker.send("a\x1b[2J\x07b\r* c\u{9b}\u{2028}\u{202e}d\n");
    speaker.send(b"\xff\n/nick *\n/nick a: b\n");
    speaker.send(format!("/nick {}\n", "é".repeat(17)));
    assert_eq!(hearer.take_text(), "guest1: ab * c d\nguest1: \u{fffd}\n");
    assert_eq!(speaker.take_text().matches("* a name is").count(), 3);
}

#[test]
fn commands_work_in_any_letter_case() {
    let (_, [first, second]) = room();
    first.send("\u{feff}/NICK  Bell \r\nhi\n");
    assert_eq!(first.take_text(), "* you are now Bell\n");
    assert_eq!(second.take_text(), "* guest1 is now Bell\nBell: hi\n");
    second.send("/nick bell\n/Who\n/ring\n");
    let replies = second.take_text();
    assert!(
        replies.starts_with("* the name bell is taken\n* here: Bell, guest2\n* no such command"),
        "{replies}"
    );
    first.send("/quit\nunheard\n");
    assert_eq!(first.take_text(), "* bye\n");
    assert!(first.saw_eof());
    second.send("/nick bell\n");
    assert_eq!(second.take_text(), "* Bell left\n* you are now bell\n");
}

#[test]
fn a_line_that_looks_like_a_command_is_given_back_with_a_way_to_send_it() {
    let (_, [speaker, hearer]) = room();
    speaker.send("/usr/bin/env is  what you want\n");
    let reply = speaker.take_text();
    speaker.send(reply.split_once("type ").unwrap().1);
    assert_eq!(hearer.take_text(), "guest1: /usr/bin/env is  what you want\n");
    assert_eq!(speaker.take_text(), "* sent guest1: /usr/bin/env is  what you want\n");
    speaker.send("/SAY \x1b[m\n/say\t/quit\n");
    assert_eq!(speaker.take_text(), "* not sent: the line is blank\n* sent guest1: /quit\n");
    assert_eq!(hearer.take_text(), "guest1: /quit\n");
}

#[test]
fn a_name_is_taken_however_it_is_encoded() {
    let (_, [first, second]) = room();
    first.send("/nick Jose\u{301}\n");
    assert_eq!(second.take_text(), "* guest1 is now Jose\u{301}\n");
    for name in ["JOSÉ", "Jo\u{200d}sé"] {
        second.send(format!("/nick {name}\n"));
        assert_eq!(second.take_text(), format!("* the name {name} is taken\n"));
    }
    first.send("/nick josé\n");
    assert_eq!(second.take_text(), "* Jose\u{301} is now josé\n");
}

#[test]
fn names_that_an_older_server_allowed_survive_a_restart() {
    let room = empty_room(FramingKind::Line);
    let [_blank, composed, _decomposed] =
        ["\u{3164}", "\u{ac00}", "\u{1100}\u{1161}"].map(|name| {
            let mut member = Member::new(&room);
            member.restore(name.as_bytes()).unwrap();
            member
        });
    drop(composed);
    assert_eq!(room.roster.list(), ["\u{3164}", "\u{1100}\u{1161}"]);
    assert!(room.roster.rename("", "\u{ac00}").is_err());
}

#[test]
fn last_words_are_heard() {
    let (_, [polite, abrupt, hearer]) = room();
    polite.send("no line break");
    polite.half_close();
    abrupt.send("gone\n");
    abrupt.reset();
    assert_eq!(
        hearer.take_text(),
        "guest1: no line break\n* guest1 left\nguest2: gone\n* guest2 left\n"
    );
    assert_eq!(abrupt.close_reason().unwrap().kind(), CloseKind::Reset);
}

#[test]
fn an_endless_line_closes_its_sender_with_a_notice() {
    let (_, [speaker, hearer]) = room();
    let longest = "x".repeat(4096);
    speaker.send(format!("{longest}\r\n{longest}x"));
    assert!(speaker.take_text().starts_with("* a line is longer than 4096 bytes"));
    assert!(speaker.saw_eof());
    assert_eq!(hearer.take_text(), format!("guest1: {longest}\n* guest1 left\n"));
}

#[test]
fn a_member_who_stops_reading_is_dropped_and_delays_nobody() {
    let (_, [speaker, sleeper, hearer]) = room();
    sleeper.stall();
    for _ in 0..1200 {
        speaker.send("x".repeat(4000) + "\n");
        assert!(hearer.take_text().starts_with("guest1: xxx"));
    }
    assert_eq!(sleeper.close_reason().unwrap().kind(), CloseKind::OutputLimit);
}

#[test]
fn a_silent_member_leaves_at_the_idle_deadline() {
    let (test, [member]) = room();
    test.advance(Duration::from_secs(599));
    assert!(!member.saw_eof());
    test.advance(Duration::from_secs(1));
    assert_eq!(member.take_text(), "* idle for too long: bye\n");
    assert!(member.saw_eof());
}

#[test]
fn frames_go_to_everyone_until_a_bad_length() {
    let (test, room) = (TestLoop::new(), empty_room(FramingKind::Length));
    let [sender, other] = [(); 2].map(|()| test.connect(FrameMember(room.clone())));
    sender.send(b"\0\0\0\0\0\0\0\x02\x1b");
    sender.send(b"\n");
    assert_eq!(sender.take_bytes(), b"\0\0\0\0\0\0\0\x02\x1b\n");
    sender.send(b"\0\0\0\x01!\0\x01\0\x01");
    assert!(sender.saw_eof());
    assert_eq!(other.take_bytes(), b"\0\0\0\0\0\0\0\x02\x1b\n\0\0\0\x01!");
}
