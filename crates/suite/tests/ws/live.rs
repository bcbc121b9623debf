//! tungstenite talks to our server, on every back end, with and without TLS.

use std::io::{Read, Write};
use std::sync::mpsc;
use std::thread;

use handbell::ws::{CloseCode, WsConfig};
use suite::{MIB, PATIENCE, pattern, wait_until};
use tungstenite::Message;
use tungstenite::protocol::CloseFrame;

use crate::rig::*;
use crate::support::*;

on_every_setup!(
    another_librarys_client_is_echoed,
    on_open_has_run_when_the_client_sees_the_handshake_end,
    a_shutdown_sends_1001,
    a_thread_sends_in_order_and_then_closes,
    a_move_keeps_half_a_message_and_the_handles,
    incomplete_messages_count_in_the_budget,
    a_silent_peer_is_pinged,
    the_heartbeat_finds_a_dead_peer_that_is_still_sent_to,
);

fn serve(setup: Setup, handler: Scripted) -> Server {
    setup.listen(move || route(WsConfig::new(), handler.clone()))
}

fn another_librarys_client_is_echoed(setup: Setup) {
    let rig = setup.listen(|| route(WsConfig::new(), Echo));
    let mut peer = rig.peer();
    for message in [Message::text("héllo"), Message::binary(pattern(1, MIB)), Message::text("")] {
        peer.send(message.clone()).unwrap();
        assert!(peer.read().unwrap() == message);
    }
    peer.send(Message::Ping("p".into())).unwrap();
    assert_eq!(peer.read().unwrap(), Message::Pong("p".into()));
    peer.close(Some(CloseFrame { code: 4001.into(), reason: "bye".into() })).unwrap();
    assert_eq!(hear_close(&mut peer), 4001);
}

/// Otherwise a client could miss a message that it causes right after it has connected.
fn on_open_has_run_when_the_client_sees_the_handshake_end(setup: Setup) {
    let (report, opened) = mpsc::channel();
    let (last, _log) = on("open", move |_| {
        thread::sleep(suite::rig::A_WHILE / 2);
        report.send(()).unwrap();
    });
    let (first, _log) = on("open", move |ws| ws.hand_over(last.clone()));
    let rig = serve(setup, first);
    let _peer = rig.peer();
    assert_eq!(opened.try_recv(), Ok(()));
}

fn a_shutdown_sends_1001(setup: Setup) {
    let (handler, log) = silent();
    let rig = serve(setup, handler);
    let mut peer = rig.peer();
    rig.server.shutdown(PATIENCE);
    assert_eq!(hear_close(&mut peer), 1001);
    drop(peer);
    assert_eq!([log.next(), log.next()], ["open", "closing we 1001 \"shutting down\""]);
    assert!(log.next().starts_with("close 1001 clean"));
}

fn a_thread_sends_in_order_and_then_closes(setup: Setup) {
    let (sender, handles) = mpsc::channel();
    let (handler, log) = on("open", move |ws| sender.send(ws.handle()).unwrap());
    let rig = serve(setup, handler);
    let (mut peer, handle) = (rig.peer(), handles.recv_timeout(PATIENCE).unwrap());
    let producer = thread::spawn(move || {
        (0..500).for_each(|number| handle.send(number.to_string()).unwrap());
        handle.wait_until_drained().unwrap();
        handle.notify("done").unwrap();
        handle.close(CloseCode::NORMAL, "").unwrap();
        let _ = handle.send("late");
    });
    (0..500).for_each(|number| assert_eq!(hear(&mut peer), number.to_string()));
    assert_eq!(hear_close(&mut peer), 1000);
    assert_eq!([log.next(), log.next()], ["open", "done"]);
    producer.join().unwrap();
}

