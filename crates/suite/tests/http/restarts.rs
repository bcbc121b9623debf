//! Which connections a second server takes over from the first.

use std::io::Read;
use std::path::Path;

use handbell::http::{Http, Reply, Request};
use handbell::{Backend, Handler};

use crate::rig::{Clients, Server, Setup};
use suite::http::*;

fn server<H: Handler + 'static>(
    home: &Path,
    new: impl Fn() -> H + Send + Sync + 'static,
) -> Server {
    let path = home.join("restart");
    Setup::plain(Backend::Auto).listen_with(|builder| builder.restart(path), new)
}

fn successor(home: &Path) -> Server {
    server(home, || Http::new(|_, reply| reply.text("new")))
}

#[test]
fn a_connection_that_owes_a_reply_follows_and_an_idle_one_moves_at_once() {
    let (home, held) = (tempfile::tempdir().unwrap(), Held::default());
    let routes = held.clone();
    let old = server(home.path(), move || routes.http());
    let mut idle = old.client(get("/1"));
    assert_eq!(idle.reply().text(), "/1");
    // The first reply shows that the request behind it has reached the route too.
    let mut waiting = old.client(get("/1") + &get("/later"));
    assert_eq!(waiting.reply().text(), "/1");
    let later = held.take();

    let _new = successor(home.path());
    idle.send(get("/2"));
    assert_eq!(idle.reply().text(), "new");
    later.finish(|reply| reply.text("old"));
    assert_eq!(waiting.reply().text(), "old");
    old.wait_until_stopped();
    waiting.send(get("/2"));
    assert_eq!(waiting.reply().text(), "new");
}

#[test]
fn a_streamed_upload_is_finished_by_the_old_server() {
    let home = tempfile::tempdir().unwrap();
    let count = |request: &Request, reply: Reply| {
        reply.later(|later, _| {
            request.read_body(
                0,
                |total, piece, _| *total += piece.len(),
                |total, _| later.finish(move |reply| reply.text(total.to_string())),
            );
        });
    };
    let old = server(home.path(), move || Http::new(count).stream_bodies(|_| true));
    let mut client = old.client(head("POST /", "Expect: 100-continue\r\nContent-Length: 4\r\n"));
    let mut interim = [0; 25];
    client.0.read_exact(&mut interim).unwrap();
    assert_eq!(&interim, b"HTTP/1.1 100 Continue\r\n\r\n");
    client.send("di");

    let _new = successor(home.path());
    client.send("ng");
    assert_eq!(client.reply().text(), "4");
}

#[test]
fn only_the_known_saved_states_are_restored() {
    for (saved, is_known) in [(&[][..], true), (&[1], true), (&[2], false), (&[1, 0], false)] {
        let mut http = Http::new(mirror);
        assert_eq!(http.restore(saved).is_ok(), is_known, "{saved:?}");
        assert_eq!(http.save().as_deref() == Some(saved), is_known, "{saved:?}");
    }
}
