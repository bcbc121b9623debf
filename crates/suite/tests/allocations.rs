//! Counts that do not depend on timing: allocations and writes in a steady stream of messages.

#![allow(unsafe_code, reason = "an allocator is the only place to count allocations")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use handbell::http::Http;
use handbell::prelude::*;
use handbell::ws::{self, Message, WsConnection, WsHandler};
use handbell::{Backend, Stats};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

// SAFETY: every call goes to the system's allocator. The default `realloc` calls these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that this needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

suite::on_every_backend!(
    steady_echo_allocates_nothing,
    steady_http_allocates_nothing,
    a_steady_relay_allocates_nothing,
    steady_websocket_echo_allocates_nothing
);
#[cfg(target_os = "linux")]
suite::on_every_backend!(a_pipelined_batch_is_one_write);
// Only Linux can read a cached file on the loop, and hold a head back for it.
#[cfg(not(portable))]
suite::on_every_backend!(a_cached_file_allocates_nothing_and_shares_a_segment_with_its_head);

const REQUEST: &str = "GET / HTTP/1.1\r\nHost: here\r\n\r\n";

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

impl WsHandler for Echo {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        // The bench expects no fewer bytes than it sent, and a reply has no mask.
        ws.send(message);
        ws.send("as long as the masks");
        Ok(())
    }
}

fn websocket_echo() -> impl Handler {
    Http::new(|it, reply| ws::accept(it, reply.header("Server", "as long as the request"), Echo))
}

fn hello() -> impl Handler {
    Http::new(|_, reply| reply.header("Server", "handbell").text("Hello, World!"))
}

/// A server and its clients, all on the test's thread.
struct Bench {
    event_loop: EventLoop,
    clients: Vec<TcpStream>,
}

impl Bench {
    fn new<H: Handler + 'static>(
        backend: Backend,
        handler: impl Fn() -> H + Send + Sync + 'static,
    ) -> Self {
        let mut event_loop = EventLoop::builder().backend(backend).build().unwrap();
        let server = TcpServer::builder()
            .listen("127.0.0.1:0", move |_| handler())
            .start(event_loop.context());
        let address = server.unwrap().local_addr().as_inet().unwrap();
        Self { event_loop, clients: (0..8).map(|_| suite::connect(address)).collect() }
    }

    /// Has every client send `message`, and returns how often the loop allocated in answering.
    fn round(&mut self, message: &[u8]) -> u64 {
        let handle = self.event_loop.handle();
        let before = Stats::of(&handle);
        self.clients.iter_mut().for_each(|client| client.write_all(message).unwrap());
        let allocations = ALLOCATIONS.get();
        while Stats::of(&handle).bytes_received() - before.bytes_received()
            < 8 * message.len() as u64
        {
            self.event_loop.run_once(Some(suite::PATIENCE)).unwrap();
        }
        let allocations = ALLOCATIONS.get() - allocations;
        let mut reply =
            vec![0; (Stats::of(&handle).bytes_sent() - before.bytes_sent()) as usize / 8];
        assert!(reply.len() >= message.len());
        self.clients.iter_mut().for_each(|client| client.read_exact(&mut reply).unwrap());
        allocations
    }

    fn steady_allocations(&mut self, message: &[u8]) -> u64 {
        assert!((0..10).map(|_| self.round(message)).sum::<u64>() > 0, "warming up is counted");
        (0..500).map(|_| self.round(message)).sum()
    }
}

fn steady_echo_allocates_nothing(backend: Backend) {
    for size in [64, 16 << 10] {
        assert_eq!(Bench::new(backend, || Echo).steady_allocations(&vec![0; size]), 0);
    }
}

/// Joins every second connection to the one before it.
#[derive(Clone, Default)]
struct Pairs(Arc<Mutex<Option<ConnId>>>);

impl Handler for Pairs {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        let mut waiting = self.0.lock().unwrap();
        let Some(other) = waiting.take() else {
            *waiting = Some(conn.id());
            return Ok(());
        };
        conn.relay(other)
    }

    fn on_message(&mut self, _: &mut TcpConnection, _: &mut (), _: &mut Input) -> io::Result<()> {
        Ok(())
    }
}

