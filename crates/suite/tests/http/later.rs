//! Replies that come after the route has returned keep their place in the pipeline.

use std::io::{BufReader, Write};
use std::sync::{Arc, Barrier};

use handbell::WorkerPool;
use handbell::http::{Http, LaterReply, Status};
use handbell::prelude::*;

use suite::http::*;

#[test]
fn later_requests_wait_even_after_a_half_close() {
    let held = Held::default();
    let client = sent(held.http(), ["/1", "/later", "/2", "/later", "/later"].map(get).concat());
    client.half_close();
    assert_eq!(texts(&client), ["/1"]);
    for expected in [&["late", "/2"][..], &["late"], &["late"]] {
        assert!(!client.saw_eof());
        held.take().finish(|reply| reply.text("late"));
        assert_eq!(texts(&client), expected);
    }
    assert!(client.close_reason().unwrap().is_clean());
}

#[test]
fn a_later_reply_suits_its_own_request() {
    let held = Held::default();
    let client = sent(held.http(), "HEAD /later HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
    client.send(head("GET /", "Connection: close\r\n"));
    held.take().finish(|reply| reply.later(|again, _| again.finish(|reply| reply.body("four"))));
    let bytes = &mut &*client.take_bytes();
    assert_eq!(Response::read_head(bytes).headers, ["Content-Length: 4", "Connection: keep-alive"]);
    assert_eq!(Response::read(bytes).text(), "/");
}

#[test]
fn a_reply_to_a_client_that_has_gone_is_dropped() {
    let held = Held::default();
    let client = sent(held.http(), get("/later"));
    client.reset();
    held.take().finish(|_| panic!("there is nobody to answer"));
    assert_eq!(client.close_reason().unwrap().kind(), CloseKind::Reset);
}

/// Fetches one reply from an upstream server, and passes its body on.
struct Fetch(Option<LaterReply>);

impl Handler for Fetch {
    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }

    fn on_eof(&mut self, conn: &mut TcpConnection, _: &mut (), all: &mut Input) -> io::Result<()> {
        let body = Response::read(&mut all.peek()).body;
        self.0.take().unwrap().finish(|reply| reply.payload(body));
        conn.close();
        Ok(())
    }
}

#[test]
fn workers_other_loops_and_upstreams_answer_in_order() {
    let (other, upstream) = serve(|| Http::new(mirror));
    let (other_loop, workers) = (other.handle(), WorkerPool::new(3, 100).unwrap());
    let (_server, address) = serve(move || {
        let (other_loop, workers) = (other_loop.clone(), workers.clone());
        Http::new(move |request, reply| {
            let path = request.path().to_owned();
            match &path[..2] {
                "/w" => reply.offload(&workers, || path, |path, reply| reply.text(path)),
                "/l" => reply.later(|later, _| {
                    other_loop.queue_in_loop(|_| later.finish(|reply| reply.text(path))).unwrap();
                }),
                "/u" => reply.later(|later, conn| {
                    let id = conn.connect(upstream, Fetch(Some(later)));
                    let request = format!("GET {path} HTTP/1.0\r\n\r\n");
                    conn.context().connection(id).unwrap().send(request);
                }),
                _ => reply.text(path),
            }
        })
    });
    let mut random = fastrand::Rng::with_seed(5);
    let paths: Vec<_> =
        (0..200).map(|n| format!("/{}{n}", random.choice(['w', 'l', 'u', 'n']).unwrap())).collect();
    let replies = ask(address, paths.iter().map(|path| get(path)).collect::<String>());
    assert_eq!(replies.iter().map(Response::text).collect::<Vec<_>>(), paths);
}

#[test]
fn a_full_queue_of_jobs_gives_503() {
    let (workers, gate) = (WorkerPool::new(1, 1).unwrap(), Arc::new(Barrier::new(2)));
    let workers_gate = gate.clone();
    let (_server, address) = serve(move || {
        let (workers, gate) = (workers.clone(), workers_gate.clone());
        Http::new(move |request, reply| {
            let gate = (request.path() == "/block").then(|| gate.clone());
            let job = move || gate.map(|gate| [gate.wait(), gate.wait()]);
            match request.path() {
                "/fill" => reply.later(|later, conn| {
                    workers.submit(conn.context(), job, |_, _| {}).unwrap();
                    later.finish(|reply| reply.status(Status::ACCEPTED).body(""));
                }),
                _ => reply.offload(&workers, job, |_, reply| reply.text("done")),
            }
        })
    });
    let mut blocked = suite::connect(address);
    blocked.write_all(get("/block").as_bytes()).unwrap();
    gate.wait();
    assert_eq!(statuses(&ask(address, get("/fill") + &get("/"))), [202, 503]);
    gate.wait();
    assert_eq!(Response::read(&mut BufReader::new(blocked)).text(), "done");
}
