//! Things that are awkward to write on many reactors, each written as a user would.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use handbell::prelude::*;
use handbell::{Backend, Channel, EventLoopThread, ServerBuilder, TcpClient, WorkerPool};
use suite::{MIB, pattern};

use suite::rig::{Client, Setup, Transport, echo, next};

suite::on_every_backend!(
    a_relay_pauses_and_resumes_its_other_side,
    a_broadcast_reaches_its_own_sender,
    a_worker_replies_to_a_connection_that_may_be_gone,
    loop_state_that_is_not_send_holds_a_client,
    a_thread_sends_in_bulk_and_waits_for_each_drain,
    a_channel_removes_itself,
    an_endless_sender_starves_nobody,
    five_servers_share_one_loop,
    a_handler_hands_over_its_connection,
);

const ANY_PORT: &str = "127.0.0.1:0";

/// Starts the server that `describe` gives on a thread of its own.
fn serve(
    backend: Backend,
    describe: impl FnOnce(&mut Context) -> ServerBuilder + Send + 'static,
) -> (EventLoopThread, SocketAddr) {
    let (thread, server) =
        EventLoop::builder().backend(backend).spawn("server", |cx| describe(cx).start(cx)).unwrap();
    (thread, server.local_addr().as_inet().unwrap())
}

fn connect(address: SocketAddr) -> Client {
    Client::new(suite::connect(address), Transport::Plain)
}

/// Answers each line with its own word.
struct Says(&'static str);

impl Handler for Says {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while input.take_line(80)?.is_some() {
            conn.send(self.0);
        }
        Ok(())
    }
}

fn a_relay_pauses_and_resumes_its_other_side(backend: Backend) {
    enum Relay {
        Dial(SocketAddr),
        To(ConnId),
    }

    impl Relay {
        fn other<'a>(&self, conn: &'a mut TcpConnection) -> io::Result<TcpConnection<'a>> {
            let other = if let Self::To(id) = *self { conn.context().connection(id) } else { None };
            other.ok_or(io::ErrorKind::BrokenPipe.into())
        }
    }

    impl Handler for Relay {
        fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
            if let Self::Dial(upstream) = *self {
                *self = Self::To(conn.connect(upstream, Self::To(conn.id())));
            }
            Ok(())
        }

        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            self.other(conn)?.send(input.take_all());
            Ok(())
        }

        fn on_high_water(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
            self.other(conn)?.pause_read();
            Ok(())
        }

        fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
            self.other(conn)?.resume_read();
            Ok(())
        }
    }

    let upstream = Setup::plain(backend).serve(echo);
    // Without the pauses, this cap would be passed.
    let limits = Limits::new().pause_at_high_water(false).max_output(2 * MIB);
    let (_server, address) = serve(backend, move |_| {
        TcpServer::builder().limits(limits).listen(ANY_PORT, move |_| Relay::Dial(upstream.address))
    });
    let (mut reader, bytes) = (connect(address), pattern(10, 32 * MIB));
    let writer = reader.clone();
    thread::scope(|scope| {
        scope.spawn(|| writer.send(&bytes));
        thread::sleep(suite::rig::A_WHILE);
        reader.expect(&bytes);
    });
}

fn a_broadcast_reaches_its_own_sender(backend: Backend) {
    struct Member;

    impl Handler<Vec<ConnId>> for Member {
        fn on_open(
            &mut self,
            conn: &mut TcpConnection,
            members: &mut Vec<ConnId>,
        ) -> io::Result<()> {
            members.push(conn.id());
            write!(conn, "welcome,")
        }

        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            members: &mut Vec<ConnId>,
            input: &mut Input,
        ) -> io::Result<()> {
            let news = Payload::copy_from(input.take_all());
            for &id in members.iter() {
                if let Some(mut member) = conn.context().connection(id) {
                    member.send_shared(&news);
                }
            }
            Ok(())
        }
    }

    let (_server, address) = serve(backend, |cx| {
        let members = LoopState::new(&[cx.handle()], |_, _| Vec::new());
        TcpServer::builder().listen(ANY_PORT, move |_| Member.with_state(&members))
    });
    let mut members = [connect(address), connect(address)];
    members.iter_mut().for_each(|member| member.expect("welcome,"));
    members[0].send("ding");
    members.iter_mut().for_each(|member| member.expect("ding"));
}

