//! A task reads a request's body piece by piece.

use std::io::BufReader;
use std::sync::mpsc;

use handbell::http::{Http, Reply, Request};
use handbell::prelude::*;
use handbell::task;
use suite::http::{Response, post};
use suite::rig::{MILLISECOND, Setup, next, on_every_setup};
use suite::{MIB, pattern};

on_every_setup!(
    a_slow_task_gets_every_byte_in_bounded_pieces,
    one_that_is_cut_short_gives_an_error
);

fn collect(request: &Request, reply: Reply) {
    let (mut upload, most) =
        (request.upload(), if request.path() == "/some" { 1 } else { usize::MAX });
    let work = async move {
        let mut all = Vec::new();
        while all.len() < most
            && let Some(piece) = upload.next().await.unwrap()
        {
            assert!(piece.len() < MIB / 2);
            all.extend(piece);
            task::sleep(MILLISECOND).await;
        }
        all
    };
    reply.spawn(work, |all, reply| reply.payload(all));
}

fn a_slow_task_gets_every_byte_in_bounded_pieces(setup: Setup) {
    let server =
        setup.listen(|| Http::new(collect).stream_bodies(|request| request.path() != "/whole"));
    let mut client = BufReader::new(server.connect());
    for (path, len) in
        [("/", 3 * MIB), ("/", 0), ("/whole", 100_000), ("/", 64 << 10), ("/some", 3 * MIB)]
    {
        client.get_ref().send([post(path, len).as_bytes(), &pattern(1, len)].concat());
        let body = Response::read(&mut client).body;
        assert!(
            body == pattern(1, body.len()) && (body.len() == len) == (path != "/some"),
            "{path}, {len}"
        );
    }
}

fn one_that_is_cut_short_gives_an_error(setup: Setup) {
    let (report, reported) = mpsc::channel();
    let server = setup.listen(move || {
        let report = report.clone();
        let route = move |request: &Request, mut reply: Reply| {
            let (mut upload, report) = (request.upload(), report.clone());
            task::spawn(reply.context(), async move {
                report.send([upload.next().await, upload.next().await])
            });
            reply.later(|later, conn| {
                _ = conn.context().run_after(suite::PATIENCE, |_| drop(later))
            });
        };
        Http::new(route).stream_bodies(|_| true)
    });
    let client = server.connect();
    client.send(post("/", 10) + "half");
    client.half_close();
    let [first, second] = next(&reported);
    assert_eq!(
        (first.unwrap().unwrap(), second.unwrap_err().kind()),
        (b"half".into(), io::ErrorKind::UnexpectedEof)
    );
}