fn a_steady_relay_allocates_nothing(backend: Backend) {
    for size in [64, 16 << 10] {
        let pairs = Pairs::default();
        let mut bench = Bench::new(backend, move || pairs.clone());
        // The pipe then stays open, however slow the test is.
        handbell_core::driver::freeze_clock(bench.event_loop.context(), std::time::Instant::now());
        while Stats::of(&bench.event_loop.handle()).open() < 8 {
            bench.event_loop.run_once(Some(suite::PATIENCE)).unwrap();
        }
        assert_eq!(bench.steady_allocations(&vec![0; size]), 0);
    }
}

fn steady_http_allocates_nothing(backend: Backend) {
    for depth in [1, 16] {
        assert_eq!(
            Bench::new(backend, hello).steady_allocations(REQUEST.repeat(depth).as_bytes()),
            0
        );
    }
}

fn steady_websocket_echo_allocates_nothing(backend: Backend) {
    let request = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    let frame = |header: &[u8], len| [header, &[1, 2, 3, 4], &vec![b'a'; len]].concat();
    // A thread makes the name of a kind once, when it first blames a callback for a delay.
    assert_eq!(ws::WsConfig::new().restored(Echo).kind(), "WebSocket<allocations::Echo>");
    let fragments = [frame(b"\x01\xc0", 64), frame(b"\x80\xc0", 64)].concat();
    for message in [frame(b"\x81\xc0", 64), frame(b"\x82\xfe\x40\x00", 16 << 10), fragments] {
        let mut bench = Bench::new(backend, websocket_echo);
        bench.round(request.as_bytes());
        assert_eq!(bench.steady_allocations(&message), 0);
    }
}

#[cfg(target_os = "linux")]
fn a_pipelined_batch_is_one_write(backend: Backend) {
    let mut bench = Bench::new(backend, hello);
    (0..3).for_each(|_| _ = bench.round(REQUEST.repeat(16).as_bytes()));
    assert_eq!(segments_received(&bench.clients[0]), 3);
}

#[cfg(not(portable))]
fn a_cached_file_allocates_nothing_and_shares_a_segment_with_its_head(backend: Backend) {
    for size in [1 << 10, 10 << 10, 20 << 10] {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join("index.html"), vec![0; size]).unwrap();
        let files = handbell::http::StaticFiles::new(root.path()).unwrap();
        let mut bench = Bench::new(backend, move || {
            let files = files.clone();
            Http::new(move |request, reply| files.serve(request, reply))
        });
        // The file then stays fresh, however slow the test is.
        handbell_core::driver::freeze_clock(bench.event_loop.context(), std::time::Instant::now());
        // The first replies may wait for a worker.
        bench.clients.iter_mut().for_each(|client| client.write_all(REQUEST.as_bytes()).unwrap());
        let handle = bench.event_loop.handle();
        while Stats::of(&handle).bytes_sent() < 8 * size as u64 {
            bench.event_loop.run_once(Some(suite::PATIENCE)).unwrap();
        }
        let mut reply = vec![0; Stats::of(&handle).bytes_sent() as usize / 8];
        bench.clients.iter_mut().for_each(|client| client.read_exact(&mut reply).unwrap());
        let rounds: Vec<_> = (0..50).map(|_| bench.round(REQUEST.as_bytes())).collect();
        assert_eq!(rounds[10..], [0; 40], "{size}");
        assert_eq!(segments_received(&bench.clients[0]), 51, "{size}");
    }
}

/// With no-delay, each write is at least one segment, unless it says that more follows.
#[cfg(target_os = "linux")]
fn segments_received(client: &TcpStream) -> u32 {
    use nix::libc;

    /// Where `tcpi_data_segs_in` lies in Linux's `tcp_info`, in 32-bit words.
    const DATA_SEGMENTS_IN: usize = 38;
    let mut info = [0u32; DATA_SEGMENTS_IN + 1];
    let (socket, mut len) = (std::os::fd::AsRawFd::as_raw_fd(client), size_of_val(&info) as u32);
    // SAFETY: the kernel writes at most `len` bytes, which is the size of `info`.
    unsafe {
        libc::getsockopt(
            socket,
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            info.as_mut_ptr().cast(),
            &mut len,
        )
    };
    info[DATA_SEGMENTS_IN]
}