fn a_move_keeps_half_a_message_and_the_handles(setup: Setup) {
    let other = loop_thread(setup.0);
    let (target, (sender, handles)) = (other.handle().clone(), mpsc::channel());
    let (handler, log) = scripted(move |ws, line| {
        if line == "pong move" {
            sender.send(ws.handle()).unwrap();
            ws.move_to(&target, |_| Echo)?;
        }
        Ok(())
    });
    let rig = serve(setup, handler);
    let mut peer = rig.peer();
    let frames = [frame(TEXT, "one "), frame(FIN | (PING + 1), "move"), frame(FIN | MORE, "whole")];
    write_raw(&mut peer, &frames.concat());
    assert_eq!(hear(&mut peer), "one whole");
    assert_eq!(log.take(), ["open", "pong move", "close 1006 unclean moved"]);
    handles.try_recv().unwrap().close(CloseCode::NORMAL, "").unwrap();
    assert_eq!(hear_close(&mut peer), 1000);
}

fn incomplete_messages_count_in_the_budget(setup: Setup) {
    let (handler, log) = on("still here?", |ws| ws.send("yes"));
    let new = move || route(WsConfig::new(), handler.clone());
    let rig = setup.listen_with(|builder| builder.buffer_budget(MIB), new);
    let (mut modest, mut greedy) = (rig.peer(), rig.peer());
    // The reset may come before all of this is written.
    let _ = greedy.get_mut().write_all(&frame(BINARY, vec![0; 3 * MIB]));
    let lines = [(); 4].map(|()| log.next());
    assert_eq!(lines[2..], ["closing we 1006", "close 1006 unclean buffer_budget"]);
    say(&mut modest, "still here?");
    assert_eq!(hear(&mut modest), "yes");
}

fn a_silent_peer_is_pinged(setup: Setup) {
    let (handler, log) = silent();
    let config = WsConfig::new().heartbeat(SECOND / 50);
    let rig = setup.listen(move || route(config.clone(), handler.clone()));
    // This peer reads nothing, so it answers nothing.
    let _peer = rig.peer();
    assert_eq!(
        [log.next(), log.next()],
        ["open", "closing we 1006 \"the peer did not answer a ping\""]
    );
}

fn the_heartbeat_finds_a_dead_peer_that_is_still_sent_to(setup: Setup) {
    let (sender, handles) = mpsc::channel();
    let (handler, log) = on("open", move |ws| {
        // This is more than the peer's kernel takes, so ours holds the rest, and more with each send.
        ws.send("x".repeat(MIB / 4));
        sender.send(ws.handle()).unwrap();
    });
    let config = WsConfig::new().heartbeat(SECOND / 5);
    let rig = setup.listen(move || route(config.clone(), handler.clone()));
    let (_peer, handle) = (rig.peer(), handles.recv_timeout(PATIENCE).unwrap());
    wait_until("the connection ends", || handle.send("more").is_err());
    assert_eq!(
        [log.next(), log.next()],
        ["open", "closing we 1006 \"the peer did not answer a ping\""]
    );
}

suite::on_every_backend!(a_stream_of_small_messages_does_not_put_the_heartbeat_off);

/// Some bytes are always unacknowledged here, since the client delays its acknowledgements.
fn a_stream_of_small_messages_does_not_put_the_heartbeat_off(backend: handbell::Backend) {
    let config = WsConfig::new().heartbeat(std::time::Duration::from_millis(300));
    let (sender, handles) = std::sync::mpsc::channel();
    let (handler, _log) = on("open", move |ws| sender.send(ws.handle()).unwrap());
    let server = Setup::plain(backend).listen(move || route(config.clone(), handler.clone()));
    let (mut peer, handle) = (server.peer(), suite::rig::next(&handles));
    let mut received = Vec::new();
    suite::wait_until("the silent peer is dropped", || {
        let mut bytes = [0; 4096];
        #[cfg(target_os = "linux")]
        socket2::SockRef::from(&*peer.get_ref().tcp).set_tcp_quickack(false).unwrap();
        let read = handle.send("tick").ok().and_then(|()| peer.get_mut().read(&mut bytes).ok());
        received.extend_from_slice(&bytes[..read.unwrap_or(0)]);
        std::thread::sleep(std::time::Duration::from_millis(10));
        handle.close_reason().is_some()
    });
    assert_eq!(handle.close_reason().unwrap().kind(), handbell::CloseKind::PeerTimeout);
    assert!(received.windows(2).any(|frame| frame == [FIN | PING, 0]));
}
