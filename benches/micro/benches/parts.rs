//! The buffers, timers, posts and HTTP parsing, each by itself and through the public API.

use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::TestLoop;

/// So many messages share one trip through the test kit's socket, which would otherwise dominate.
const MESSAGES: usize = 500;

struct EchoFrames;

impl Handler for EchoFrames {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(frame) = input.take_frame(1024)? {
            conn.send_frame(frame);
        }
        Ok(())
    }
}

fn buffers(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("buffers");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    let lines = ("x".repeat(62) + "\r\n").repeat(MESSAGES);
    let frames = [&[0, 0, 0, 60][..], &[0; 60]].concat().repeat(MESSAGES);
    group.bench_function("take_line", |bencher| {
        bencher.iter(|| {
            let mut input = Input::new(black_box(lines.as_bytes()));
            while black_box(input.take_line(1024).unwrap()).is_some() {}
        });
    });
    let client = TestLoop::new().connect(EchoFrames);
    group.bench_function("take_frame and send_frame", |bencher| {
        bencher.iter(|| {
            client.send(&frames);
            assert_eq!(client.take_bytes().len(), frames.len());
        });
    });
}

fn timers(criterion: &mut Criterion) {
    for pending in [1000, 1_000_000] {
        let mut event_loop = EventLoop::new().unwrap();
        let cx = event_loop.context();
        (0..pending)
            .for_each(|number| _ = cx.run_after(Duration::from_secs(600 + number % 600), |_| {}));
        criterion.bench_function(
            &format!("timers/add and cancel the first of {pending}"),
            |bencher| {
                bencher.iter(|| {
                    let timer = cx.run_after(Duration::from_secs(1), |_| {});
                    cx.cancel(timer);
                });
            },
        );
    }
}

fn posts(criterion: &mut Criterion) {
    let (thread, ()) = EventLoop::builder().spawn("posts", |_| Ok(())).unwrap();
    let (handle, (finish, finished)) = (thread.handle(), mpsc::channel());
    let mut group = criterion.benchmark_group("posts");
    for batch in [1, 10_000] {
        group.throughput(Throughput::Elements(batch)).bench_function(
            format!("{batch} and a reply"),
            |bencher| {
                bencher.iter(|| {
                    (1..batch).for_each(|number| {
                        handle.queue_in_loop(move |_| _ = black_box(number)).unwrap()
                    });
                    let finish = finish.clone();
                    handle.queue_in_loop(move |_| finish.send(()).unwrap()).unwrap();
                    finished.recv().unwrap();
                });
            },
        );
    }
}

fn http(criterion: &mut Criterion) {
    let browser: String =
        (0..12).map(|number| format!("X-Field-{number}: {}\r\n", "v".repeat(30))).collect();
    let client = TestLoop::new().connect(Http::new(|_, reply| reply.text("Hello, World!")));
    let mut group = criterion.benchmark_group("http");
    group.throughput(Throughput::Elements(MESSAGES as u64));
    for (name, headers) in [("1 header", ""), ("13 headers", &browser)] {
        let requests =
            format!("GET /plaintext HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n").repeat(MESSAGES);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                client.send(&requests);
                assert!(client.take_bytes().ends_with(b"World!"));
            });
        });
    }
}

criterion_group!(parts, buffers, timers, posts, http);
criterion_main!(parts);
