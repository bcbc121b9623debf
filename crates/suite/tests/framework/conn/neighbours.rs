//! One connection's callback sends to another in the same turn. These connections have no handle,
//! timer or limit of their own, so they take the shortest path through the flush.

use std::cell::RefCell;
use std::io::{Read, Write};
use std::net::Shutdown;

use handbell::Backend;
use handbell::prelude::*;

use suite::rig::*;

suite::on_every_backend!(what_any_callback_sends_to_a_busy_neighbour_is_written);

thread_local! {
    static OPEN: RefCell<Vec<ConnId>> = RefCell::default();
}

fn what_any_callback_sends_to_a_busy_neighbour_is_written(backend: Backend) {
    for (target, speaker) in ["Message", "WriteComplete", "Eof", "Close"]
        .into_iter()
        .flat_map(|target| [(target, 0), (target, 1)])
    {
        OPEN.take();
        let handler = move |_: &handbell::Incoming| {
            Script::new(move |on, conn| {
                if let On::Open = on {
                    OPEN.with_borrow_mut(|open| open.push(conn.id()));
                }
                let [speaking, hearing] = [speaker, 1 - speaker]
                    .map(|index| OPEN.with_borrow(|open| open.get(index).copied()));
                if speaking != Some(conn.id()) {
                    if let On::Message(input) = on {
                        input.take_all();
                    }
                    return Ok(());
                }
                if format!("{on:?}").starts_with(target)
                    && let Some(mut neighbour) = conn.context().connection(hearing.unwrap())
                {
                    neighbour.send("!");
                }
                echo(on, conn)
            })
        };
        let mut event_loop = event_loop(backend);
        let server =
            TcpServer::builder().listen("127.0.0.1:0", handler).start(event_loop.context());
        let address = server.unwrap().local_addr().as_inet().unwrap();
        let clients = [(); 2].map(|()| suite::connect(address));
        run_until(&mut event_loop, || OPEN.with_borrow(Vec::len) == 2);

        // The loop is not running, so it finds both ready in one turn.
        let (mut speaking, mut hearing) = (&clients[speaker], &clients[1 - speaker]);
        match target {
            "Eof" | "Close" => speaking.shutdown(Shutdown::Write).unwrap(),
            _ => speaking.write_all(b"?").unwrap(),
        }
        hearing.write_all(b"?").unwrap();
        hearing.set_nonblocking(true).unwrap();
        run_until(&mut event_loop, || hearing.read(&mut [0]).is_ok_and(|len| len == 1));
    }
}
