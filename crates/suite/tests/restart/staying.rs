//! What cannot move stays with the old server, which shuts it down gracefully.

use std::io::Read;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use handbell::prelude::*;
use log::{Level, LevelFilter};
use suite::child::{Journal, in_child};

use crate::support::*;

#[test]
fn a_forecast_names_each_cause_and_changes_nothing() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let old = site.start("old", App::usual);
    let mut clients = old.clients(6);
    clients[0].send("begin\n");
    clients[0].reply_to("begin");
    old.run(&mut clients[1], |session, _| session.moves = false);
    old.run(&mut clients[2], |session, conn| conn.subscribe(&session.app.topics, "unkept"));

    let (report, forecast) = mpsc::channel();
    old.server.forecast_restart(move |it| report.send(it).unwrap());
    let forecast = suite::rig::next(&forecast);
    assert_eq!((forecast.moving(), forecast.busy(), forecast.staying().count()), (3, 1, 2));
    assert_says(
        &forecast,
        "1 would stay because it subscribes to topics that Restart::topics was not given",
    );
    assert_says(&forecast, "(restart::support::Session)");
    old.assert_goes_on(&mut clients);
}

#[test]
fn the_log_says_how_many_moved_and_how_many_stayed() {
    in_child(|| {
        let (site, journal) =
            (Site::new(suite::PLAIN_BACKEND), Journal::install(LevelFilter::Info));
        let old = site.start("old", App::usual);
        let (mut moving, mut staying) = (old.clients(3), old.clients(2));
        staying.iter_mut().for_each(|client| old.run(client, |session, _| session.moves = false));
        let _new = site.start("new", App::usual);
        staying.into_iter().for_each(|client| assert_eq!(client.rest(), "goodbye\n"));
        assert_served_by("new", &mut moving);
        old.wait();
        assert_eq!(old.app.left_behind.load(SeqCst), 2);
        let process = std::process::id();
        journal.assert_once(
            Level::Info,
            &format!("process {process} has taken over: 3 connections moved, and 2 stayed"),
        );
        journal.assert_once(Level::Info, "2 stayed because its handler");
        journal.assert_once(
            Level::Info,
            &format!("took over from process {process}, with 3 connections"),
        );
        assert_eq!(journal.lines(Level::Warn), [""; 0]);
    });
}

/// It has the default `save`.
struct Echo;

impl Handler for Echo {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        conn.send(input.take_all());
        Ok(())
    }
}

struct PanicsInSave;

impl Handler for PanicsInSave {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        Echo.on_message(conn, &mut (), input)
    }

    fn save(&self) -> Option<Vec<u8>> {
        panic!("this panic is part of the test")
    }
}

#[test]
fn a_handler_that_has_not_opted_in_or_panics_in_save_stays() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let build =
        |app: &Arc<App>| app.usual().listen(ANY_PORT, |_| Echo).listen(ANY_PORT, |_| PanicsInSave);
    let old = site.start("old", build);
    let mut moving = old.client();
    let staying = [1, 2].map(|index| {
        let mut client = Client::new(suite::connect(old.address(index)), 0);
        client.send("ding\n");
        assert_eq!(client.line(), "ding");
        client
    });
    let _new = site.start("new", build);
    assert_eq!(staying.map(Client::rest), ["", ""]);
    assert_eq!(moving.server(), "new");
}

#[test]
fn what_stays_is_reset_at_the_shutdown_deadline() {
    let site = Site::new(suite::PLAIN_BACKEND);
    let deadline = Duration::from_millis(50);
    let old = site
        .start("old", move |app| app.usual().restart(app.restart().shutdown_deadline(deadline)));
    let mut client = old.client();
    let _hold = old.run(&mut client, |_, conn| conn.hold());
    let _new = site.start("new", App::usual);
    assert_eq!(old.wait(), [CloseKind::Shutdown]);
    let error = client.stream.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
}
