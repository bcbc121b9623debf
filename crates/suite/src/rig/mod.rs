//! A server on a thread of its own, and a handler that a closure drives.

mod client;
mod script;
mod server;

use std::net::SocketAddr;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use crate::{Certs, PATIENCE};
pub use client::Client;
use handbell::prelude::*;
use handbell::tls::{ClientTls, ServerTls};
use handbell::{Acceptor, Backend, Connector, EventLoopThread, LoopHandle, Stats};
pub use script::{On, Script, echo};
pub use server::{Configure, Server, start_server};

pub const MILLISECOND: Duration = Duration::from_millis(1);
/// Long enough to see that a loop which should sleep is spinning.
pub const A_WHILE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Plain,
    Tls,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup(pub Backend, pub Transport);

/// Makes a plain and a TLS test for each back end of each function that takes a [`Setup`].
#[macro_export]
macro_rules! on_every_setup {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use $crate::rig::{Setup, Transport};

            fn plain(backend: handbell::Backend) {
                super::$test(Setup(backend, Transport::Plain));
            }

            fn tls(backend: handbell::Backend) {
                super::$test(Setup(backend, Transport::Tls));
            }

            $crate::on_every_backend!(plain, tls);
        }
    )*};
}
pub use on_every_setup;

struct Trust {
    server: ServerTls,
    client: ClientTls,
    authority: Vec<u8>,
    pem: Vec<u8>,
}

static TRUST: LazyLock<Trust> = LazyLock::new(|| {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    Trust {
        pem: [&chain, &key].map(|path| std::fs::read(path).unwrap()).concat(),
        server: ServerTls::from_pem_files(chain, key).unwrap(),
        client: ClientTls::from_ca_file(certs.ca()).unwrap(),
        authority: std::fs::read(certs.ca()).unwrap(),
    }
});

pub fn server_tls() -> &'static ServerTls {
    &TRUST.server
}

pub fn event_loop(backend: Backend) -> EventLoop {
    EventLoop::builder().backend(backend).build().unwrap()
}

pub fn loop_thread(backend: Backend) -> EventLoopThread {
    EventLoop::builder().backend(backend).spawn("test", |_| Ok(())).unwrap().0
}

/// Takes turns until `done`, and fails the test if that never happens.
#[track_caller]
pub fn run_until(event_loop: &mut EventLoop, mut done: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "the loop never got there");
        event_loop.run_once(Some(10 * MILLISECOND)).unwrap();
    }
}

/// Runs `work` on a loop's thread, and waits for its result.
pub fn ask<T: Send + 'static>(
    target: &LoopHandle,
    work: impl FnOnce(&mut Context) -> T + Send + 'static,
) -> T {
    let (sender, answer) = mpsc::channel();
    target.queue_in_loop(move |cx| drop(sender.send(work(cx)))).unwrap();
    next(&answer)
}

#[track_caller]
pub fn next<T>(receiver: &mpsc::Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).unwrap()
}

/// Keeps a loop from polling until the result is dropped.
pub fn hold(event_loop: &LoopHandle) -> mpsc::Sender<()> {
    let ((release, held), (entered, entry)) = (mpsc::channel(), mpsc::channel());
    event_loop.queue_in_loop(move |_| _ = (entered.send(()), held.recv())).unwrap();
    next(&entry);
    release
}

/// Fails if the loop takes more than a few turns in [`A_WHILE`].
#[track_caller]
pub fn assert_sleeps(event_loop: &LoopHandle) {
    let before = Stats::of(event_loop).turns();
    std::thread::sleep(A_WHILE);
    let turns = Stats::of(event_loop).turns() - before;
    assert!(turns < 20, "the loop took {turns} turns with nothing to do");
}

impl Setup {
    pub fn plain(backend: Backend) -> Self {
        Self(backend, Transport::Plain)
    }

    pub fn acceptor(self, acceptor: Acceptor) -> Acceptor {
        if self.1 == Transport::Tls { acceptor.tls(&TRUST.server) } else { acceptor }
    }

    pub fn connector(self, address: SocketAddr) -> Connector {
        let connector = Connector::new(address);
        if self.1 == Transport::Tls { connector.tls(&TRUST.client, "localhost") } else { connector }
    }

    /// The server's certificate and key, for one that runs in another process.
    pub fn pem(self) -> Option<&'static [u8]> {
        (self.1 == Transport::Tls).then(|| &*TRUST.pem)
    }
}
