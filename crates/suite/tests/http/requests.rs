//! What a route sees of a request, and when a connection persists.

use std::time::Duration;

use handbell::http::{Http, Reply, Request};
use handbell::testing::TestLoop;
use suite::MIB;

use suite::http::*;

#[test]
fn a_route_sees_the_method_target_and_host() {
    fn describe(request: &Request, reply: Reply) {
        let (query, host) = (request.query().unwrap_or("-"), request.host().unwrap_or("-"));
        reply.text(format!("{} {} {query} {host}", request.method(), request.path()));
    }
    for (request, seen) in [
        (get("/a%20b/../c?x=1?y"), "GET /a%20b/../c x=1?y here"),
        (get("/?"), "GET /  here"),
        (get("//a"), "GET //a - here"),
        (head("PROPFIND /", ""), "PROPFIND / - here"),
        (head("OPTIONS *", ""), "OPTIONS * - here"),
        (get("http://there:81/a?b"), "GET /a b there:81"),
        (get("HTTPS://[::1]:443?b"), "GET / b [::1]:443"),
        (get("http://there"), "GET / - there"),
        (format!("\r\n\r\n\n{}", get("/")), "GET / - here"),
        ("GET / HTTP/1.0\r\n\r\n".into(), "GET / - -"),
        ("GET / HTTP/1.1\r\nHost:\r\n\r\n".into(), "GET / - "),
        ("GET / HTTP/1.1\nhOST: \ta_b-c.d:80 \n\n".into(), "GET / - a_b-c.d:80"),
    ] {
        assert_eq!(texts(&sent(Http::new(describe), &request)), [seen], "{request:?}");
    }
}

#[test]
fn headers_are_found_in_any_letter_case_and_keep_their_order() {
    let http = Http::new(|request, reply| {
        let names: Vec<_> = request.headers().map(|(name, _)| name).collect();
        assert_eq!(names, ["Host", "x-TAG", "X-Tag"]);
        assert_eq!(request.header("absent"), None);
        reply.body(request.header("X-tag").unwrap());
    });
    assert_eq!(texts(&sent(http, head("GET /", "x-TAG:  é, b \r\nX-Tag: c\r\n"))), ["é, b"]);
}

#[test]
fn the_version_and_the_connection_tokens_decide_what_persists() {
    for (version, header, announced, persists) in [
        ("1.1", "A: b", None, true),
        ("1.1", "Connection: closed, x-close", None, true),
        ("1.1", "Connection: TE,, \tCLOSE", Some("close"), false),
        ("1.1", "Connection: keep-alive\r\nConnection: close", Some("close"), false),
        ("1.0", "A: b", Some("close"), false),
        ("1.0", "Connection: TE, Keep-Alive", Some("keep-alive"), true),
        ("1.0", "Connection: keep-alive, close", Some("close"), false),
    ] {
        let request = format!("GET / HTTP/{version}\r\nHost: a\r\n{header}\r\n\r\n");
        let client = sent(Http::new(mirror), request.repeat(2));
        let replies = replies(&client);
        assert_eq!(replies[0].header("Connection"), announced, "{request}");
        assert_eq!((replies.len() == 2, !client.saw_eof()), (persists, persists), "{request}");
    }
}

#[test]
fn bodies_end_where_their_framing_says() {
    let chunks =
        "2;a=\"b;c\"\r\nab\r\n00A ;x\r\n0\r\n\r\n56789\r\n000;end\r\nSum: 1\r\nHost: b\r\n\r\n";
    let requests = [
        post("/1", 4) + "GET \r\n",
        head("GET /2", "transfer-encoding: CHUNKED\r\n") + chunks,
        head("POST /3", CHUNKED) + "0\r\n\r\n",
        head("POST /4", ""),
    ];
    for route in [mirror, mirror_later] {
        let client = sent(Http::new(route), requests.concat());
        assert_eq!(texts(&client), ["/1GET ", "/2ab0\r\n\r\n56789", "/3", "/4"]);
    }
}

#[test]
fn continue_is_sent_once_and_after_earlier_replies() {
    let held = Held::default();
    let expecting = head("PUT /", "Expect: 100-Continue\r\nContent-Length: 2\r\n");
    let client = sent(held.http(), get("/later") + &expecting);
    assert_eq!(client.take_text(), "");
    held.take().finish(|reply| reply.text("first"));
    assert_eq!(statuses(&replies(&client)), [200, 100]);
    client.send("a");
    client.send("b");
    assert_eq!(texts(&client), ["/ab"]);
}

#[test]
fn an_old_client_is_not_sent_continue() {
    let request = "PUT / HTTP/1.0\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n";
    let client = sent(Http::new(mirror), request);
    client.send("a");
    assert_eq!(texts(&client), ["/a"]);
}

#[test]
fn a_pipeline_waits_for_its_reader_and_is_answered_after_a_half_close() {
    let test = TestLoop::new();
    let client = test.connect(Http::new(|request, reply| {
        assert!(reply.connection().queued_bytes() < 4 * MIB as u64);
        reply.header("Path", request.path()).payload(vec![0; MIB]);
    }));
    client.stall();
    let paths: Vec<_> = (0..20).map(|number| format!("/{number}")).collect();
    client.send(paths.iter().map(|path| get(path)).collect::<String>());
    client.half_close();
    test.advance(Duration::from_secs(45));
    client.resume();
    let replies = replies(&client);
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.header("Path").unwrap())), paths);
    assert!(client.close_reason().unwrap().is_clean());
}

#[test]
fn a_shutdown_closes_idle_connections_and_answers_what_has_begun() {
    let (test, held) = (TestLoop::new(), Held::default());
    let [idle, in_head, in_body, waiting] = [(); 4].map(|()| test.connect(held.http()));
    in_head.send("GET / HT");
    in_body.send(post("/", 2) + "a");
    waiting.send(get("/later") + &get("/"));
    test.shutdown(Duration::from_secs(10));
    assert!(idle.saw_eof() && idle.take_bytes().is_empty());

    in_head.send("TP/1.1\r\nHost: a\r\n\r\n");
    in_body.send(format!("b{}", get("/")));
    held.take().finish(|reply| reply.text("done"));
    assert_eq!([&in_head, &in_body].map(last_status), [200; 2]);
    let both = replies(&waiting);
    let found = both.iter().map(|reply| (reply.status, reply.text(), reply.header("Connection")));
    assert_eq!(Vec::from_iter(found), [(200, "done", None), (200, "/", Some("close"))]);
    assert!(waiting.saw_eof());
}
