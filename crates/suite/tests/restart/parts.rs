//! What a restart keeps besides connections, and how it finds each connection's kind of handler.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::restart::Shared;
use handbell::topics::Topics;
use handbell::{ConnEvent, Layer, Next, Restart, ServerBuilder};

use crate::relay::{Kind, Relay};
use crate::support::*;

fn keep(restart: Restart, value: &Shared<u8>) -> Restart {
    restart.shared(
        value,
        |value| vec![*value],
        |value, saved| {
            *value = saved[0];
            Ok(())
        },
    )
}

#[test]
fn any_number_of_parts_are_kept_by_their_order_or_their_names() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let start = |name, values: [u8; 2], names: Option<[&'static str; 2]>| {
        let (values, topics) = (values.map(Shared::new), [Topics::new(), Topics::new()]);
        let (own_values, own_topics) = (values.clone(), topics.clone());
        let server = site.start(name, move |app| {
            let mut restart = Restart::new(&app.path);
            for index in 0..2 {
                let name = |restart: Restart| match names {
                    Some(names) => restart.named(names[index]),
                    None => restart,
                };
                restart = name(name(keep(restart, &own_values[index])).topics(&own_topics[index]));
            }
            app.usual().restart(restart)
        });
        (server, values, topics)
    };
    let (first, _, [_, topics]) = start("first", [1, 2], None);
    let mut client = first.client();
    first.run(&mut client, move |_, conn| conn.subscribe(&topics, "news"));

    let (_second, values, _) = start("second", [0, 0], Some(["a", "b"]));
    assert_eq!(values.map(|it| *it.read()), [1, 2]);
    let (_third, values, [b, a]) = start("third", [0, 0], Some(["b", "a"]));
    assert_eq!(values.map(|it| *it.read()), [2, 1]);
    a.publish("news", "from a\n").and(b.publish("news", "from b\n")).unwrap();
    assert_eq!(client.line(), "from b");
}

#[test]
fn a_write_during_a_restart_is_kept_or_refused() {
    for succeeds in [true, false] {
        let (site, [old, new]) = (Site::new(suite::PLAIN_BACKEND), [5, 0].map(Shared::new));
        let keeping = |value: &Shared<u8>| {
            let value = value.clone();
            move |app: &Arc<App>| app.usual().restart(keep(app.restart(), &value))
        };
        let _old = site.start("old", keeping(&old));
        let relay = Relay::until(Kind::Ready, &site, keeping(&new));
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| old.write().map(|mut value| *value += 1).is_ok());
            let _new = if succeeds { Some(relay.finish()) } else { relay.cut().ok() };
            assert_eq!(writer.join().unwrap(), !succeeds);
        });
        assert_eq!(*if succeeds { new } else { old }.read(), if succeeds { 5 } else { 6 });
    }
}

#[test]
fn a_postponed_take_over_lets_the_old_server_go_on() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let (mut client, (report, postponed)) = (old.client(), mpsc::channel());
    std::thread::scope(|scope| {
        let starting = scope.spawn(|| {
            site.start("new", move |app| {
                let (mut restart, running) = (app.restart(), report);
                let postponement = restart.postpone();
                let report = move |_: &mut Context| running.send(postponement).unwrap();
                app.home.get().unwrap().queue_in_loop(report).unwrap();
                app.usual().restart(restart)
            })
        });
        let postponement = suite::rig::next(&postponed);
        (0..50).for_each(|_| assert_eq!(client.server(), "old"));
        drop(postponement);
        let _new = starting.join().unwrap();
        assert_eq!(client.server(), "new");
    });
}

/// It has no state, so nothing but its kind tells it from the listener's handler.
struct Shout;

impl Handler for Shout {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all().to_ascii_uppercase());
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

#[test]
fn a_handler_comes_back_as_what_it_had_become_or_stays_behind_alone() {
    fn listing(app: &Arc<App>) -> ServerBuilder {
        app.usual().restart(app.restart().handler(|| Shout))
    }
    let site = Site::new(suite::PLAIN_BACKEND);
    let first = site.start("first", App::usual);
    let (mut plain, mut shouting) = (first.client(), first.client());
    first.run(&mut shouting, |_, conn| conn.hand_over(Shout));
    let mut servers = Vec::new();
    for name in ["second", "third"] {
        servers.push(site.start(name, listing));
        shouting.send("ding\n");
        assert_eq!(shouting.line(), "DING");
    }
    let _lacking = site.start("lacking", App::usual);
    assert_eq!(shouting.rest(), "");
    assert_eq!(plain.server(), "lacking");
}

/// Delays the first `on_open`, and reports how many have run whenever input comes.
struct SlowToOpen {
    app: Arc<App>,
    is_first: Arc<AtomicBool>,
    report: mpsc::Sender<usize>,
}

impl Layer for SlowToOpen {
    fn on_event(&mut self, _: &mut TcpConnection, event: &ConnEvent) -> io::Result<()> {
        if matches!(event, ConnEvent::Open) && self.is_first.swap(false, SeqCst) {
            thread::sleep(Duration::from_millis(50));
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        input: &mut Input,
        next: Next,
    ) -> io::Result<()> {
        self.report.send(self.app.restored.load(SeqCst)).unwrap();
        next.on_message(conn, input)
    }
}

#[test]
fn every_loop_opens_its_connections_before_any_input_and_before_on_started() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(4);
    let (report, reports) = mpsc::channel();
    let relay = Relay::until(Kind::Ready, &site, move |app| {
        let (started, early) = (app.clone(), report.clone());
        let (app, is_first) = (app.clone(), Arc::new(AtomicBool::new(true)));
        TcpServer::builder()
            .threads(2)
            .restart(app.restart())
            .on_started(move |_, _| early.send(started.restored.load(SeqCst)).unwrap())
            .listen(ANY_PORT, move |_| {
                let (is_first, report) = (is_first.clone(), report.clone());
                app.session().layer(SlowToOpen { app: app.clone(), is_first, report })
            })
    });
    clients.iter_mut().for_each(|client| client.send("early\n"));
    let _new = relay.finish();
    assert_eq!([(); 5].map(|()| suite::rig::next(&reports)), [4; 5]);
}
