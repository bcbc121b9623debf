//! The budget bounds what WebSockets inflate, and their compression state, as it bounds input.

use std::sync::mpsc;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler};
use suite::{MIB, wait_until};

use crate::measure::*;
use suite::child::in_child;
use suite::rig::*;

on_every_setup!(unfinished_compressed_messages_count);
suite::on_every_backend!(an_evicted_websocket_is_freed_within_the_turn);

const REQUEST: &str = "GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n";

struct Greeter(mpsc::Sender<()>);

impl WsHandler for Greeter {
    fn on_open(&mut self, _: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        self.0.send(()).map_err(io::Error::other)
    }

    fn on_message(&mut self, ws: &mut WsConnection, _: &mut (), _: Message) -> io::Result<()> {
        ws.send("hi");
        Ok(())
    }
}

/// A compressed binary frame that inflates to `len` bytes. Its mask is zero.
fn frame(is_final: bool, len: usize) -> Vec<u8> {
    let mut payload = Vec::with_capacity(len / 100 + 64);
    let mut stream = flate2::Compress::new(flate2::Compression::default(), false);
    stream.compress_vec(&vec![0; len], &mut payload, flate2::FlushCompress::Sync).unwrap();
    payload.truncate(payload.len() - 4);
    let length = match payload.len() {
        short @ ..126 => vec![0x80 | short as u8],
        long => [&[0xfe], &u16::try_from(long).unwrap().to_be_bytes()[..]].concat(),
    };
    [&[u8::from(is_final) << 7 | 0x42], &length[..], &[0; 4], &payload].concat()
}

/// Has `count` clients send `frame` so that the server finds them all in one turn, and checks its
/// memory until they have left.
fn assert_bounded(setup: Setup, budget: usize, count: usize, frame: &[u8]) {
    let config = WsConfig::new().compression(Compression::ContextTakeover);
    let (on_open, opened) = mpsc::channel();
    let server = setup.serve_with(
        move |server| server.buffer_budget(budget),
        move |on, conn| {
            if let On::Open = on {
                let (config, on_open) = (config.clone(), on_open.clone());
                conn.hand_over(Http::new(move |it, reply| {
                    config.accept(it, reply, Greeter(on_open.clone()))
                }));
            }
            Ok(())
        },
    );
    let clients: Vec<_> = (0..count).map(|_| server.connect()).collect();
    for client in &clients {
        client.send(REQUEST);
        next(&opened);
    }
    let (baseline, gate) = (Baseline::take(), hold(&server.server.loops()[0]));
    clients.iter().for_each(|client| client.send(frame));
    drop(gate);
    let evicted = || server.stats().closes().any(|it| matches!(it, (CloseKind::BufferBudget, 1..)));
    wait_until("the budget has been met", evicted);
    clients.iter().for_each(|client| _ = client.tcp.shutdown(std::net::Shutdown::Write));
    wait_until("all input has been read", || server.stats().open() == 0);
    baseline.assert_within(budget);
}

fn unfinished_compressed_messages_count(setup: Setup) {
    in_child(|| {
        assert_bounded(setup, size(16, 1024) * MIB, size(30, 150), &frame(false, size(2, 16) * MIB))
    });
}

/// Each client makes the server hold over 100 kB in one callback: a part of a message, or the
/// compression contexts of both directions.
fn an_evicted_websocket_is_freed_within_the_turn(backend: handbell::Backend) {
    in_child(|| {
        for frame in [frame(false, 60_000), frame(true, 1)] {
            assert_bounded(Setup::plain(backend), 16 * MIB, 450, &frame);
        }
    });
}
