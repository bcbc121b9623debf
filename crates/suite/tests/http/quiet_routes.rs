//! A client that ends while its route is quiet is reported at once, and released in time.

use std::io::ErrorKind;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use handbell::http::{BodyStream, Http, Interrupt, LaterReply, ReplyWatch};
use handbell::testing::TestLoop;
use handbell::{Backend, Limits};
use suite::PATIENCE;

use crate::rig::*;
use suite::http::*;

suite::on_every_backend!(
    clients_that_close_are_reported_and_released,
    a_half_closed_client_is_reported_and_still_answered,
    a_released_reply_cannot_pass_for_a_whole_one,
    a_reset_is_reported_through_a_wrapper,
);

const SHORT: Duration = Duration::from_millis(500);
const LONG: Duration = Duration::from_secs(600);

enum Owed {
    Later(LaterReply),
    Stream(BodyStream),
}

impl Owed {
    fn watch(&self) -> ReplyWatch {
        match self {
            Self::Later(later) => later.watch(),
            Self::Stream(stream) => stream.watch(),
        }
    }
}

/// A server that gives the test its unfinished replies.
fn quiet(backend: Backend, keep_alive: Duration, idle: Duration) -> (Server, Receiver<Owed>) {
    let (sender, owed) = mpsc::channel();
    let new = move || {
        let sender = sender.clone();
        let http = Http::new(move |request, reply| match request.path() {
            "/later" => reply.later(|later, _| sender.send(Owed::Later(later)).unwrap()),
            "/stream" => sender.send(Owed::Stream(reply.stream())).unwrap(),
            _ => mirror(request, reply),
        });
        wrapped(http.keep_alive_timeout(keep_alive))
    };
    let limits = Limits::new().idle_timeout(idle);
    (Setup::plain(backend).listen_with(|builder| builder.limits(limits), new), owed)
}

/// A client that has read all that the quiet route sends, so that its close is not a reset.
fn waiting(rig: &Server, path: &str, behind: &str) -> Client {
    let held = rig.block();
    let mut client = rig.client(get(path) + behind);
    drop(held);
    if path == "/stream" {
        assert_eq!(Response::read_head(&mut client.0).status, 200);
    }
    client
}

fn clients_that_close_are_reported_and_released(backend: Backend) {
    for (keep_alive, idle) in [(SHORT, LONG), (LONG, SHORT)] {
        let (rig, owed) = quiet(backend, keep_alive, idle);
        let replies = Vec::from_iter((0..20).map(|index| {
            let behind = if index % 4 < 2 { String::new() } else { get("/next") };
            let _client = waiting(&rig, ["/later", "/stream"][index % 2], &behind);
            next(&owed)
        }));
        for reply in &replies {
            let told = interrupts(&reply.watch());
            assert_eq!([next(&told), next(&told)], [Interrupt::ClientEnded, Interrupt::Closed]);
        }
        // The server can stop only once it has no connections.
        rig.server.shutdown(LONG);
        rig.wait_until_stopped();
    }
}

fn a_half_closed_client_is_reported_and_still_answered(backend: Backend) {
    let (rig, owed) = quiet(backend, LONG, LONG);
    for behind in [0, 2] {
        let mut client = rig.client(get("/later") + &get("/next").repeat(behind / 2));
        let Owed::Later(later) = next(&owed) else { panic!("the route defers its reply") };
        // This one stays in the kernel, with the end behind it.
        client.send(get("/next").repeat(behind / 2));
        let told = interrupts(&later.watch());
        client.half_close();
        assert_eq!(next(&told), Interrupt::ClientEnded);
        thread::spawn(|| later.finish(|reply| reply.text("late")));
        let replies = client.replies();
        let texts = Vec::from_iter(replies.iter().map(Response::text));
        assert_eq!(texts, ["late", "/next", "/next"][..=behind]);
        assert_eq!(told.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    }
}

fn a_released_reply_cannot_pass_for_a_whole_one(backend: Backend) {
    let (rig, _owed) = quiet(backend, SHORT, LONG);
    let held = rig.block();
    let clients = [get("/later"), get("/stream"), "GET /stream HTTP/1.0\r\n\r\n".into()]
        .map(|request| rig.client(request));
    drop(held);
    clients.iter().for_each(Client::half_close);
    let [later, streams @ ..] = clients;
    assert_eq!(later.rest().unwrap(), b"");
    for client in streams {
        assert_eq!(client.rest().unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}

fn a_reset_is_reported_through_a_wrapper(backend: Backend) {
    let (rig, owed) = quiet(backend, LONG, LONG);
    for (path, behind) in [("/later", ""), ("/later", "GET /"), ("/stream", "GET /")] {
        let (client, reply) = (waiting(&rig, path, behind), next(&owed));
        client.reset();
        let is_closed = || reply.watch().interrupted() == Some(Interrupt::Closed);
        suite::wait_until("the reply's owner is told", is_closed);
    }
}

#[test]
fn the_time_counts_from_the_clients_end_and_from_each_send() {
    let (test, second) = (TestLoop::new(), Duration::from_secs(1));
    let (sender, streams) = mpsc::channel();
    let client = test.connect(Http::new(move |_, reply| sender.send(reply.stream()).unwrap()));
    client.send(get("/"));
    let stream = next(&streams);
    test.advance(LONG);
    client.half_close();
    for _ in 0..3 {
        test.advance(59 * second);
        stream.send("still here").unwrap();
        assert!(client.take_text().ends_with("still here\r\n"));
    }
    test.advance(61 * second);
    assert_eq!(stream.watch().interrupted(), Some(Interrupt::Closed));
    assert!(stream.send("too late").is_err());
}

#[test]
fn a_reply_that_is_put_off_after_the_clients_end_is_released_too() {
    let (test, held) = (TestLoop::new(), Held::default());
    let client = test.connect(held.http());
    client.send(get("/later").repeat(2));
    client.half_close();
    held.take().finish(|reply| reply.text("first"));
    assert_eq!(texts(&client), ["first"]);
    let second = held.take();
    assert_eq!(second.watch().interrupted(), Some(Interrupt::ClientEnded));
    test.advance(Duration::from_secs(61));
    assert!(client.saw_eof() && client.take_bytes().is_empty());
}
