//! Libraries that need tokio, unchanged: a driver for a real redis-server, and hyper's HTTP/2.

use std::convert::Infallible;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::LazyLock;

use bytes::Bytes;
use handbell::prelude::*;
use handbell::{Backend, task};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{Request, Response, client, server, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use redis::AsyncCommands;
use suite::{PATIENCE, Process, pattern, wait_until};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};

use crate::rig::{run_on, serve_async};
use suite::rig::*;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap());

suite::on_every_backend!(a_handlers_task_asks_redis, tokios_timers_and_tasks_work_in_a_task);
on_every_setup!(hyper_serves_http_2_on_an_async_connection, tokios_traits_copy_and_half_close);

fn a_handlers_task_asks_redis(backend: Backend) {
    if !suite::have(&["redis-server"]) {
        return;
    }
    let home = tempfile::tempdir().unwrap();
    let path = home.path().join("redis");
    let mut command = Command::new("redis-server");
    command.current_dir(&home).args(["--port", "0", "--save", "", "--unixsocket"]).arg(&path);
    let _redis = Process::spawn(&mut command);
    wait_until("redis-server listens", || UnixStream::connect(&path).is_ok());

    let redis = redis::Client::open(format!("unix://{}", path.display())).unwrap();
    let server = Setup::plain(backend).serve(move |on, conn| {
        let On::Message(input) = on else { return echo(on, conn) };
        while let Some(line) = input.take_line(80)? {
            let (redis, key) = (redis.clone(), line.to_vec());
            task::spawn_for(conn, async move |reply| {
                let mut redis = redis.get_multiplexed_async_connection().await.unwrap();
                let count: u32 = redis.incr(key, 1).await.unwrap();
                reply.send(count.to_string())
            });
        }
        Ok(())
    });
    for target in server.server.loops() {
        ask(target, |cx| task::use_tokio(cx, RUNTIME.handle()));
    }
    for count in ["1", "2", "3"] {
        let mut client = server.connect();
        client.send("visits\n");
        client.half_close();
        client.expect_last(count);
    }
    assert_sleeps(&server.thread.handle());
}

fn tokios_timers_and_tasks_work_in_a_task(backend: Backend) {
    let thread = loop_thread(backend);
    ask(&thread.handle(), |cx| task::use_tokio(cx, RUNTIME.handle()));
    let answer = run_on(&thread.handle(), async || {
        tokio::time::sleep(MILLISECOND).await;
        tokio::spawn(async { 42 }).await.unwrap()
    });
    assert_eq!(answer, 42);
    let made_in_a_callback = ask(&thread.handle(), |_| tokio::time::sleep(MILLISECOND));
    run_on(&thread.handle(), || made_in_a_callback);
}

/// Runs hyper's streams as tasks of the loop, so that they need not be `Send`.
#[derive(Clone)]
pub struct OnThisLoop;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisLoop {
    fn execute(&self, future: F) {
        task::with_context(|cx| task::spawn(cx, future));
    }
}

/// Sends twenty requests at once, each larger than HTTP/2's first window.
async fn assert_echoes_bodies(sender: client::conn::http2::SendRequest<Full<Bytes>>) {
    let exchange = |seed| {
        let (mut sender, body) = (sender.clone(), Bytes::from(pattern(seed, 70_000)));
        async move {
            let request = Request::post("http://localhost/").body(Full::new(body.clone())).unwrap();
            let response = sender.send_request(request).await.unwrap();
            assert_eq!(response.version(), hyper::Version::HTTP_2);
            assert!(response.collect().await.unwrap().to_bytes() == body);
        }
    };
    futures_util::future::join_all((0..20).map(exchange)).await;
}

fn hyper_serves_http_2_on_an_async_connection(setup: Setup) {
    let server = serve_async(setup, async |conn| {
        let echo_body = service_fn(async |request: Request<Incoming>| {
            Ok::<_, Infallible>(Response::new(request.into_body()))
        });
        let builder = server::conn::http2::Builder::new(OnThisLoop);
        builder.serve_connection(TokioIo::new(conn), echo_body).await.map_err(io::Error::other)
    });
    let (connector, thread) = (setup.connector(server.address), loop_thread(setup.0));
    run_on(&thread.handle(), async || {
        let socket = TokioIo::new(task::connect(connector).await.unwrap());
        let (sender, driver) = client::conn::http2::handshake(OnThisLoop, socket).await.unwrap();
        task::with_context(|cx| task::spawn(cx, driver));
        assert_echoes_bodies(sender).await;
    });
    if setup.1 == Transport::Plain {
        // This client shares no code with the server's side of the socket.
        let on_tokio = async {
            let socket =
                TokioIo::new(tokio::net::TcpStream::connect(server.address).await.unwrap());
            let (sender, driver) =
                client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
            tokio::spawn(driver);
            assert_echoes_bodies(sender).await;
        };
        RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, on_tokio).await }).unwrap();
    }
    wait_until("the connections end", || server.stats().open() == 0);
}

fn tokios_traits_copy_and_half_close(setup: Setup) {
    let server = serve_async(setup, async |conn| {
        let (mut reader, mut writer) = tokio::io::split(conn);
        tokio::io::copy(&mut reader, &mut writer).await?;
        writer.shutdown().await
    });
    let (connector, thread) = (setup.connector(server.address), loop_thread(setup.0));
    let echoed = run_on(&thread.handle(), async || {
        let (mut conn, mut echoed) = (task::connect(connector).await?, Vec::new());
        conn.write_all(&pattern(3, 300_000)).await?;
        conn.shutdown().await?;
        conn.read_to_end(&mut echoed).await.map(|_| echoed)
    });
    assert!(echoed.unwrap() == pattern(3, 300_000));
    server.wait_for_close(CloseKind::PeerClosed);
}
