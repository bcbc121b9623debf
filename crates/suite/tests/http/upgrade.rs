//! An upgrade hands the connection, and all that follows the request, to another handler.

use std::time::Duration;

use handbell::http::{Http, Reply, Request, Status};
use handbell::prelude::*;
use handbell::testing::TestLoop;

use suite::http::*;

const ASKS: &str = "Connection: keep-alive, UPGRADE\r\nUpgrade: h2c, Shout\r\n";
const SWITCHED: &str =
    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n";

struct Shout;

impl Handler for Shout {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all().to_ascii_uppercase());
        Ok(())
    }
}

fn route(request: &Request, reply: Reply) {
    match (request.wants_upgrade("shout"), request.path()) {
        (true, "/later") => reply.later(|later, _| later.finish(|r| r.upgrade("shout", Shout))),
        (true, _) => reply.upgrade("shout", Shout),
        (false, _) => reply.error(Status::UPGRADE_REQUIRED),
    }
}

#[test]
fn the_new_handler_gets_the_unread_bytes_and_none_of_the_deadlines() {
    for target in ["GET /", "GET /later"] {
        let test = TestLoop::new();
        let client = test.connect(Http::new(route));
        client.send(get("/") + &head(target, ASKS) + "\r\nearly");
        test.advance(Duration::from_secs(600));
        client.send(", late");
        let bytes = &mut &*client.take_bytes();
        assert_eq!(Response::read(bytes).status, 426);
        assert_eq!(str::from_utf8(bytes).unwrap(), format!("{SWITCHED}\r\nEARLY, LATE"));
    }
}

#[test]
fn the_new_handler_sees_a_half_close_that_came_first() {
    let held = Held::default();
    let client = sent(held.http(), head("GET /later", ASKS));
    client.half_close();
    held.take().finish(|reply| reply.upgrade("shout", Shout));
    assert_eq!(client.take_text(), SWITCHED);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::PeerClosed);
}

#[test]
fn the_body_and_its_continue_come_before_the_switch() {
    let headers = format!("{ASKS}Expect: 100-continue\r\nContent-Length: 4\r\n");
    let client = sent(Http::new(route), head("POST /", &headers));
    client.send("bodyrest");
    assert_eq!(client.take_text(), format!("{CONTINUE}{SWITCHED}REST"));
}

#[test]
fn only_a_complete_offer_in_http_1_1_counts() {
    for request in [
        head("GET /", "Upgrade: shout\r\n"),
        head("GET /", "Connection: upgrade\r\nUpgrade: shouting\r\n"),
        format!("GET / HTTP/1.0\r\n{ASKS}\r\n"),
    ] {
        assert_eq!(only_reply(&sent(Http::new(route), request)).status, 426);
    }
}
