//! Requests that are malformed or ambiguous get one error and a close, and reach no route.

use handbell::http::Http;

use suite::http::*;

#[track_caller]
fn assert_refused(request: &str, status: u16) {
    let http = Http::new(|request, _| panic!("{request:?} reached the route"));
    assert_eq!(last_status(&sent(http, format!("{request}{}", get("/")))), status, "{request:?}");
}

#[test]
fn ambiguous_framing() {
    for headers in [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 0",
        "Content-Length: 5\r\ncontent-length: 6",
        "Content-Length: 5, 5",
        "Content-Length: +5",
        "Content-Length: -5",
        "Content-Length: 0x5",
        "Content-Length:",
        "Content-Length : 5",
        "Transfer-Encoding:",
        "Transfer-Encoding: identity",
        "Transfer-Encoding: chunked, gzip",
        "Transfer-Encoding: chunked;a=b",
        "Transfer-Encoding: \x0cchunked",
        "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding:\r\n chunked",
        "A: b\rContent-Length: 5",
        "A: \0",
        ": b",
    ] {
        assert_refused(&(head("POST /", &format!("{headers}\r\n")) + "0\r\n\r\n"), 400);
    }
    assert_refused(&format!("POST / HTTP/1.0\r\n{CHUNKED}\r\n0\r\n\r\n"), 400);
}

#[test]
fn malformed_chunks_whether_buffered_or_streamed() {
    let long_line = format!("1;{}\r\na\r\n0\r\n\r\n", "x".repeat(5000));
    for chunks in [
        "\r\n",
        "g\r\n",
        "+1\r\na\r\n0\r\n\r\n",
        " 1\r\na\r\n0\r\n\r\n",
        "0x1\r\na\r\n0\r\n\r\n",
        "1\na\r\n0\r\n\r\n",
        "1;a\rb\r\na\r\n0\r\n\r\n",
        "1\r\na\n0\r\n\r\n",
        "1\r\nab\r\n0\r\n\r\n",
        "10000000000000001\r\na\r\n0\r\n\r\n",
        "0\r\n\n",
        "0\r\nno colon\r\n\r\n",
        "0\r\n A: b\r\n\r\n",
        &long_line,
    ] {
        let request = head("POST /", CHUNKED) + chunks;
        assert_refused(&request, 400);
        let streamed = sent(Http::new(mirror_later).stream_bodies(|_| true), request);
        assert_eq!(last_status(&streamed), 400, "{chunks:?}");
    }
}

#[test]
fn a_missing_repeated_or_malformed_host() {
    assert_refused("GET / HTTP/1.1\r\n\r\n", 400);
    assert_refused("GET http://a/ HTTP/1.1\r\n\r\n", 400);
    assert_refused("GET / HTTP/1.0\r\nHost: a\r\nhost: a\r\n\r\n", 400);
    for host in ["a b", "a/b", "u@a", "a:b", "a:1:2", "[::1", "[::1]a", "a]", "::1", "é"] {
        assert_refused(&format!("GET / HTTP/1.1\r\nHost: {host}\r\n\r\n"), 400);
    }
}

#[test]
fn a_malformed_request_line() {
    for target in ["GET a", "GET *", "GET  /", "GET / a", "GET ftp://a/", "GET http:///", "G(T /"] {
        assert_refused(&head(target, ""), 400);
    }
    assert_refused(&get("http://user@a/"), 400);
    assert_refused("GET /\r\n\r\n", 400);
    assert_refused("GET / http/1.1\r\nHost: a\r\n\r\n", 400);
    assert_refused("GET / HTTP/1.1\r\n Host: a\r\n\r\n", 400);
}

#[test]
fn what_the_server_does_not_speak() {
    assert_refused("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505);
    assert_refused(&head("CONNECT a:443", ""), 501);
    assert_refused(&head("POST /", "Transfer-Encoding: gzip, chunked\r\n"), 501);
    assert_refused(&head("POST /", "Expect: wonders\r\n"), 417);
}

#[test]
fn a_request_that_ends_early() {
    for request in ["G".into(), post("/", 2) + "a", head("POST /", CHUNKED) + "0\r\n"] {
        for streamed in [false, true] {
            let client = sent(Http::new(mirror_later).stream_bodies(move |_| streamed), &request);
            client.half_close();
            assert_eq!(last_status(&client), 400, "{request:?}");
        }
    }
}

#[test]
fn a_refusal_follows_the_replies_that_are_owed() {
    let client = sent(Http::new(mirror_later), get("/1") + &get("/2") + "nonsense\r\n");
    assert_eq!(statuses(&replies(&client)), [200, 200, 400]);
}

#[test]
fn a_refused_head_request_gets_no_body_however_it_is_cut() {
    for cut in 0..7 {
        let (first, second) = "HEAD /a".split_at(cut);
        let client = sent(Http::new(mirror), first);
        client.send(second);
        client.half_close();
        let reply = client.take_text();
        assert!(reply.starts_with("HTTP/1.1 400 ") && reply.ends_with("\r\n\r\n"), "{reply}");
    }
}

#[test]
fn the_connections_reason_names_the_refusal() {
    for (request, seconds, expected) in [
        (head("POST /", "Expect: wonders\r\n"), 0, "the peer broke the protocol: "),
        ("GET".into(), 0, "the input was cut short: the request ended early"),
        ("GET".into(), 10, "timed out waiting for the peer: the head came too slowly"),
        (post("/", 2), 30, "timed out waiting for the peer: the body came too slowly"),
    ] {
        let test = handbell::testing::TestLoop::new();
        let client = test.connect(Http::new(mirror));
        client.send(request);
        test.advance(std::time::Duration::from_secs(seconds));
        client.half_close();
        let reason = client.close_reason().unwrap().to_string();
        assert!(reason.starts_with(expected), "{reason}");
    }
}