fn a_worker_replies_to_a_connection_that_may_be_gone(backend: Backend) {
    /// The test plays the slow part: it gets a sender from each job, and answers when it likes.
    struct Oracle(WorkerPool, mpsc::Sender<mpsc::Sender<&'static str>>);

    impl Handler for Oracle {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            input.take_all();
            let (id, (sender, answer)) = (conn.id(), mpsc::channel());
            self.1.send(sender).map_err(io::Error::other)?;
            self.0.submit(
                conn.context(),
                move || answer.recv(),
                move |answer, cx| {
                    if let (Ok(Ok(answer)), Some(mut conn)) = (answer, cx.connection(id)) {
                        conn.send(answer);
                    }
                },
            )?;
            Ok(())
        }
    }

    let (workers, (sender, questions)) = (WorkerPool::new(1, 10).unwrap(), mpsc::channel());
    let (server, address) = serve(backend, |_| {
        TcpServer::builder().listen(ANY_PORT, move |_| Oracle(workers.clone(), sender.clone()))
    });
    connect(address).send("?");
    let too_late = next(&questions);
    suite::wait_until("the first has gone", || handbell::Stats::of(&server.handle()).open() == 0);
    let mut patient = connect(address);
    patient.send("?");
    let in_time = next(&questions);
    too_late.send("for the first").and(in_time.send("for the second")).unwrap();
    patient.expect("for the second");
}

fn loop_state_that_is_not_send_holds_a_client(backend: Backend) {
    struct Backend {
        client: TcpClient,
        prefix: Rc<str>,
    }

    struct Front;

    impl Handler<Backend> for Front {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            backend: &mut Backend,
            input: &mut Input,
        ) -> io::Result<()> {
            let mut upstream =
                backend.client.connection(conn.context()).ok_or(io::ErrorKind::NotConnected)?;
            upstream.send(&*backend.prefix);
            upstream.send(input.take_all());
            Ok(())
        }
    }

    let (sender, heard) = mpsc::channel();
    let upstream = Setup::plain(backend).serve(move |on, _| {
        if let suite::rig::On::Message(input) = on {
            sender.send(input.take_all().to_vec()).unwrap();
        }
        Ok(())
    });
    let (tell, numbers) = mpsc::channel();
    let (_server, address) = serve(backend, move |cx| {
        let pool = EventLoopThreadPool::start(cx, 2).unwrap();
        tell.send([0, 1].map(|index| pool.loops()[index].number())).unwrap();
        let backends = LoopState::new(pool.loops(), move |cx, _| Backend {
            client: TcpClient::builder(upstream.address).start(cx, || Says("")),
            prefix: thread::current().name().unwrap().into(),
        });
        TcpServer::builder().pool(&pool).listen(ANY_PORT, move |_| Front.with_state(&backends))
    });
    // Both clients are open before any connection needs them.
    (0..2).for_each(|_| drop(next(&upstream.opened)));
    for expected in next(&numbers).map(|number| format!("loop-{number}!")) {
        connect(address).send("!");
        assert_eq!(next(&heard), expected.as_bytes());
    }
}

fn a_thread_sends_in_bulk_and_waits_for_each_drain(backend: Backend) {
    struct Download;

    impl Handler for Download {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            input.take_all();
            let handle = conn.handle();
            thread::spawn(move || {
                for number in 0..32 {
                    handle.send(pattern(number, MIB))?;
                    handle.wait_until_drained()?;
                }
                handle.close()
            });
            Ok(())
        }
    }

    let limits = Limits::new().max_output(2 * MIB);
    let (_server, address) =
        serve(backend, |_| TcpServer::builder().limits(limits).listen(ANY_PORT, |_| Download));
    let mut client = connect(address);
    client.send("!");
    thread::sleep(suite::rig::A_WHILE);
    (0..32).for_each(|number| client.expect(pattern(number, MIB)));
    client.expect_last("");
}

