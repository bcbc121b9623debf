//! A server that joins two of its clients, so that a test is at both ends of the relay.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::mpsc;
use std::thread;

use crate::{pattern, wait_until};
use handbell::prelude::*;
use handbell::{Backend, EventLoopThread, ServerBuilder, Stats};

use crate::rig::*;

/// The transports of a relay's first and second sides.
#[derive(Clone, Copy, Debug)]
pub struct Sides(pub Backend, pub [Transport; 2]);

/// Makes twelve tests of each function that takes [`Sides`].
#[macro_export]
macro_rules! on_every_pairing {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::relay::Sides;
            use $crate::rig::Transport::{Plain, Tls};

            fn plain(backend: handbell::Backend) {
                super::$test(Sides(backend, [Plain, Plain]));
            }

            fn tls_first(backend: handbell::Backend) {
                super::$test(Sides(backend, [Tls, Plain]));
            }

            fn tls_second(backend: handbell::Backend) {
                super::$test(Sides(backend, [Plain, Tls]));
            }

            $crate::on_every_backend!(plain, tls_first, tls_second);
        }
    )*};
}
pub use on_every_pairing;

/// What a test has a handler do in `on_notify`.
type Order = Box<dyn FnOnce(&mut TcpConnection) + Send>;

/// Echoes until it is joined, and carries out orders. It would keep its state in a restart.
struct Member(mpsc::Sender<(ConnId, ConnHandle)>);

impl Handler for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        _ = self.0.send((conn.id(), conn.handle()));
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        echo(On::Message(input), conn)
    }

    fn on_notify(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        order: Box<dyn std::any::Any>,
    ) -> io::Result<()> {
        order.downcast::<Order>().unwrap()(conn);
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

pub struct Rig {
    pub server: TcpServer,
    pub stopped: mpsc::Receiver<()>,
    pub thread: EventLoopThread,
    opened: mpsc::Receiver<(ConnId, ConnHandle)>,
    transports: [Transport; 2],
}

/// A client, and the server's connection to it.
pub struct End {
    pub client: Client,
    pub id: ConnId,
    pub handle: ConnHandle,
}

impl Sides {
    pub fn plain(backend: Backend) -> Self {
        Self(backend, [Transport::Plain; 2])
    }

    pub fn start(self) -> Rig {
        self.start_with(|builder| builder)
    }

    pub fn start_with(
        self,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
    ) -> Rig {
        self.start_at([SocketAddr::from(([127, 0, 0, 1], 0)); 2], configure)
    }

    /// Each side has a listener of its own.
    pub fn start_at(
        self,
        addresses: [SocketAddr; 2],
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
    ) -> Rig {
        let (on_open, opened) = mpsc::channel();
        let build = move |mut builder: ServerBuilder| {
            for (transport, address) in self.1.into_iter().zip(addresses) {
                let (acceptor, on_open) =
                    (Setup(self.0, transport).acceptor(address.into()), on_open.clone());
                builder = builder.listen(acceptor, move |_| Member(on_open.clone()));
            }
            configure(builder)
        };
        let Server { server, stopped, thread, .. } = Setup::plain(self.0).start(build).unwrap();
        Rig { server, stopped, thread, opened, transports: self.1 }
    }
}

impl Rig {
    pub fn address(&self, side: usize) -> SocketAddr {
        self.server.local_addrs()[side].as_inet().unwrap()
    }

    pub fn connect(&self, side: usize) -> End {
        let client = Client::new(crate::connect(self.address(side)), self.transports[side]);
        let (id, handle) = next(&self.opened);
        End { client, id, handle }
    }

    pub fn join(&self, first: ConnId, second: ConnId) -> io::Result<()> {
        ask(&self.thread.handle(), move |cx| cx.connection(first).unwrap().relay(second))
    }

    /// Two joined ends. Each has sent enough that its next bytes are spliced, if any can be.
    pub fn pair(&self) -> [End; 2] {
        let [mut first, mut second] = [0, 1].map(|side| self.connect(side));
        self.join(first.id, second.id).unwrap();
        first.pass(&mut second, 30_000);
        second.pass(&mut first, 30_000);
        [first, second]
    }

    /// Runs `check` on two relays: from the side that called `relay`, and towards it.
    pub fn each_way(&self, check: impl Fn(End, End)) {
        let [first, second] = self.pair();
        check(first, second);
        let [first, second] = self.pair();
        check(second, first);
    }

    pub fn stats(&self) -> Stats {
        Stats::of(&self.thread.handle())
    }

    /// Has `end` send `bytes`, and runs `work` in the turn that finds them: after the poll, and
    /// before any splice.
    pub fn send_and_interrupt(
        &self,
        end: &End,
        bytes: &[u8],
        work: impl FnOnce(&mut Context) + Send + 'static,
    ) {
        let ((release, held), (entered, entry)) = (mpsc::channel::<()>(), mpsc::channel());
        let wait = move |cx: &mut Context| {
            cx.run_after(std::time::Duration::ZERO, work);
            _ = (entered.send(()), held.recv());
        };
        self.thread.handle().queue_in_loop(wait).unwrap();
        next(&entry);
        end.client.send(bytes);
        drop(release);
    }

    /// Writes to a plain end until the relay has stopped reading it, and returns what was written.
    pub fn fill(&self, end: &End) -> Vec<u8> {
        let (block, mut sent, mut tcp) = (pattern(7, 1 << 20), Vec::new(), &*end.client.tcp);
        tcp.set_nonblocking(true).unwrap();
        let mut last_received = None;
        wait_until("the sender is held back", || {
            loop {
                let rest = &block[sent.len() % block.len()..];
                match tcp.write(rest) {
                    Ok(written) => sent.extend_from_slice(&rest[..written]),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => panic!("{error}"),
                }
            }
            // After two turns, the loop has read whatever it was going to read.
            (0..2).for_each(|_| ask(&self.thread.handle(), |_| ()));
            let stats = self.stats();
            let received = Some(stats.bytes_received());
            std::mem::replace(&mut last_received, received) == received && stats.queued_bytes() > 0
        });
        tcp.set_nonblocking(false).unwrap();
        sent
    }
}

impl End {
    /// Sends `len` bytes, which `other` must receive.
    #[track_caller]
    pub fn pass(&self, other: &mut End, len: usize) {
        let (bytes, sender) = (pattern(len as u64, len), &self.client);
        thread::scope(|scope| {
            scope.spawn(|| sender.send(&bytes));
            other.client.expect(&bytes);
        });
    }

    /// Runs `work` in the `on_notify` of this end's handler, and waits for its result.
    pub fn order<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut TcpConnection) -> T + Send + 'static,
    ) -> T {
        let (sender, answer) = mpsc::channel();
        let order: Order = Box::new(move |conn| _ = sender.send(work(conn)));
        self.handle.notify(order).unwrap();
        next(&answer)
    }

    /// Reads up to a reset, and returns what came before it.
    #[track_caller]
    pub fn read_to_reset(&mut self) -> Vec<u8> {
        let mut received = Vec::new();
        let end = self.client.read_to_end(&mut received).map_err(|error| error.kind());
        assert_eq!(end, Err(ErrorKind::ConnectionReset));
        received
    }
}

/// Waits until the connection is gone, and says why.
#[track_caller]
pub fn close_kind(handle: &ConnHandle) -> CloseKind {
    wait_until("the connection is gone", || handle.close_reason().is_some());
    handle.close_reason().unwrap().kind()
}
