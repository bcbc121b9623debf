//! The handlers of `rooms` under the test kit: no port, no thread and no sleep.

use std::time::Duration;

use crate::lobby::Lobby;
use crate::member::{Rooms, restore_room};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use shared::{Farewell, MAX_LINE, MAX_WAITING};

struct Server {
    test: TestLoop,
    rooms: LoopState<Rooms>,
}

impl Server {
    fn new() -> Self {
        let test = TestLoop::new();
        Self { rooms: LoopState::new(&test.loops(), |_, _| Rooms::new()), test }
    }

    /// A client in the lobby, which has read its greeting.
    fn connect(&self) -> TestClient {
        let lobby = Lobby(self.rooms.clone()).layer(Farewell);
        let client = self.test.connect_with(Limits::new().max_output(MAX_WAITING), lobby);
        assert!(client.take_text().starts_with("* welcome"));
        client
    }

    /// If the room is new, its guests are numbered from 1.
    fn join(&self, room: &str) -> TestClient {
        self.test.with(|cx| {
            self.rooms.with(cx, |rooms, _| {
                if !rooms.contains_key(room) {
                    restore_room(rooms, room, &[0; 8]).unwrap();
                }
            })
        });
        let client = self.connect();
        client.send(format!("JOIN {room}\n"));
        assert!(client.take_text().starts_with("* you are guest"));
        client
    }
}

#[test]
fn lines_behind_join_reach_that_room_and_no_other() {
    let server = Server::new();
    let (hearer, outsider, speaker) = (server.join("red"), server.join("blue"), server.connect());
    speaker.send("JOIN red\none\njoin blue\nthr");
    speaker.send("ee");
    speaker.half_close();
    assert_eq!(speaker.take_text(), "* you are guest2 in red\n");
    assert_eq!(
        hearer.take_text(),
        "* guest2 joined\nguest2: one\nguest2: join blue\nguest2: three\n* guest2 left\n"
    );
    assert_eq!(outsider.take_text(), "");
}

#[test]
fn letter_case_line_ends_and_control_characters_do_not_matter() {
    let server = Server::new();
    let (hearer, speaker) = (server.join("café"), server.connect());
    for byte in "\u{feff}\r\n jOiN  CAFE\u{301} \r\n  \r\na\x1b[2J\r* b\u{202e}\r\n".bytes() {
        speaker.send([byte]);
    }
    assert_eq!(speaker.take_text(), "* you are guest2 in café\n");
    assert_eq!(hearer.take_text(), "* guest2 joined\nguest2: a * b\n");
}

#[test]
fn a_mistake_in_the_lobby_is_explained_and_can_be_put_right() {
    let client = Server::new().connect();
    client.send("hello\n");
    assert_eq!(client.take_text(), "* send JOIN NAME first\n");
    for name in ["", "a b", "*", "\u{3164}", &"é".repeat(17)] {
        client.send(format!("JOIN {name}\n"));
        assert!(client.take_text().starts_with("* a name is 1 to 32 bytes"), "{name}");
    }
    client.send("JOIN தமிழ்\n");
    assert!(client.take_text().ends_with(" in தமிழ்\n"));
}

#[test]
fn a_room_that_starts_afresh_does_not_give_out_the_same_names() {
    fastrand::seed(2010);
    let [before, after] = [(); 2].map(|()| {
        let server = Server::new();
        [(); 3].map(|()| {
            let client = server.connect();
            client.send("JOIN a\n");
            client.take_text()
        })
    });
    assert!(before.iter().all(|it| it.starts_with("* you are guest") && !after.contains(it)));
}

#[test]
fn a_line_that_is_too_long_ends_only_its_sender() {
    let server = Server::new();
    let (hearer, speaker, newcomer) = (server.join("a"), server.join("a"), server.connect());
    for client in [&speaker, &newcomer] {
        client.send(format!("\n{}", "x".repeat(MAX_LINE + 1)));
        assert_eq!(client.take_text(), "* a line is longer than 4096 bytes: bye\n");
        assert!(client.saw_eof());
        client.half_close();
    }
    assert_eq!(hearer.take_text(), "* guest2 joined\n* guest2 left\n");
}

#[test]
fn a_member_who_does_not_read_is_dropped() {
    let server = Server::new();
    let (stalled, speaker) = (server.join("a"), server.join("a"));
    stalled.stall();
    speaker.send(format!("{}\n", "x".repeat(MAX_LINE)).repeat(2 * MAX_WAITING / MAX_LINE));
    assert_eq!(stalled.close_reason().map(|reason| reason.kind()), Some(CloseKind::OutputLimit));
    assert_eq!(speaker.take_text(), "* guest1 left\n");
}

#[test]
fn an_empty_room_is_forgotten() {
    let server = Server::new();
    let count = || server.test.with(|cx| server.rooms.with(cx, |rooms, _| rooms.len()));
    let (first, second) = (server.join("a"), server.join("a"));
    first.reset();
    assert_eq!(count(), 1);
    second.half_close();
    assert_eq!(count(), 0);
}

#[test]
fn a_shutdown_reaches_the_lobby_and_the_members_who_have_moved() {
    let server = Server::new();
    let clients = [server.connect(), server.join("a")];
    server.test.shutdown(Duration::from_secs(1));
    for client in clients {
        assert_eq!(client.take_text(), "* the server is shutting down\n");
    }
}
