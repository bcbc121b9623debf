//! Bodies that are streamed, in either direction, with back-pressure.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread;

use handbell::http::{BodyStream, Http, Reply, Request, Status};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use suite::{MIB, pattern};

use suite::http::*;

const PIECE: usize = 64 << 10;

/// A client that has sent `request`, and the stream of its reply.
fn streaming(request: &str) -> (TestClient, BodyStream) {
    let (sender, streams) = mpsc::channel();
    let http = Http::new(move |request, reply| match request.path() {
        "/stream" => sender.send(reply.stream()).unwrap(),
        _ => mirror(request, reply),
    });
    (sent(http, request), streams.try_recv().unwrap())
}

#[test]
fn pieces_go_out_as_they_come_and_the_next_request_waits() {
    let (client, stream) = streaming(&(get("/stream") + &get("/next")));
    client.half_close();
    assert!(client.take_text().ends_with("Transfer-Encoding: chunked\r\n\r\n"));
    stream.send("").unwrap();
    stream.send("0123456789").unwrap();
    assert_eq!(client.take_text(), "a\r\n0123456789\r\n");
    stream.finish();
    let rest = client.take_bytes();
    assert_eq!(Response::all(rest.strip_prefix(b"0\r\n\r\n").unwrap())[0].text(), "/next");
}

#[test]
fn an_old_client_gets_the_pieces_bare_and_then_a_close() {
    let (client, stream) = streaming("GET /stream HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    stream.send("ding").unwrap();
    stream.finish();
    assert!(client.take_text().ends_with("GMT\r\nConnection: close\r\n\r\nding"));
    assert!(client.saw_eof());
}

#[test]
fn an_unfinished_stream_cannot_pass_for_a_whole_one() {
    let (client, stream) = streaming(&(get("/stream") + &get("/next")));
    stream.send("a").unwrap();
    drop(stream);
    assert!(client.take_text().ends_with("\r\n\r\n1\r\na\r\n") && client.saw_eof());

    let (client, stream) = streaming("GET /stream HTTP/1.0\r\n\r\n");
    drop(stream);
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Aborted);
}

#[test]
fn a_stream_learns_that_its_client_has_gone() {
    let (client, stream) = streaming(&get("/stream"));
    client.reset();
    assert!(stream.send("a").is_err());
}

#[test]
fn a_loop_produces_no_faster_than_the_client_reads() {
    fn produce(stream: BodyStream, made: Arc<AtomicUsize>) {
        if made.fetch_add(PIECE, SeqCst) == 8 * MIB {
            return stream.finish();
        }
        stream.send([7; PIECE]).unwrap();
        stream.when_drained(|stream, _| produce(stream, made));
    }
    let ((client, stream), made) = (streaming(&get("/stream")), Arc::new(AtomicUsize::new(0)));
    client.stall();
    produce(stream, made.clone());
    assert!(!client.saw_eof() && made.load(SeqCst) < 4 * MIB);
    client.resume();
    assert_eq!(only_reply(&client).body.len(), 8 * MIB);
}

#[test]
fn a_thread_that_waits_for_each_drain_stays_under_the_cap_on_output() {
    let (_server, address) = serve(|| {
        Http::new(|_, reply| {
            reply.later(|later, conn| {
                conn.set_limits(Limits::new().max_output(2 * PIECE));
                later.finish(|reply| {
                    let stream = reply.stream();
                    thread::spawn(move || {
                        for piece in pattern(2, 16 * MIB).chunks(PIECE) {
                            stream.send(piece).and_then(|()| stream.wait_until_drained()).unwrap();
                        }
                        stream.finish();
                    });
                });
            });
        })
    });
    assert!(ask(address, get("/"))[0].body == pattern(2, 16 * MIB));
}

#[test]
fn a_streamed_upload_has_no_limit_and_the_connection_goes_on() {
    let http = Http::new(mirror_later).max_body(1).stream_bodies(|request| request.path() == "/s");
    let client = sent(http, head("PUT /s", &format!("Expect: 100-continue\r\n{CHUNKED}")));
    assert_eq!(client.take_text(), CONTINUE);
    let body = pattern(3, 20 * MIB);
    client.send([b"1400000\r\n", &*body, b"\r\n0\r\n\r\n", post("/", 2).as_bytes()].concat());
    let replies = replies(&client);
    assert!(statuses(&replies) == [200, 413] && replies[0].body[2..] == body);
}

