//! A route can state the length of a body that it streams, or does not send at all.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::sync::mpsc;
use std::thread;

use handbell::Backend;
use handbell::http::{Http, Reply, Request, Status};
use suite::{MIB, pattern};

use suite::http::*;

suite::on_every_backend!(
    head_and_get_have_the_stated_length_and_the_connection_goes_on,
    a_body_of_the_wrong_length_is_incomplete_and_nothing_follows_it,
);

/// Streams as many bytes as the path says, from a thread.
fn download(request: &Request, reply: Reply) {
    let length: usize = request.path()[1..].parse().unwrap();
    let stream = reply.stream_sized(length as u64);
    thread::spawn(move || {
        if pattern(1, length).chunks(100_000).try_for_each(|piece| stream.send(piece)).is_ok() {
            stream.finish();
        }
    });
}

fn head_and_get_have_the_stated_length_and_the_connection_goes_on(backend: Backend) {
    let (_server, address) = serve_on(backend, || Http::new(download));
    let mut client = BufReader::new(suite::connect(address));
    for version in ["HTTP/1.1\r\nHost: here", "HTTP/1.0\r\nConnection: keep-alive"] {
        for length in [5 * MIB, 1, 0] {
            let requests =
                ["HEAD", "GET"].map(|verb| format!("{verb} /{length} {version}\r\n\r\n"));
            client.get_mut().write_all(requests.concat().as_bytes()).unwrap();
            let (to_head, to_get) = (Response::read_head(&mut client), Response::read(&mut client));
            assert_eq!(to_head.header("Content-Length"), Some(&*length.to_string()));
            assert_eq!(to_head.header("Transfer-Encoding"), None);
            assert_eq!(to_head.headers, to_get.headers);
            assert!(to_get.body == pattern(1, length), "{length}");
        }
    }
}

fn a_body_of_the_wrong_length_is_incomplete_and_nothing_follows_it(backend: Backend) {
    // The stated length, the pieces, whether `finish` is called, and the last bytes that arrive.
    let cases: [(u64, &[&str], bool, &str); 6] = [
        (4, &["ab"], true, "Content-Length: 4\r\n\r\nab"),
        (4, &["ab", "cde"], true, "Content-Length: 4\r\n\r\nab"),
        (4, &["ab", "cde", "cd"], true, "Content-Length: 4\r\n\r\nab"),
        (4, &["abcd", "e"], true, "Content-Length: 4\r\n\r\nabc"),
        (4, &["abcd"], false, "Content-Length: 4\r\n\r\nabc"),
        (0, &["a"], true, "Content-Length: 0\r\n\r"),
    ];
    for (length, pieces, finishes, expected) in cases {
        let (_server, address) = serve_on(backend, move || {
            Http::new(move |_, reply| {
                let stream = reply.stream_sized(length);
                pieces.iter().for_each(|piece| drop(stream.send(piece)));
                if finishes {
                    stream.finish();
                }
            })
        });
        let (mut client, mut received) = (suite::connect(address), String::new());
        client.write_all(get("/").repeat(2).as_bytes()).unwrap();
        client.read_to_string(&mut received).unwrap();
        assert!(received.ends_with(expected), "{pieces:?}: {received:?}");
        assert_eq!(received.matches("HTTP/1.1").count(), 1, "{pieces:?}: {received:?}");
    }
}

#[test]
fn a_piece_past_the_length_fails_and_closes_at_once() {
    let (sender, streams) = mpsc::channel();
    let http = Http::new(move |_, reply| sender.send(reply.stream_sized(1)).unwrap());
    let client = sent(http, get("/"));
    let stream = streams.try_recv().unwrap();
    assert_eq!(
        stream.send("ab").unwrap_err().reason().error().unwrap().kind(),
        ErrorKind::InvalidInput
    );
    assert!(client.take_text().ends_with("\r\n\r\n") && client.saw_eof());
}

#[test]
fn a_status_with_no_body_overrides_the_stated_length() {
    for (status, length) in [(204, None), (304, None), (205, Some("0"))] {
        let http = Http::new(move |_, reply| {
            reply.status(Status::new(status).unwrap()).stream_sized(9).finish();
        });
        let replies = replies(&sent(http, get("/").repeat(2)));
        assert_eq!(statuses(&replies), [status; 2]);
        assert_eq!(replies[0].header("Content-Length"), length);
    }
}
