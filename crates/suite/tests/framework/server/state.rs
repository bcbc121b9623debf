//! The builder and `run` alone choose a back end, share loop state and ask all loops a question.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use handbell::prelude::*;
use handbell::{Acceptor, Backend};
use suite::rig::{Client, Transport, next};

suite::on_every_backend!(listeners_share_one_state_on_the_chosen_back_end);

/// Counts its loop's connections, and answers any input with the counts of all loops.
struct Visitor(LoopState<(Backend, u32)>);

impl Handler<(Backend, u32)> for Visitor {
    fn on_open(
        &mut self,
        conn: &mut TcpConnection,
        (_, visits): &mut (Backend, u32),
    ) -> io::Result<()> {
        *visits += 1;
        conn.send("hello");
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (Backend, u32),
        input: &mut Input,
    ) -> io::Result<()> {
        let reply = conn.hold();
        input.take_all();
        self.0
            .ask(|state, _| *state, move |answers| reply.send(format!("{answers:?}")).unwrap())?;
        conn.close();
        Ok(())
    }
}

fn listeners_share_one_state_on_the_chosen_back_end(backend: Backend) {
    // The state finds its loops whether or not the builder is told of it.
    for is_told in [true, false] {
        let (state, (started, servers)) =
            (LoopState::per_loop(|cx| (cx.backend(), 0)), mpsc::channel());
        state.broadcast(|(_, visits), _| *visits += 10).unwrap();
        let running = thread::spawn(move || {
            let (shared, builder) =
                (state.clone(), TcpServer::builder().threads(2).backend(backend));
            let factory = move |_: &handbell::Incoming| Visitor(shared.clone()).with_state(&shared);
            if is_told { builder.state(&state) } else { builder }
                .listen(Acceptor::new("127.0.0.1:0").and("127.0.0.1:0"), factory.clone())
                .listen("127.0.0.1:0", factory)
                .on_started(move |server, _| started.send(server.clone()).unwrap())
                .run()
        });
        let server = next(&servers);
        let mut clients = Vec::new();
        for address in server.local_addrs().iter().flat_map(|address| [address; 2]) {
            let mut client =
                Client::new(suite::connect(address.as_inet().unwrap()), Transport::Plain);
            client.expect("hello");
            clients.push(client);
        }
        clients[0].send("?");
        clients[0].expect_last(format!("{:?}", [(backend, 13); 2]));
        server.shutdown(Duration::ZERO);
        running.join().unwrap().unwrap();
    }
}

#[test]
fn state_for_other_loops_fails_the_start() {
    let other = EventLoop::new().unwrap();
    let state = LoopState::new(&[other.handle()], |cx, _| (cx.backend(), 0));
    let builder = TcpServer::builder().state(&state);
    let error = builder
        .listen("127.0.0.1:0", move |_| Visitor(state.clone()).with_state(&state))
        .run()
        .unwrap_err();
    assert!(error.to_string().contains("LoopState that belongs to other loops"), "{error}");
}
