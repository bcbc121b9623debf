//! What a `Reply` puts on the wire.

use std::io::Write;

use handbell::http::{Http, Reply, Request, Status};
use suite::pattern;

use suite::http::*;

const ENDINGS: [&str; 5] = ["/small", "/large", "/payload", "/file", "/stream"];

fn body_for(ending: &str) -> Vec<u8> {
    pattern(1, if ending == "/small" { 10 } else { 300_000 })
}

/// Ends the reply in the way that the path names, with the status in the query.
fn end(request: &Request, reply: Reply) {
    let status = Status::new(request.query().map_or(200, |code| code.parse().unwrap())).unwrap();
    let (reply, body) = (reply.status(status).header("A", "b"), body_for(request.path()));
    match request.path() {
        "/payload" => reply.payload(body),
        "/file" => {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(&[b"<", &*body, b">"].concat()).unwrap();
            reply.file(file, 1..1 + body.len() as u64);
        }
        "/stream" => {
            let stream = reply.stream();
            if stream.send(body).is_ok() {
                stream.finish();
            }
        }
        _ => reply.body(body),
    }
}

#[test]
fn head_gets_the_headers_of_get_and_no_body() {
    for ending in ENDINGS {
        let client = sent(Http::new(end), head(&format!("HEAD {ending}"), "") + &get(ending));
        let bytes = &mut &*client.take_bytes();
        let (to_head, to_get) = (Response::read_head(bytes), Response::read(bytes));
        assert_eq!(to_head.headers, to_get.headers, "{ending}");
        assert_eq!(to_head.header("Content-Length").is_some(), ending != "/stream");
        assert!(to_get.body == body_for(ending) && bytes.is_empty(), "{ending}");
    }
}

#[test]
fn some_statuses_have_no_body() {
    for ending in ENDINGS {
        for (status, length) in [(204, None), (304, None), (205, Some("0"))] {
            let client = sent(Http::new(end), get(&format!("{ending}?{status}")).repeat(2));
            let replies = replies(&client);
            assert_eq!(statuses(&replies), [status; 2]);
            assert_eq!(replies[0].header("Content-Length"), length);
            assert_eq!(replies[0].header("Transfer-Encoding"), None);
        }
    }
}

#[test]
fn the_status_line_has_a_phrase_if_one_is_known() {
    for (code, line) in [(404, "HTTP/1.1 404 Not Found\r\nA"), (599, "HTTP/1.1 599 \r\nA")] {
        assert!(sent(Http::new(end), get(&format!("/small?{code}"))).take_text().starts_with(line));
    }
    assert_eq!([100, 199, 600].map(Status::new), [None; 3]);
}

fn reply_with(headers: &'static [(&str, &str)]) -> Response {
    let http = Http::new(|_, reply| {
        headers.iter().fold(reply, |reply, (name, value)| reply.header(name, value)).text("hi");
    });
    only_reply(&sent(http, get("/")))
}

#[test]
fn text_in_a_header_cannot_split_the_reply() {
    let reply = reply_with(&[("Location", "/a\r\nSet-Cookie: b\n\n\0c")]);
    assert_eq!(reply.header("Location"), Some("/a  Set-Cookie: b   c"));
    assert_eq!(reply.text(), "hi");

    for headers in [&[("A: b\r\nC", "d")], &[("", "d")], &[("Content-Length ", "0")]] {
        let reply = reply_with(headers);
        assert_eq!((reply.status, reply.headers.len()), (500, 2), "{reply:?}");
    }
}

#[test]
fn a_route_cannot_contradict_the_framing() {
    let ours = &[
        ("content-length", "9"),
        ("Transfer-Encoding", "chunked"),
        ("Date", "never"),
        ("Connection", "keep-alive"),
    ];
    assert_eq!(reply_with(ours), reply_with(&[]));
}

#[test]
fn text_keeps_a_content_type_that_is_set() {
    assert_eq!(reply_with(&[]).header("Content-Type"), Some("text/plain; charset=utf-8"));
    assert_eq!(
        reply_with(&[("Content-Type", "text/csv")]).header("Content-Type"),
        Some("text/csv")
    );
}

#[test]
fn an_offer_to_upgrade_is_named_in_connection() {
    assert_eq!(reply_with(&[("Upgrade", "websocket")]).header("Connection"), Some("Upgrade"));
}

#[test]
fn a_route_can_close() {
    let http = Http::new(|_, reply| reply.header("connection", "Close").text("bye"));
    assert_eq!(last_status(&sent(http, get("/").repeat(2))), 200);
}