fn a_channel_removes_itself(backend: Backend) {
    let mut event_loop = EventLoop::builder().backend(backend).build().unwrap();
    let ((reader, mut writer), (sender, heard)) = (io::pipe().unwrap(), mpsc::channel());
    let read_one = move |mut reader: &io::PipeReader, event: handbell::Event, cx: &mut Context| {
        cx.remove_channel(event.channel());
        let mut byte = [0];
        sender.send(reader.read_exact(&mut byte).map(|()| byte).unwrap()).unwrap();
    };
    Channel::new(reader).register(event_loop.context(), read_one).unwrap();
    writer.write_all(b"ab").unwrap();
    event_loop.run_once(None).unwrap();
    // This ends, because the callback has been dropped with its sender.
    assert_eq!(heard.iter().collect::<Vec<_>>(), [*b"a"]);
}

fn an_endless_sender_starves_nobody(backend: Backend) {
    struct Fountain(Payload);

    impl Handler for Fountain {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            input.take_all();
            self.on_write_complete(conn, &mut ())
        }

        fn on_write_complete(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
            conn.send_shared(&self.0);
            Ok(())
        }
    }

    let mut event_loop = EventLoop::builder().backend(backend).build().unwrap();
    let builder = TcpServer::builder()
        .listen(ANY_PORT, |_| Fountain("drip".into()))
        .listen(ANY_PORT, |_| Says("pong"));
    let server = builder.start(event_loop.context()).unwrap();
    let [mut drinker, mut pinger] =
        [0, 1].map(|index| connect(server.local_addrs()[index].as_inet().unwrap()));
    let handle = event_loop.handle();
    let clients = thread::spawn(move || {
        drinker.send("!");
        for _ in 0..20 {
            drinker.expect("drip".repeat(50));
            pinger.send("ping\n");
            pinger.expect("pong");
        }
        handle.quit();
    });
    suite::rig::run_until(&mut event_loop, || clients.is_finished());
    clients.join().unwrap();
}

fn five_servers_share_one_loop(backend: Backend) {
    const WORDS: [&str; 5] = ["do", "re", "mi", "fa", "so"];
    let start = |cx: &mut Context| -> io::Result<Vec<TcpServer>> {
        WORDS
            .iter()
            .map(|word| TcpServer::builder().listen(ANY_PORT, |_| Says(word)).start(cx))
            .collect()
    };
    let (_thread, servers) = EventLoop::builder().backend(backend).spawn("choir", start).unwrap();
    let mut clients: Vec<_> =
        servers.iter().map(|server| connect(server.local_addr().as_inet().unwrap())).collect();
    for (index, server) in servers.iter().enumerate() {
        for (client, word) in clients.iter_mut().zip(WORDS).skip(index) {
            client.send("\n");
            client.expect(word);
        }
        server.shutdown(suite::PATIENCE);
        clients[index].expect_last("");
    }
}

fn a_handler_hands_over_its_connection(backend: Backend) {
    struct Login;

    impl Handler for Login {
        fn on_message(
            &mut self,
            conn: &mut TcpConnection,
            _: &mut (),
            input: &mut Input,
        ) -> io::Result<()> {
            if let Some(name) = input.take_line(80)? {
                conn.send([b"hello ", name].concat());
                conn.hand_over(Says(", yes"));
            }
            Ok(())
        }
    }

    let (_server, address) = serve(backend, |_| TcpServer::builder().listen(ANY_PORT, |_| Login));
    let mut client = connect(address);
    client.send("bell\none\ntwo\n");
    client.expect("hello bell, yes, yes");
}