#[test]
fn a_pause_holds_back_the_pieces_but_not_the_end() {
    let (sender, pieces) = mpsc::channel();
    let http = Http::new(move |request, reply| {
        reply.later(|later, _| {
            let on_data = |sender: &mut mpsc::Sender<_>, piece: &[u8], conn: &mut Conn| {
                sender.send(piece.to_vec()).unwrap();
                conn.pause_read();
            };
            request.read_body(sender.clone(), on_data, |_, _| later.finish(|r| r.text("end")));
        });
    });
    let test = TestLoop::new();
    let client = test.connect(http.stream_bodies(|_| true));
    client.send(post("/", 3) + "a");
    client.send(format!("bc{}", get("/")));
    assert_eq!(Vec::from_iter(pieces.try_iter()), [b"a"]);
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    assert_eq!(Vec::from_iter(pieces.try_iter()), [b"bc"]);
    assert_eq!(texts(&client), ["end"]);
    // The last piece paused the connection again, and the reply does not undo that.
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    assert_eq!(texts(&client), ["end"]);
}

fn relay(request: &Request, reply: Reply) {
    let on_data = |stream: &mut BodyStream, piece: &[u8], _: &mut Conn| {
        stream.send(piece).unwrap();
    };
    request.read_body(reply.stream(), on_data, |stream, _| stream.finish());
}

#[test]
fn an_upload_that_is_relayed_to_its_stalled_sender_is_held_back() {
    let (test, body) = (TestLoop::new(), pattern(4, 16 * MIB));
    let http = Http::new(relay).stream_bodies(|_| true);
    let client = test.connect_with(Limits::new().max_output(4 * MIB), http);
    client.stall();
    client.send([post("/", body.len()).as_bytes(), &body].concat());
    client.resume();
    assert!(only_reply(&client).body == body && client.saw_eof());
}

#[test]
fn a_bad_upload_cuts_off_a_reply_that_has_begun() {
    let client = sent(Http::new(relay).stream_bodies(|_| true), head("PUT /", CHUNKED));
    client.send("1\r\na\r\n");
    assert!(client.take_text().ends_with("1\r\na\r\n"));
    client.send("nonsense\r\n");
    assert_eq!(client.take_text(), "");
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Protocol);
}

#[test]
fn an_unread_body_is_not_asked_for_or_taken_for_a_request() {
    let http = Http::new(|_, reply| reply.error(Status::FORBIDDEN)).stream_bodies(|_| true);
    let request = head("PUT /", "Expect: 100-continue\r\nContent-Length: 99\r\n") + &get("/");
    assert_eq!(last_status(&sent(http, request)), 403);
}

#[test]
fn an_early_reply_ends_the_upload_only_if_it_is_an_error() {
    for (status, expected) in [(Status::ACCEPTED, &b"ab"[..]), (Status::CONTENT_TOO_LARGE, b"a")] {
        let (sender, pieces) = mpsc::channel();
        let http = Http::new(move |request, reply| {
            reply.later(|later, _| later.finish(move |reply| reply.status(status).body("")));
            request.read_body(sender.clone(), |to, piece, _| to.send(piece[0]).unwrap(), |_, _| {});
        });
        let client = sent(http.stream_bodies(|_| true), post("/", 2) + "a");
        client.send("b");
        client.half_close();
        assert_eq!(last_status(&client), status.code());
        assert_eq!(Vec::from_iter(pieces.try_iter()), expected);
    }
}

#[test]
fn a_reader_that_closes_gets_no_more_of_the_body() {
    let (sender, calls) = mpsc::channel();
    let http = Http::new(move |request, reply| {
        reply.later(|later, _| {
            let on_data = |(calls, _): &mut (mpsc::Sender<_>, _), _: &[u8], conn: &mut Conn| {
                calls.send("data").unwrap();
                conn.close();
            };
            request.read_body((sender.clone(), later), on_data, |to, _| to.0.send("end").unwrap());
        });
    });
    let chunks = "1\r\na\r\n1\r\nb\r\n0\r\n\r\n";
    let client = sent(http.stream_bodies(|_| true), head("PUT /", CHUNKED) + chunks);
    assert!(client.saw_eof());
    assert_eq!(Vec::from_iter(calls.try_iter()), ["data"]);
}
