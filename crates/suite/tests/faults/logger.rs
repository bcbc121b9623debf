//! A logger that panics at the worst time.

use std::fs;
use std::sync::OnceLock;

use handbell::Backend;
use handbell::prelude::*;
use log::{LevelFilter, Log, Metadata, Record};

use crate::injected::preload;
use suite::child::*;
use suite::rig::*;

/// How many rings were open when the logger heard that one had failed.
static RINGS_AT_PANIC: OnceLock<usize> = OnceLock::new();

fn open_rings() -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| fs::read_link(it?.path()));
    targets.filter(|target| target.to_string_lossy().contains("io_uring")).count()
}

struct Panicking;

impl Log for Panicking {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let is_about_the_ring = record.args().to_string().starts_with("io_uring failed");
        if is_about_the_ring && RINGS_AT_PANIC.set(open_rings()).is_ok() {
            panic!("the logger fails too");
        }
    }

    fn flush(&self) {}
}

/// A failed ring still points into buffers that a panic could free.
#[test]
fn a_failed_ring_is_gone_before_the_logger_panics_and_no_byte_is_lost() {
    if !suite::allows(Backend::Uring) {
        return;
    }
    in_prepared_child(preload("INJECT_SUBMIT"), || {
        log::set_logger(&Panicking).unwrap();
        log::set_max_level(LevelFilter::Warn);
        let mut event_loop = event_loop(Backend::Uring);
        let server = TcpServer::builder().listen("127.0.0.1:0", |_| Script::new(echo));
        let address = server.start(event_loop.context()).unwrap().local_addr().as_inet().unwrap();
        let mut clients = [(); 8].map(|()| Client::new(suite::connect(address), Transport::Plain));
        clients.iter().for_each(|client| client.send("ping"));
        assert_eq!(open_rings(), 1);
        let handle = event_loop.handle();
        run_until(&mut event_loop, || handbell::Stats::of(&handle).bytes_sent() == 32);
        clients.iter_mut().for_each(|client| client.expect("ping"));
        assert_eq!(RINGS_AT_PANIC.get(), Some(&0));
        assert_eq!(event_loop.context().backend(), Backend::Epoll);
    });
}
