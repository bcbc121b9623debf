//! A shutdown loses no reply of an async connection's, and does not wait for one that is at rest.

use std::convert::Infallible;
use std::future::{pending, poll_fn};
use std::io::Read;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{Either, select};
use futures_util::{StreamExt, stream};
use handbell::prelude::*;
use handbell::task::{self, AsyncConnection};
use handbell::testing::{TestClient, TestLoop};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response, client};
use hyper_util::rt::TokioIo;
use suite::{PATIENCE, wait_until};
use tokio::io::AsyncReadExt;
use tokio::sync::Notify;

use crate::libraries::OnThisLoop;
use crate::rig::{SECOND, join, serve_async};
use suite::rig::*;

on_every_setup!(
    hyper_answers_the_request_in_flight_and_lets_an_idle_client_go,
    hyper_answers_over_http_2_whether_or_not_it_awaits_the_shutdown,
    the_reply_of_an_upstream_still_arrives,
);

/// No test can wait for this deadline, or for half of it.
const FAR_OFF: Duration = Duration::from_secs(3600);
const GET: &str = "GET / HTTP/1.1\r\nHost: a\r\n\r\n";

/// Keeps a request in flight until the test lets it go.
#[derive(Clone, Default)]
struct Gate(Arc<(Notify, Notify)>);

impl Gate {
    async fn answer(self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        if request.uri().path() == "/slow" {
            self.0.0.notify_one();
            self.0.1.notified().await;
        }
        Ok(Response::new("done".into()))
    }

    /// Shuts `server` down while a request is in flight, and then lets that go.
    fn shut_down(&self, server: &Server, deadline: Duration) {
        wait_until("a request is in flight", || {
            futures_util::FutureExt::now_or_never(self.0.0.notified()).is_some()
        });
        server.server.shutdown(deadline);
        assert!(server.stopped.recv_timeout(A_WHILE).is_err());
        self.0.1.notify_one();
    }
}

fn hyper_answers_the_request_in_flight_and_lets_an_idle_client_go(setup: Setup) {
    let gate = Gate::default();
    let theirs = gate.clone();
    let server = serve_async(setup, async move |conn| {
        let service = service_fn(|request| theirs.clone().answer(request));
        let serving = http1::Builder::new().serve_connection(TokioIo::new(conn), service);
        serving.await.map_err(io::Error::other)
    });
    let (mut idle, busy) = (server.connect(), server.connect());
    idle.send(GET);
    idle.expect("HTTP/1.1 200 OK");
    busy.send(GET.replacen('/', "/slow", 1));
    gate.shut_down(&server, FAR_OFF);
    for mut client in [idle, busy] {
        let mut reply = String::new();
        client.read_to_string(&mut reply).unwrap();
        assert!(reply.ends_with("\r\n\r\ndone"), "{reply}");
    }
    next(&server.stopped);
}

fn hyper_answers_over_http_2_whether_or_not_it_awaits_the_shutdown(setup: Setup) {
    for awaits in [true, false] {
        let gate = Gate::default();
        let theirs = gate.clone();
        let server = serve_async(setup, async move |conn| {
            let shutdown = awaits.then(|| conn.wait_for_shutdown());
            let service = service_fn(|request| theirs.clone().answer(request));
            let builder = http2::Builder::new(OnThisLoop);
            let mut serving = pin!(builder.serve_connection(TokioIo::new(conn), service));
            if let Some(shutdown) = shutdown {
                if let Either::Left((outcome, _)) = select(serving.as_mut(), pin!(shutdown)).await {
                    return outcome.map_err(io::Error::other);
                }
                serving.as_mut().graceful_shutdown();
            }
            serving.await.map_err(io::Error::other)
        });
        let (connector, thread) = (setup.connector(server.address), loop_thread(setup.0));
        let reply = task::spawn_on(&thread.handle(), async || {
            let socket = TokioIo::new(task::connect(connector).await.unwrap());
            let (mut sender, driver) =
                client::conn::http2::handshake(OnThisLoop, socket).await.unwrap();
            task::with_context(|cx| task::spawn(cx, driver));
            let request = Request::get("http://localhost/slow").body(Full::<Bytes>::default());
            let response = sender.send_request(request.unwrap()).await.unwrap();
            (response.collect().await.unwrap().to_bytes(), sender)
        });
        gate.shut_down(&server, FAR_OFF);
        let (body, sender) = join(reply.unwrap()).unwrap();
        assert_eq!(body, "done");
        // With GOAWAY, the server stops although the client would stay.
        let _kept = awaits.then_some(sender);
        next(&server.stopped);
    }
}

