//! Heads and bodies at their limits pass, and past them are refused at once.

use handbell::Limits;
use handbell::http::Http;
use handbell::testing::TestLoop;
use suite::{MIB, pattern};

use suite::http::*;

#[test]
fn a_head_may_have_32_kib() {
    let padded = |len: usize| {
        let padding = "x".repeat(len - head("GET /", "Cookie: \r\n").len());
        head("GET /", &format!("Cookie: {padding}\r\n"))
    };
    assert_eq!(texts(&sent(Http::new(mirror), padded(32 << 10).repeat(2))), ["/", "/"]);
    assert_eq!(last_status(&sent(Http::new(mirror), padded((32 << 10) + 1))), 431);
}

#[test]
fn a_head_is_refused_before_it_ends() {
    for (start, status) in [("GET / HTTP/1.1\r\nA: ", 431), ("GET /", 414), ("G", 431)] {
        let client = sent(Http::new(mirror).max_head(100), start);
        client.send("x".repeat(100));
        assert_eq!(last_status(&client), status, "{start:?}");
    }
}

#[test]
fn headers_are_counted() {
    let with = |count: usize| head("GET /", &"A: b\r\n".repeat(count - 1));
    let handlers = [
        (100, (|| Http::new(mirror)) as fn() -> _),
        (3, || Http::new(mirror).max_headers(3)),
        (300, || Http::new(mirror).max_headers(300)),
    ];
    for (most, new) in handlers {
        assert_eq!(only_reply(&sent(new(), with(most))).status, 200);
        assert_eq!(last_status(&sent(new(), with(most + 1))), 431);
    }
}

#[test]
fn trailers_are_bounded() {
    let request = head("POST /", CHUNKED) + "0\r\n" + &"Name: value\r\n".repeat(4000);
    assert_eq!(last_status(&sent(Http::new(mirror), request)), 431);
}

#[test]
fn a_body_may_have_8_mib_or_what_is_set() {
    for (length, http) in [(8, Http::new(mirror)), (20, Http::new(mirror).max_body(20 * MIB))] {
        let body = pattern(1, length * MIB);
        let client = sent(http, [post("/", body.len()).as_bytes(), &body].concat());
        assert!(only_reply(&client).body[1..] == body);
    }
}

#[test]
fn a_long_body_is_refused_when_it_is_announced() {
    for request in [
        post("/", 8 * MIB + 1),
        head("POST /", "Content-Length: 18446744073709551617\r\n"),
        head("POST /", "Content-Length: 9000000\r\nExpect: 100-continue\r\n"),
        head("POST /", CHUNKED) + "1\r\na\r\n800000\r\n",
        head("POST /", CHUNKED) + "1\r\na\r\nffffffffffffffff\r\n",
    ] {
        assert_eq!(last_status(&sent(Http::new(mirror), &request)), 413, "{request:?}");
    }
}

#[test]
fn chunk_framing_is_bounded() {
    let padded = format!("1;{}\r\na\r\n", "x".repeat(4000));
    let client = sent(Http::new(mirror).max_body(4000), head("POST /", CHUNKED));
    client.send(padded.repeat(2000));
    assert_eq!(last_status(&client), 413);
}

#[test]
fn a_client_that_is_still_uploading_can_read_its_refusal() {
    let (_server, address) = serve(|| Http::new(mirror));
    for (start, status) in [(post("/", 24 * MIB), 413), ("GET / HTTP/1.1\r\nA: ".into(), 431)] {
        assert_eq!(statuses(&ask(address, start + &"x".repeat(24 * MIB))), [status]);
    }
}

#[test]
fn a_request_that_is_past_a_lowered_cap_on_input_is_told_so() {
    for (request, status) in [
        (post("/", 1001), 413),
        (head("POST /", CHUNKED) + &"1\r\na\r\n".repeat(200), 413),
        ("GET / HTTP/1.1\r\nA: ".to_owned() + &"x".repeat(1000), 431),
    ] {
        let client = TestLoop::new().connect_with(Limits::new().max_input(1000), Http::new(mirror));
        client.send(request);
        assert_eq!(last_status(&client), status);
    }
}
