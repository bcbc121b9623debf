//! A route that panics or drops its reply gives 500, and never a second reply.

use handbell::http::{Http, Reply, Request};
use handbell::{Stats, WorkerPool};

use suite::http::*;

fn fail(request: &Request, reply: Reply) {
    match request.path() {
        "/drop" => drop(reply.header("Secret", "1")),
        "/drop-later" => reply.later(|_, _| {}),
        "/drop-finishing" => reply.later(|later, _| later.finish(|_| {})),
        "/job" => reply.offload(&WorkerPool::new(1, 1).unwrap(), || panic!(), |(), _| {}),
        "/route" => panic!(),
        "/starting" => reply.later(|_, _| panic!()),
        "/finishing" => reply.later(|later, _| later.finish(|_| panic!())),
        "/data" => reply.later(|later, _| request.read_body(later, |_, _, _| panic!(), |_, _| {})),
        "/end" => reply.later(|later, _| request.read_body(later, |_, _, _| {}, |_, _| panic!())),
        "/after" => {
            reply.text("done");
            panic!()
        }
        "/end-after" => {
            reply.text("done");
            request.read_body((), |(), _, _| {}, |(), _| panic!());
        }
        _ => reply.text("fine"),
    }
}

#[test]
fn a_dropped_reply_gives_500_and_the_connection_goes_on() {
    let (_server, address) = serve(|| Http::new(fail));
    let replies =
        ask(address, ["/drop", "/drop-later", "/drop-finishing", "/job", "/"].map(get).concat());
    assert_eq!(statuses(&replies), [500, 500, 500, 500, 200]);
    assert_eq!(replies[0].header("Secret"), None);
}

#[test]
fn a_panic_gives_one_reply_and_a_close_and_is_counted() {
    for streamed in [false, true] {
        let (server, address) = serve(move || Http::new(fail).stream_bodies(move |_| streamed));
        let paths = ["/route", "/starting", "/finishing", "/data", "/end", "/after", "/end-after"];
        for path in paths {
            let replies = ask(address, get("/") + &post(path, 1) + "a" + &get("/"));
            let status = if path.ends_with("after") { 200 } else { 500 };
            assert_eq!(statuses(&replies), [200, status], "{path}, streamed: {streamed}");
        }
        let panics = || Stats::of(&server.handle()).panics();
        suite::wait_until("each panic is counted", || panics() == paths.len() as u64);
    }
}

#[test]
fn a_panic_in_the_choice_to_stream_gives_500() {
    let (_server, address) = serve(|| Http::new(mirror).stream_bodies(|_| panic!()));
    assert_eq!(statuses(&ask(address, post("/", 1) + "a" + &get("/"))), [500]);
}