fn the_reply_of_an_upstream_still_arrives(setup: Setup) {
    let (asked, questions) = mpsc::channel();
    let upstream = setup.serve(move |on, conn| {
        if let On::Message(input) = on {
            input.take_all();
            asked.send(conn.handle()).unwrap();
        }
        Ok(())
    });
    let address = upstream.address;
    let server = serve_async(setup, async move |conn| {
        let upstream = conn.connect(setup.connector(address)).await?;
        while let Some(line) = conn.read_line(10).await? {
            upstream.send(line).await?;
            conn.send(upstream.read_line(10).await?.unwrap_or_default()).await?;
        }
        Ok(())
    });
    let mut client = server.connect();
    client.send("?\n");
    let asker = next(&questions);
    server.server.shutdown(PATIENCE);
    assert!(server.stopped.recv_timeout(A_WHILE).is_err());
    asker.send("42\n").unwrap();
    asker.close().unwrap();
    client.expect_last("42");
}

/// Sends back a request's body twice, in parts that each take four seconds.
async fn slow_hyper(conn: AsyncConnection) -> io::Result<()> {
    let service = service_fn(async |request: Request<Incoming>| {
        let body = request.collect().await?.to_bytes();
        let parts = stream::iter([body.clone(), body]).then(async |part| {
            task::sleep(4 * SECOND).await;
            Ok::<_, Infallible>(Frame::data(part))
        });
        Ok::<_, hyper::Error>(Response::new(StreamBody::new(parts)))
    });
    let serving = http1::Builder::new().serve_connection(TokioIo::new(conn), service);
    serving.await.map_err(io::Error::other)
}

#[track_caller]
fn assert_ended_cleanly(client: &TestClient) {
    assert!(client.saw_eof());
    client.half_close();
    assert!(client.close_reason().unwrap().is_clean());
}

#[test]
fn an_upload_and_a_reply_in_parts_go_on_past_half_of_the_time() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(slow_hyper));
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\ndi");
    test.shutdown(60 * SECOND);
    test.advance(40 * SECOND);
    client.send("ng");
    test.advance(8 * SECOND);
    assert!(client.take_text().ends_with("4\r\nding\r\n4\r\nding\r\n0\r\n\r\n"));
    assert_ended_cleanly(&client);
}

#[test]
fn a_stream_that_is_only_read_ends_at_once() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |mut conn| {
        let mut all = Vec::new();
        conn.read_to_end(&mut all).await?;
        conn.send(all).await
    }));
    client.send("ding");
    test.shutdown(FAR_OFF);
    assert_eq!(client.take_text(), "ding");
    assert_ended_cleanly(&client);
}

#[test]
fn a_stream_whose_task_waits_for_something_else_too_ends_after_a_silence() {
    let test = TestLoop::new();
    let client = test.connect(task::serve(async |mut conn| {
        let mut byte = [0];
        while task::timeout(FAR_OFF, conn.read(&mut byte)).await?? > 0 {
            conn.send(byte).await?;
        }
        Ok(())
    }));
    test.shutdown(20 * SECOND);
    test.advance(8 * SECOND);
    client.send("a");
    test.advance(5 * SECOND);
    assert!(client.take_text() == "a" && !client.saw_eof());
    test.advance(SECOND);
    assert_ended_cleanly(&client);
}

#[test]
fn a_stream_ends_soon_after_the_last_other_waker_is_dropped() {
    let (test, (sender, wakers)) = (TestLoop::new(), mpsc::channel());
    let client = test.connect(task::serve(async move |mut conn| {
        sender.send(poll_fn(|task| Poll::Ready(task.waker().clone())).await).unwrap();
        conn.read_to_end(&mut Vec::new()).await.map(drop)
    }));
    test.shutdown(FAR_OFF);
    test.advance(SECOND);
    assert!(!client.saw_eof());
    drop(next(&wakers));
    test.advance(SECOND);
    assert_ended_cleanly(&client);
}

#[test]
fn a_wait_for_the_shutdown_ends_with_the_connection() {
    let (test, (sender, waits)) = (TestLoop::new(), mpsc::channel());
    let client = test.connect(task::serve(async move |conn| {
        let shutdown = conn.wait_for_shutdown();
        sender.send(task::with_context(|cx| task::spawn(cx, shutdown))).unwrap();
        pending().await
    }));
    let wait = next(&waits);
    assert!(!wait.is_finished());
    client.reset();
    test.wait_until(|| wait.is_finished());
}
