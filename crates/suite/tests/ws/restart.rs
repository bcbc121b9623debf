//! Which WebSockets survive a restart, and with what.

use std::path::Path;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::topics::{Framing, Subscription, Topics};
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler, WsRequest};
use handbell::{Backend, Restart};

use crate::rig::*;
use crate::support::*;

suite::on_every_backend!(
    state_half_a_frame_and_subscriptions_survive,
    only_a_websocket_without_a_context_survives,
    one_with_tls_survives,
    one_whose_kind_the_successor_lacks_gets_1001,
);

const LOUD: Framing =
    Framing::new("all in capitals", |it, out| out.extend(it.to_ascii_uppercase()));

/// Numbers the messages that it echoes.
struct Counter(u8, Topics);

impl WsHandler for Counter {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        if ws.is_restored() {
            ws.send(format!("restored {:?} {}", ws.protocol(), ws.is_compressed()));
        } else {
            ws.subscribe(&self.1, "room");
            ws.subscribe_with(&self.1, "alerts", Subscription::new().framing(LOUD));
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        self.0 += 1;
        ws.send(format!("{} {}", self.0, String::from_utf8_lossy(message.as_bytes())));
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(vec![self.0])
    }

    fn restore(&mut self, saved: &[u8]) -> io::Result<()> {
        self.0 = saved[0];
        Ok(())
    }
}

fn start(setup: Setup, directory: &Path) -> (Server, Topics) {
    let (path, topics) = (directory.join("restart"), Topics::new());
    let config = WsConfig::new().protocols(&["v1"]).compression(Compression::ContextTakeover);
    let (carried, shared) = (topics.clone(), topics.clone());
    let new = move || {
        let [(new, new_topics), (old, old_topics)] =
            [(); 2].map(|()| (config.clone(), shared.clone()));
        Http::new(move |request, reply| new.accept(request, reply, Counter(0, new_topics.clone())))
            .restore_upgraded(move || old.restored(Counter(0, old_topics)))
    };
    (
        setup.listen_with(
            move |it| it.restart(Restart::new(path).topics(&carried).framings(&[LOUD])),
            new,
        ),
        topics,
    )
}

fn state_half_a_frame_and_subscriptions_survive(backend: Backend) {
    let (setup, directory) = (Setup(backend, Transport::Plain), tempfile::tempdir().unwrap());
    let (old, _) = start(setup, directory.path());
    let (mut peer, cut) = (old.peer(), frame(FIN | TEXT, "café au lait"));
    write_raw(&mut peer, &[&frame(FIN | TEXT, "first"), &cut[..10]].concat());
    assert_eq!(hear(&mut peer), "1 first");
    let (_middle, _) = start(setup, directory.path());
    assert_eq!(hear(&mut peer), "restored None false");
    write_raw(&mut peer, &cut[10..13]);
    // Until the first server has stopped, it may tell the third that a restart is under way.
    drop(old);
    let (_new, topics) = start(setup, directory.path());
    assert_eq!(hear(&mut peer), "restored None false");
    write_raw(&mut peer, &cut[13..]);
    assert_eq!(hear(&mut peer), "2 café au lait");
    topics.publish("room", "news").unwrap();
    assert_eq!(hear(&mut peer), "news");
    topics.publish("alerts", "fire").unwrap();
    assert_eq!(hear(&mut peer), "FIRE");
}

fn only_a_websocket_without_a_context_survives(backend: Backend) {
    for (compression, expected) in [
        (Compression::PerMessage, "restored Some(\"v1\") true"),
        (Compression::ContextTakeover, "closing peer 1001 \"shutting down\""),
    ] {
        let (setup, directory) = (Setup(backend, Transport::Plain), tempfile::tempdir().unwrap());
        let ((old, _), home) = (start(setup, directory.path()), loop_thread(backend));
        let ((handler, log), server) = (on("open", |ws| ws.send("hi")), old.connector());
        let config = WsConfig::new().protocols(&["v1"]).compression(compression);
        let client = config.client(WsRequest::new("localhost", "/"), handler);
        home.handle().queue_in_loop(|cx| _ = cx.connect(server, client)).unwrap();
        assert_eq!([log.next(), log.next()], ["open", "1 hi"]);
        let _new = start(setup, directory.path());
        assert_eq!(log.next(), expected);
    }
}

fn one_with_tls_survives(backend: Backend) {
    let (setup, directory) = (Setup(backend, Transport::Tls), tempfile::tempdir().unwrap());
    let (old, _) = start(setup, directory.path());
    let mut peer = old.peer();
    let _new = start(setup, directory.path());
    assert_eq!(hear(&mut peer), "restored None false");
    say(&mut peer, "after");
    assert_eq!(hear(&mut peer), "1 after");
}

fn one_whose_kind_the_successor_lacks_gets_1001(backend: Backend) {
    let (setup, directory) = (Setup(backend, Transport::Plain), tempfile::tempdir().unwrap());
    let (old, _) = start(setup, directory.path());
    let (mut peer, path) = (old.peer(), directory.path().join("restart"));
    say(&mut peer, "before");
    assert_eq!(hear(&mut peer), "1 before");
    let restart = |it: handbell::ServerBuilder| {
        it.restart(Restart::new(path).topics(&Topics::new()).framings(&[LOUD]))
    };
    let plain = move |it| restart(it).listen("127.0.0.1:0", |_| route(WsConfig::new(), Echo));
    let _new = setup.start(plain).unwrap();
    assert_eq!(hear_close(&mut peer), 1001);
}
