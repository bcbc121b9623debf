//! The link's part in a restart, under the test kit. Nothing here dials Redis.

use handbell::testing::TestLoop;

use super::*;
use crate::frames::FrameMember;
use crate::room::Room;

#[test]
fn members_of_an_older_server_are_told_the_links_health_once_they_have_arrived() {
    for (health, notice) in [(Health::Up, "is up"), (Health::Down, "is down: ")] {
        let (test, redis) = (TestLoop::new(), Redis::parse("127.0.0.1:1").ok());
        let room = Arc::new(Room::new(FramingKind::Line, redis, 0).unwrap());
        let state = &room.link.as_ref().unwrap().state;
        test.with(|cx| room.restore([7, 9].map(u64::to_be_bytes).as_flattened(), cx).unwrap());
        state.lock().set_health(health);

        // This kind of member only subscribes, and so has nothing forwarded.
        let member = test.connect(FrameMember(room.clone()));
        test.with(|_| state.lock().begin());
        let heard = member.take_text();
        assert!(heard.contains(notice) && heard.matches("* ").count() == 1, "{heard}");
        assert_eq!((room.roster.join(), state.lock().tag), ("guest8".into(), 9));
    }
}
