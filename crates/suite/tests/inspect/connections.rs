//! Who holds the memory, why a loop is slow, and why a client was closed.

use std::time::Duration;

use handbell::inspect::Inspector;
use handbell::prelude::*;
use log::{Level, LevelFilter};
use serde_json::Value;
use suite::child::{Journal, in_child};
use suite::rig::{Script, ask, echo};
use suite::{MIB, Process, wait_until};

use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};

use crate::support::*;

fn peers(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|it| it["peer"].as_str().unwrap()).collect()
}

#[test]
fn the_largest_holders_come_first_with_the_reason_that_they_are_not_read() {
    let server = Inspected::with(Inspector::new(ANY_PORT), |it| it.threads(2)).unwrap();
    let [(paused, pauser), (unfinished, sender), (deaf, flooded)] =
        [(); 3].map(|()| server.client());
    paused.send("pause\n");
    unfinished.send(vec![b'x'; 7 * MIB]);
    deaf.send("flood\n");
    let mut list = Value::Null;
    wait_until("all three have got there", || {
        list = server.json("/connections");
        list[1]["unread_bytes"] == 7 * MIB
            && list[0]["not_read"].is_string()
            && list[2]["not_read"].is_string()
    });
    assert_eq!(peers(&list), [&flooded, &sender, &pauser]);
    assert!(list[1]["memory"].as_u64().unwrap() >= 7 * MIB as u64);
    assert_eq!(list[0]["not_read"], "its peer is not taking its output");
    assert_eq!(list[1]["not_read"], Value::Null);
    assert_eq!(list[2]["not_read"], "its handler has paused it");
    assert_eq!([&list[2]["bytes_received"], &list[2]["bytes_sent"], &list[2]["memory"]], [9, 3, 0]);
    assert_eq!(list[2]["handler"], "Obedient<b>");
    assert_eq!(list[1]["loop"], server.server.loops()[1].number());

    assert_eq!(peers(&server.json("/connections?sort=AGE&limit=2")), [&pauser, &sender]);
    assert_eq!(peers(&server.json("/connections?sort=traffic"))[2], pauser);
    assert_eq!(peers(&server.json(&format!("/connections?peer={sender}"))), [&sender]);
    assert_eq!(peers(&server.json("/connections?peer=127.0.0.1")).len(), 3);
    assert_eq!(peers(&server.json("/connections?peer=127.0.0.10")).len(), 0);
    for query in ["sort=name", "limit=-1", "colour=red"] {
        assert_eq!(server.get(&format!("/connections?{query}")).status, 400);
    }
}

#[test]
fn a_list_that_takes_several_turns_is_complete_and_bounded() {
    in_child(|| {
        if !suite::child::limit_descriptors(4096) {
            return;
        }
        let server = Inspected::start();
        let clients: Vec<_> = (0..1200).map(|_| server.client()).collect();
        assert_eq!(peers(&server.json("/connections")).len(), 100);
        let oldest = server.json("/connections?sort=age&limit=5000");
        assert_eq!(peers(&oldest), Vec::from_iter(clients[..1000].iter().map(|it| &it.1)));
    });
}

#[test]
fn the_unfinished_message_of_a_websocket_counts_as_its_memory() {
    let (server, address) = Process::serve("echo", &["--websocket", "--inspect", ANY_PORT]);
    let inspector = inspector_of(&server);
    let (mut client, _) =
        tungstenite::client(format!("ws://{address}/"), suite::connect(address)).unwrap();
    let first = Frame::message(vec![0; MIB / 2], OpCode::Data(Data::Binary), false);
    client.send(tungstenite::Message::Frame(first)).unwrap();
    wait_until("the message is counted", || {
        let list: Value = serde_json::from_slice(&get(inspector, "/connections").body).unwrap();
        list[0]["memory"].as_u64().unwrap() >= MIB as u64 / 2
            && list[0]["handler"] == "WebSocket<echo::EchoWebSocket>"
    });
}

#[test]
fn without_an_inspector_a_connection_is_listed_with_no_age_or_byte_counts() {
    let server = suite::rig::Setup::plain(suite::PLAIN_BACKEND).listen(|| Script::new(echo));
    let mut client = server.connect();
    client.ping();
    let all = ask(&server.thread.handle(), |cx| {
        Vec::from_iter(cx.connections().into_iter().map(|id| cx.connection(id).unwrap().info()))
    });
    let [info] = &all[..] else { panic!("{all:?}") };
    assert_eq!((info.age, info.bytes_received, info.memory, info.not_read), (None, None, 0, None));
    assert!(info.handler.unwrap().contains("Script"));
}

#[test]
fn a_blocked_loop_is_named_while_it_is_blocked_and_in_the_log_afterwards() {
    in_child(|| {
        let (log, server) = (Journal::install(LevelFilter::Warn), Inspected::start());
        let (mut client, peer) = server.client();
        client.send("block\nover\n");
        server.barrier.wait();
        let mut blocked = Value::Null;
        wait_until("the turn is slow", || {
            blocked = server.json("/status")["loops"][0]["blocked"].take();
            blocked["seconds"].as_f64().is_some_and(|seconds| seconds > 0.3)
        });
        assert_eq!(blocked["callback"], "on_message of Obedient<b>");
        assert_eq!([server.get("/ready").status, server.get("/metrics").status], [200; 2]);
        let (list, number) = (server.get("/connections"), server.thread.handle().number());
        assert_eq!((list.text(), list.header("Loops-Missing")), ("[]", Some(&*number.to_string())));

        server.barrier.wait();
        client.expect("over\n");
        let culprit = format!("on_message of Obedient<b> for {peer}");
        wait_until("the turn is listed", || {
            server.json("/status")["slow_turns"][0]["callback"] == culprit
        });
        let is_ours = |line: &String| {
            line.contains(&format!("blocked loop {number} ")) && line.contains(&culprit)
        };
        assert!(log.lines(Level::Warn).iter().any(is_ours), "{:?}", log.lines(Level::Warn));
    });
}

#[test]
fn a_slow_timer_is_not_blamed_on_a_handler() {
    in_child(|| {
        let log = Journal::install(LevelFilter::Warn);
        let mut event_loop =
            EventLoop::builder().slow_turn(Duration::from_millis(20)).build().unwrap();
        event_loop.context().run_after(Duration::ZERO, |cx| {
            std::thread::sleep(Duration::from_millis(200));
            cx.quit();
        });
        event_loop.run().unwrap();
        log.assert_once(Level::Warn, "the longest was a timer");
    });
}

#[test]
fn a_failed_close_outlasts_many_clean_ones_and_shows_none_of_the_clients_bytes() {
    let server = Inspected::start();
    let (failing, peer) = server.client();
    failing.send("!password\n");
    failing.half_close();
    for _ in 0..50 {
        drop(server.client());
    }
    wait_until("all have closed", || handbell::Stats::of(&server.thread.handle()).open() == 0);
    let status = server.json("/status");
    let closes = status["closes"].as_array().unwrap();
    assert_eq!(closes.len(), 21);
    assert!(closes.iter().any(|it| it["peer"] == peer && it["reason"] == "the handler failed"));
    assert!(!status.to_string().contains("password"));
}
