//! Loop state, common headers, error bodies and kept values.

use std::rc::Rc;
use std::time::Duration;

use handbell::WorkerPool;
use handbell::http::{Http, Reply, Request, Status};
use handbell::prelude::*;
use handbell::testing::TestLoop;

use crate::rig::*;
use suite::http::*;

fn route(request: &Request, reply: Reply) {
    match request.path() {
        "/drop" => drop(reply),
        "/later" => reply.later(|later, _| later.finish(|reply| reply.text("late"))),
        "/job" => reply.offload(&WorkerPool::new(1, 1).unwrap(), || 1, |_, reply| reply.text("")),
        "/stream" => reply.stream().finish(),
        "/missing" => reply.error(Status::NOT_FOUND),
        "/own" => reply.header("id", "own").header("Vary", "Accept").text(""),
        "/upgrade" => reply.upgrade("again", Http::new(mirror)),
        _ => mirror(request, reply),
    }
}

/// Gives each reply an `Id` with a number and the request's path.
fn numbered() -> impl Handler {
    let mut count = 0;
    wrapped(Http::new(route).max_body(10).every_reply(move |request, reply| {
        count += 1;
        reply.header("Id", format!("{count} {}", request.map_or("-", Request::path)))
    }))
}

#[test]
fn a_route_and_its_later_reply_can_read_the_common_headers() {
    fn tell(reply: Reply) {
        let id = reply.reply_header("ID").unwrap_or(b"none").to_vec();
        reply.body(id);
    }
    let route = |request: &Request, reply: Reply| match request.path() {
        "/later" => reply.later(|later, _| later.finish(tell)),
        _ => tell(reply),
    };
    let test = TestLoop::new();
    let marked = test.connect(
        Http::new(route).every_reply(|request, reply| reply.header("Id", request.unwrap().path())),
    );
    let plain = test.connect(Http::new(route));
    [&marked, &plain].iter().for_each(|client| client.send(get("/later") + &get("/now")));
    assert_eq!([texts(&marked), texts(&plain)], [["/later", "/now"], ["none", "none"]]);
}

#[test]
fn a_route_is_lent_its_loops_state() {
    let test = TestLoop::new();
    let visits = LoopState::new(&test.loops(), |_, _| 0);
    let count = |_: &Request, reply: Reply, visits: &mut u32| {
        *visits += 1;
        reply.text(visits.to_string());
    };
    let [first, second] = [(); 2].map(|()| test.connect(Http::stateful(count).with_state(&visits)));
    first.send(get("/") + &get("/"));
    second.send(get("/"));
    assert_eq!([texts(&first), texts(&second)].concat(), ["1", "2", "3"]);
}

#[test]
fn a_route_can_pause_its_connection() {
    let test = TestLoop::new();
    let client = test.connect(Http::new(|request, mut reply| {
        reply.connection_mut().pause_read();
        mirror(request, reply);
    }));
    client.send(get("/1"));
    client.send(get("/2"));
    assert_eq!(texts(&client), ["/1"]);
    test.with(|cx| cx.connection(client.id()).unwrap().resume_read());
    assert_eq!(texts(&client), ["/2"]);
}

#[test]
fn every_kind_of_reply_has_the_headers_of_its_own_request() {
    let test = TestLoop::new();
    let client = test.connect(numbered());
    let paths = ["/", "/drop", "/later", "/stream", "/missing", "/job", "/body", "/upgrade"];
    client.send(paths[..6].iter().map(|path| get(path)).collect::<String>() + &post("/body", 1));
    test.wait_for_workers();
    client.send("a".to_owned() + &get("/upgrade"));
    let replies = replies(&client);
    assert_eq!(statuses(&replies), [200, 500, 200, 200, 404, 200, 200, 101]);
    for ((reply, path), count) in replies.iter().zip(paths).zip(1..) {
        assert_eq!(reply.header("Id"), Some(&*format!("{count} {path}")));
    }
}

#[test]
fn refusals_have_the_headers_too() {
    for (request, status, id) in [
        ("nonsense\r\n\r\n".into(), 400, "2 -"),
        ("GET / HT".into(), 408, "2 -"),
        (post("/slow", 5), 408, "2 /slow"),
        (post("/large", 11), 413, "2 /large"),
    ] {
        let test = TestLoop::new();
        let client = test.connect(numbered());
        client.send(get("/") + &request);
        test.advance(Duration::from_secs(31));
        let refusal = replies(&client).pop().unwrap();
        assert_eq!((refusal.status, refusal.header("Id")), (status, Some(id)));
    }
}

#[test]
fn a_routes_header_replaces_a_common_one_unless_it_adds_up() {
    let http = Http::new(route).every_reply(|_, reply| {
        reply.header("Id", "common").header("Vary", "Origin").header("Text", "a\r\nB: c")
    });
    let headers = only_reply(&sent(http, get("/own"))).headers;
    let rest = headers.iter().filter(|line| !line.starts_with("Content-"));
    assert_eq!(Vec::from_iter(rest), ["id: own", "Vary: Accept", "Vary: Origin", "Text: a  B: c"]);
}

#[test]
fn errors_have_the_users_body() {
    let http = Http::new(route).error_body("x/y", |status, why| format!("{} {why}", status.code()));
    let client = sent(http, get("/missing") + &get("/drop") + "GET / HT");
    client.half_close();
    let replies = replies(&client);
    let expected = ["404 Not Found", "500 Internal Server Error", "400 the request ended early"];
    assert_eq!(Vec::from_iter(replies.iter().map(Response::text)), expected);
    assert!(replies.iter().all(|reply| reply.header("Content-Type") == Some("x/y")));
}

#[test]
fn a_hook_that_panics_still_leaves_one_reply() {
    let (_server, address) = serve(|| {
        Http::new(route)
            .every_reply(|request, reply| match request.map(Request::path) {
                Some("/panic") => panic!(),
                _ => reply,
            })
            .error_body("x/y", |_, _| -> String { panic!() })
            .access_log(|_| panic!())
    });
    let replies = ask(address, ["/", "/missing", "/panic", "/"].map(get).concat());
    assert_eq!(statuses(&replies), [200, 404, 500]);
    assert_eq!(replies[1].text(), "404 Not Found\n");
}

#[test]
fn a_kept_value_lives_as_long_as_the_connection_even_after_an_upgrade() {
    for path in ["/", "/upgrade"] {
        let guard = Rc::new(());
        let client = sent(Http::new(route).keep(guard.clone()), get(path) + &get("/next"));
        assert_eq!(texts(&client)[1], "/next");
        assert_eq!(Rc::strong_count(&guard), 2);
        client.half_close();
        assert_eq!(Rc::strong_count(&guard), 1);
    }
}
