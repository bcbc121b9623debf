//! A tower service over HTTP/1.1, which `Http` carries itself.

use std::io::{BufReader, Read, Write};
use std::time::Duration;

use handbell::http::{ForwardedHeader, Http};
use handbell::prelude::*;
use handbell::ws::{self, Message, WsConnection, WsHandler};
use suite::http::{CHUNKED, Response, ask, get, head, post, statuses};
use suite::rig::{Server, Setup, on_every_setup};
use suite::{MIB, PATIENCE, pattern};

use crate::support::{router, settled};

on_every_setup!(
    bodies_stream_both_ways,
    routes_of_both_kinds_answer_in_any_order_on_one_connection
);

fn serve(setup: Setup) -> Server {
    let (router, _) = router();
    setup.listen(move || Http::service(router.clone()))
}

fn plain() -> Setup {
    Setup::plain(handbell::Backend::Auto)
}

fn bodies_stream_both_ways(setup: Setup) {
    let (server, body) = (serve(setup), pattern(2, 6 * MIB));
    let (writer, bytes) =
        (server.connect(), [post("/echo", body.len()).as_bytes(), &body].concat());
    let mut reader = BufReader::new(writer.clone());
    let sending = std::thread::spawn(move || writer.send(bytes));
    assert!(Response::read(&mut reader).body == body);
    sending.join().unwrap();
}

#[test]
fn a_reply_past_the_cap_on_output_arrives_and_head_has_its_length() {
    let server = serve(plain());
    assert!(ask(server.address, get("/large"))[0].body == pattern(1, 80 * MIB));
    let mut client = BufReader::new(server.connect());
    client.get_ref().send(head("HEAD /", "") + &get("/"));
    assert_eq!(Response::read_head(&mut client).header("Content-Length"), Some("5"));
    assert_eq!(Response::read(&mut client).text(), "hello");
}

#[test]
fn a_slow_side_holds_the_other_back() {
    let (router, produced) = router();
    let server = plain().listen(move || Http::service(router.clone()).max_body(usize::MAX));
    let reader = server.connect();
    reader.send(get("/endless"));
    assert!(settled(&produced) < 16 * MIB);

    let mut writer = suite::connect(server.address);
    writer.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
    writer.write_all(post("/deaf", 1 << 30).as_bytes()).unwrap();
    assert!((0..64).any(|_| writer.write_all(&vec![0; MIB]).is_err()));
    assert!(server.server.buffered_bytes() < 8 * MIB);
}

struct Echo;

impl WsHandler for Echo {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        ws.send(format!("ours {}", message.as_bytes().escape_ascii()));
        Ok(())
    }
}

fn routes_of_both_kinds_answer_in_any_order_on_one_connection(setup: Setup) {
    let (router, _) = router();
    let server = setup.listen(move || {
        let route = Http::new(|request, reply| match request.path() {
            "/ws" => ws::accept(request, reply, Echo),
            _ => reply.body([b"ours ", request.body()].concat()),
        });
        route.beside(&["/own", "/ws"], router.clone())
    });
    for (path, answer) in [("/ws", "ours ding"), ("/their-ws", "ding")] {
        let mut client = BufReader::new(server.connect());
        let refused_upgrade = head("GET /", "Connection: upgrade\r\nUpgrade: websocket\r\n");
        let h2c = head(
            "GET /",
            "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: \r\n",
        );
        let requests = [
            get("/nap"),
            get("/own/a"),
            post("/length", 2) + "hi",
            post("/own", 2) + "hi",
            get("/owner"),
            refused_upgrade,
            h2c,
        ];
        client.get_ref().send(requests.concat());
        let replies = requests.map(|_| Response::read(&mut client));
        assert_eq!(
            replies.each_ref().map(Response::text),
            ["", "ours ", "2", "ours hi", "", "hello", "hello"]
        );
        assert_eq!(replies[4].status, 404);

        let (mut socket, _) =
            tungstenite::client(format!("ws://here{path}"), client.into_inner()).unwrap();
        socket.send("ding".into()).unwrap();
        assert_eq!(socket.read().unwrap(), answer.into());
    }
}

#[test]
fn the_service_sees_the_real_peer() {
    let (router, _) = router();
    let trusted = ["127.0.0.1".parse().unwrap()];
    let server = plain().listen(move || {
        Http::service(router.clone()).trust_proxies(ForwardedHeader::XForwardedFor, trusted)
    });
    let mut client = BufReader::new(server.connect());
    client.get_ref().send(get("/peer") + &head("GET /peer", "X-Forwarded-For: 192.0.2.7\r\n"));
    assert_eq!(
        Response::read(&mut client).text(),
        client.get_ref().tcp.local_addr().unwrap().to_string()
    );
    assert_eq!(Response::read(&mut client).text(), "192.0.2.7:0");
}

#[test]
fn our_limits_and_deadlines_apply() {
    let (router, _) = router();
    let server = plain().listen(move || {
        Http::service(router.clone()).max_body(100).body_timeout(Duration::from_millis(50))
    });
    let chunked =
        head("POST /length", CHUNKED) + &format!("c8\r\n{}\r\n0\r\n\r\n", "x".repeat(200));
    for request in [post("/length", 101), chunked] {
        assert_eq!(statuses(&ask(server.address, request)), [413]);
    }
    for request in [post("/length", 50), head("POST /length", CHUNKED)] {
        let mut client = BufReader::new(server.connect());
        client.get_ref().send(request);
        assert_eq!(Response::read(&mut client).status, 408);
    }
}

#[test]
fn a_failure_is_never_taken_for_a_whole_reply_and_trailers_arrive() {
    let server = serve(plain());
    assert_eq!(statuses(&ask(server.address, get("/panic"))), [500]);
    let all = |path| {
        let (mut client, mut text) = (server.connect(), String::new());
        client.send(head(path, "Connection: close\r\n"));
        client.read_to_string(&mut text).unwrap();
        text
    };
    assert!(all("GET /broken").ends_with("\r\n4\r\nhalf\r\n"));
    assert!(all("GET /trailers").ends_with("\r\nbody\r\n0\r\nchecksum: 7\r\n\r\n"));
}

#[test]
fn a_shutdown_answers_the_request_in_flight() {
    let server = serve(plain());
    let mut client = BufReader::new(server.connect());
    client.get_ref().send(get("/") + &get("/nap"));
    assert_eq!(Response::read(&mut client).text(), "hello");
    server.server.shutdown(PATIENCE);
    assert_eq!(Response::read(&mut client).status, 200);
    drop(client);
    server.wait_until_stopped();
}

#[test]
fn a_service_runs_in_the_runtime_that_built_its_server() {
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("theirs")
        .build()
        .unwrap();
    let name = async || {
        tokio::spawn(async { std::thread::current().name().unwrap().to_owned() }).await.unwrap()
    };
    let router = axum::Router::new().route("/", axum::routing::get(name));
    let handle = runtime.handle().clone();
    let build = move |builder: handbell::ServerBuilder| {
        let _entered = handle.enter();
        builder.threads(2).listen("127.0.0.1:0", move |_| Http::service(router.clone()))
    };
    let server = plain().start(build).unwrap();
    assert_eq!(ask(server.address, get("/"))[0].text(), "theirs");
}
