//! Tasks that belong to a WebSocket.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use handbell::task;
use handbell::testing::TestLoop;
use handbell::ws::CloseCode;
use handbell::ws::testing::WsTestClient;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn the_close_frame_waits_for_a_task() {
    let test = TestLoop::new();
    let (handler, _log) = on("ask", |ws| {
        task::spawn_for(ws, async |reply| {
            task::sleep(SECOND).await;
            reply.send("42")
        });
        ws.close(CloseCode::NORMAL, "");
    });
    let client = WsTestClient::connect(&test, handler);
    client.send("ask");
    assert_eq!(client.take(), []);
    test.advance(SECOND);
    assert_eq!(client.take(), [text("42"), close(CloseCode::NORMAL, "")]);
}

#[test]
fn a_task_is_dropped_when_its_websocket_ends() {
    let (test, (sender, tasks)) = (TestLoop::new(), mpsc::channel());
    let (handler, _log) =
        on("open", move |ws| sender.send(task::spawn_for(ws, |_| pending::<()>())).unwrap());
    let client = WsTestClient::connect(&test, handler);
    let task = tasks.try_recv().unwrap();
    assert!(!task.is_finished());
    client.client().reset();
    test.wait_until(|| task.is_finished());
}
