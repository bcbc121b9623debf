//! How much of a turn compressed and large messages may take, and that waiting loses none of them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};

use handbell::prelude::*;
use handbell::testing::TestLoop;
use handbell::ws::{CloseCode, Compression, WsConfig, WsConnection};
use handbell::{LoopHandle, Stats};
use suite::MIB;

use crate::rig::*;
use crate::support::*;

on_every_setup!(
    a_turn_delivers_little_however_much_has_arrived,
    waiting_input_follows_a_move,
    waiting_input_comes_before_any_end_and_is_past_no_limit
);

const OFFER: &str = "Sec-WebSocket-Extensions: permessage-deflate\r\n";

fn config() -> WsConfig {
    WsConfig::new().compression(Compression::PerMessage)
}

/// A frame that inflates to `len` bytes.
fn inflating(len: usize) -> Vec<u8> {
    frame(FIN | DEFLATED | TEXT, deflate(&vec![b'x'; len]))
}

fn turn(ws: &mut WsConnection) -> u64 {
    Stats::of(&ws.context().handle()).turns()
}

/// Keeps a loop from its next turn until the result is dropped.
fn block(home: &LoopHandle) -> mpsc::Sender<()> {
    let ((gate, opened), (report, is_blocked)) = (mpsc::channel(), mpsc::channel());
    home.queue_in_loop(move |_| _ = report.send(()).map(|()| opened.recv())).unwrap();
    is_blocked.recv_timeout(suite::PATIENCE).unwrap();
    gate
}

fn a_turn_delivers_little_however_much_has_arrived(setup: Setup) {
    const CLIENTS: usize = 8;
    let plain = frame(FIN | TEXT, vec![b'x'; MIB]);
    let (most, last) = plain.split_at(plain.len() - 1);
    // The parts are what is sent early, what all send at once, and how many messages that makes.
    for (early, burst, messages) in [
        (&[][..], inflating(MIB).repeat(2), 2),
        (&[], inflating(16 << 10).repeat(128), 128),
        (most, last.to_vec(), 1),
    ] {
        let by_turn = Arc::new(Mutex::new(HashMap::<u64, usize>::new()));
        let record = by_turn.clone();
        let (handler, log) = scripted(move |ws, line| {
            *record.lock().unwrap().entry(turn(ws)).or_default() += line.len();
            Ok(())
        });
        let rig = setup.listen(move || route(config(), handler.clone()));
        let mut peers = [(); CLIENTS].map(|()| rig.compressing_peer());
        peers.iter_mut().for_each(|peer| write_raw(peer, early));
        let home = &rig.server.loops()[0];
        let sent = (CLIENTS * early.len()) as u64;
        suite::wait_until("that has been read", || Stats::of(home).bytes_received() >= sent);
        let gate = block(home);
        peers.iter_mut().for_each(|peer| write_raw(peer, &burst));
        drop(gate);
        for _ in 0..CLIENTS * messages {
            while !log.next().starts_with('x') {}
        }
        let largest = *by_turn.lock().unwrap().values().max().unwrap();
        assert!(largest <= 3 * MIB, "{largest} bytes in one turn, of {messages} messages each");
    }
}

fn waiting_input_follows_a_move(setup: Setup) {
    let other = loop_thread(setup.0);
    let (target, (second, log)) = (other.handle(), silent());
    let (first, _) = scripted(move |ws, line| {
        let second = second.clone();
        if line.len() == MIB { ws.move_to(&target, |_| second) } else { Ok(()) }
    });
    let rig = setup.listen(move || route(config(), first.clone()));
    let mut peer = rig.compressing_peer();
    write_raw(&mut peer, &[inflating(MIB), inflating(2 * MIB), frame(FIN | TEXT, "end")].concat());
    assert_eq!([(); 3].map(|()| log.next().len()), ["open".len(), 2 * MIB, "end".len()]);
}

fn waiting_input_comes_before_any_end_and_is_past_no_limit(setup: Setup) {
    for shuts_down in [false, true] {
        let (handler, log) = silent();
        let limits = Limits::new().max_input(1000);
        let rig =
            setup.listen_with(|it| it.limits(limits), move || route(config(), handler.clone()));
        let mut peer = rig.compressing_peer();
        assert_eq!(log.next(), "open");
        let gate = block(&rig.server.loops()[0]);
        write_raw(&mut peer, &inflating(MIB).repeat(3));
        if shuts_down {
            rig.server.shutdown(suite::PATIENCE)
        } else {
            drop(peer)
        }
        drop(gate);
        let mut lines = std::iter::repeat_with(|| log.next());
        assert!(
            lines
                .by_ref()
                .filter(|it| !it.starts_with("closing"))
                .take(3)
                .all(|it| it.len() == MIB)
        );
    }
}

/// How many turns the server takes over `bytes`.
fn turns_for(handler: Scripted, bytes: &[u8]) -> u64 {
    let test = TestLoop::new();
    let client = test.connect(route(config(), handler));
    client.send(format!("{REQUEST}{OFFER}\r\n"));
    let before = Stats::of(&test.loops()[0]).turns();
    client.send(bytes);
    let turns = Stats::of(&test.loops()[0]).turns() - before;
    client.half_close();
    turns
}

#[test]
fn an_unfinished_message_and_empty_final_blocks_count_as_work() {
    // Each final block makes the inflater copy its window of 32 KiB.
    let blocks = [deflate(&[0; 40_000]), b"\0\0\xff\xff".into(), b"\x03\0".repeat(512)].concat();
    for payload in [deflate(&vec![0; 16 * MIB]), blocks] {
        let turns = turns_for(silent().0, &frame(DEFLATED | BINARY, payload));
        assert!(turns >= 12, "{turns} turns for 16 MiB");
    }
}

#[test]
fn a_closing_websocket_inflates_nothing_and_hears_the_answer() {
    let (handler, log) = on("open", |ws| ws.close(CloseCode::NORMAL, ""));
    let turns = turns_for(handler, &[inflating(16 * MIB), frame(FIN | CLOSE, "")].concat());
    assert!(turns < 8, "{turns} turns");
    assert!(log.take().last().unwrap().starts_with("close 1000 clean"));
}
