//! The list of workloads: who takes part in each, under what traffic, and with which goals.

use load::{Content, Protocol, Traffic};

use crate::goal::Goal::{AtMost, Efficiency, Rate, Tail};
use crate::installed::Installed::{Haproxy, HaproxySplice, Nginx, NginxTls, Redis};
use crate::local::{Job, Library};
use crate::program::Program::{self, *};
use crate::program::{Backend, Example, Setting};
use crate::publish::{Audience, Publishing};
use crate::workload::{Measure, Workload};

const SMALL: Protocol = Protocol::Echo { bytes: 64 };
const LARGE: Protocol = Protocol::Echo { bytes: 16 * 1024 };
const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// The static files that the workloads ask for.
pub const FILE_SIZES: [usize; 3] = [KIB, 100 * KIB, MIB];

pub fn all() -> Vec<Workload> {
    let network = [echoes(), http(), files(), websocket(), applications(), proxies()];
    let others = [
        two_loops(),
        local(),
        topics(),
        growth(),
        moves(),
        memory(),
        counts(),
        short_connections(),
    ];
    network.into_iter().chain(others).flatten().collect()
}

fn ours(example: Example) -> Program {
    Handbell(example, Setting::Default)
}

fn echo_on(backend: Backend) -> Program {
    Handbell(Example::Echo, Setting::Backend(backend))
}

fn on_epoll(example: Example) -> Program {
    Handbell(example, Setting::Backend(Backend::Epoll))
}

fn exchange(protocol: Protocol, connections: usize, depth: usize) -> Traffic {
    Traffic::Exchange { protocol, connections, depth, idle: 0 }
}

fn beside_idle(connections: usize) -> Traffic {
    Traffic::Exchange { protocol: SMALL, connections, depth: 1, idle: 10_000 }
}

fn echoes() -> Vec<Workload> {
    let echo = |name, title, traffic, [floor, tokio, monoio]: [f64; 3]| {
        Workload::new(name, title, ours(Example::Echo), traffic)
            .beside(Floor, &[Efficiency(floor)])
            .beside(Tokio, &[Efficiency(tokio), Tail])
            .beside(Monoio, &[Efficiency(monoio)])
            .beside(MonoioDeferred, &[Efficiency(monoio)])
            .beside(Threaded, &[])
    };
    let light = |name, title, connections, tokio| {
        Workload::new(name, title, ours(Example::Echo), exchange(SMALL, connections, 1))
            .beside(Tokio, tokio)
            .beside(RingFloor, &[Efficiency(0.97)])
            .beside(Floor, &[])
    };
    let frames = exchange(Protocol::Frames { bytes: 64 }, 100, 16);
    let busy_polling = Handbell(Example::Echo, Setting::BusyPoll { microseconds: 200 });
    vec![
        light("echo-1", "Echo 64 B, one connection", 1, &[Efficiency(1.03)]),
        light("echo-4", "Echo 64 B, 4 connections", 4, &[Efficiency(1.08)]),
        light("echo-16", "Echo 64 B, 16 connections", 16, &[]),
        echo("echo", "Echo 64 B, 100 connections", exchange(SMALL, 100, 1), [0.97, 1.05, 1.0])
            .beside(echo_on(Backend::Epoll), &[]),
        echo(
            "echo-1000",
            "Echo 64 B, 1,000 connections",
            exchange(SMALL, 1000, 1),
            [0.97, 1.15, 1.10],
        ),
        echo(
            "echo-16k",
            "Echo 16 KiB, 100 connections",
            exchange(LARGE, 100, 1),
            [0.95, 1.05, 1.0],
        ),
        Workload::new(
            "echo-async",
            "Echo 64 B as an async fn, 100 connections",
            ours(Example::AsyncEcho),
            exchange(SMALL, 100, 1),
        )
        .beside(Tokio, &[Efficiency(1.0)]),
        Workload::new("frames", "Frames of 64 B, 16 deep", ours(Example::Frames), frames)
            .beside(TokioFrames, &[Tail])
            .beside(Floor, &[]),
        Workload::new(
            "busy-poll",
            "Echo 64 B, one connection, busy-polling",
            busy_polling,
            exchange(SMALL, 1, 1),
        )
        .beside(Tokio, &[Rate(1.39)])
        .beside(ours(Example::Echo), &[]),
        Workload::new(
            "backends",
            "Echo 64 B on each back end",
            ours(Example::Echo),
            exchange(SMALL, 100, 1),
        )
        .beside(echo_on(Backend::Uring), &[])
        .beside(echo_on(Backend::Epoll), &[])
        .beside(echo_on(Backend::Poll), &[])
        .beside(echo_on(Backend::Select), &[]),
    ]
}

fn http() -> Vec<Workload> {
    let hello = |depth| exchange(Protocol::Http, 100, depth);
    vec![
        Workload::new("http", "HTTP hello", ours(Example::Http), hello(1))
            .beside(Hyper, &[Efficiency(1.3), Tail])
            .beside(HyperPipelineFlush, &[Efficiency(1.3)])
            .beside(MayMinihttp, &[Efficiency(1.15)])
            .beside(FloorHttp, &[])
            .beside(on_epoll(Example::Http), &[]),
        Workload::new("router", "An axum Router's hello", ours(Example::Router), hello(1))
            .beside(Axum, &[Efficiency(1.15)]),
        Workload::new(
            "inspect",
            "HTTP hello with the inspector's page open",
            Handbell(Example::Http, Setting::Inspected),
            hello(1),
        )
        .beside(ours(Example::Http), &[Efficiency(0.98)]),
        Workload::new("http-deep", "HTTP hello, 16 deep", ours(Example::Http), hello(16))
            .beside(HyperPipelineFlush, &[Efficiency(2.3), Tail])
            .beside(MayMinihttp, &[Efficiency(1.15)])
            .beside(FloorHttp, &[]),
        Workload::new(
            "http-browser",
            "HTTP hello, 16 deep, with a browser's headers",
            ours(Example::Http),
            exchange(Protocol::BrowserHttp, 100, 16),
        )
        .beside(MayMinihttp, &[Efficiency(1.2)]),
        Workload::new("https", "HTTPS hello", ours(Example::Https), hello(1))
            .beside(HyperTls, &[])
            .beside(ours(Example::Http), &[Efficiency(0.92)])
            .labelled("handbell without TLS"),
        Workload::new(
            "handshake",
            "TLS handshake with RSA-2048",
            ours(Example::Https),
            Traffic::Handshakes,
        )
        .beside(Installed(NginxTls), &[Efficiency(1.1)]),
    ]
}

fn files() -> Vec<Workload> {
    let [small, medium, large] = FILE_SIZES.map(|bytes| Protocol::File { bytes });
    let plain = |name, title, file, goal| {
        Workload::new(name, title, ours(Example::Files), exchange(file, 100, 1))
            .beside(Installed(Nginx), &[Efficiency(goal)])
    };
    vec![
        plain("file-1k", "A file of 1 KiB", small, 1.1),
        plain("file-100k", "A file of 100 KiB", medium, 1.0),
        Workload::new(
            "file-tls",
            "A file of 1 MiB over TLS",
            ours(Example::FilesTls),
            exchange(large, 20, 1),
        )
        .beside(Installed(NginxTls), &[Efficiency(1.5)]),
    ]
}

fn websocket() -> Vec<Workload> {
    let small = Protocol::WebSocket { bytes: 64, content: Content::Binary };
    let large = |content| Protocol::WebSocket { bytes: 16 * 1024, content };
    let row = |name, title, traffic| Workload::new(name, title, ours(Example::WebSocket), traffic);
    let echo = |name, title, protocol, goal| {
        row(name, title, exchange(protocol, 100, 1))
            .beside(FastWebSockets, &[Efficiency(goal)])
            .beside(TokioTungstenite, &[])
    };
    let idle = Traffic::Exchange { protocol: small, connections: 0, depth: 1, idle: 10_000 };
    vec![
        echo("ws", "WebSocket echo of 64 B", small, 1.07).beside(on_epoll(Example::WebSocket), &[]),
        echo("ws-16k", "WebSocket echo of 16 KiB", large(Content::Binary), 1.25),
        echo("ws-text", "WebSocket echo of 16 KiB of text", large(Content::MixedText), 1.15),
        row("ws-deep", "WebSocket echo of 64 B, 16 deep", exchange(small, 100, 16))
            .beside(TokioTungstenite, &[Efficiency(1.75)])
            .beside(FastWebSockets, &[]),
        row("ws-idle", "Idle WebSocket, at 10,000", idle)
            .measuring(Measure::Memory, &[AtMost(320.0)])
            .beside(FastWebSockets, &[])
            .beside(TokioTungstenite, &[]),
    ]
}

fn applications() -> Vec<Workload> {
    let kv = |name, title, protocol, depth, goal| {
        Workload::new(name, title, ours(Example::Kv), exchange(protocol, 100, depth))
            .beside(Installed(Redis), &[Efficiency(goal)])
    };
    let chat = |name, title, window| {
        Workload::new(name, title, ours(Example::Chat), Traffic::Chat { listeners: 1000, window })
    };
    vec![
        kv("get", "Key-value GET", Protocol::Get, 1, 1.0),
        kv("set", "Key-value SET", Protocol::Set, 1, 1.0),
        kv("get-deep", "Key-value GET, 16 deep", Protocol::Get, 16, 1.5),
        kv("set-deep", "Key-value SET, 16 deep", Protocol::Set, 16, 1.5),
        chat("chat", "Chat to 1,000, 16 lines at a time", 16)
            .beside(TokioChat, &[])
            .beside(TokioChatJoined, &[]),
        chat("chat-single", "Chat to 1,000, one line at a time", 1).beside(TokioChat, &[]),
    ]
}

fn proxies() -> Vec<Workload> {
    let proxy = |name, title, bytes, connections, goal| {
        let traffic = exchange(Protocol::Echo { bytes }, connections, 1);
        Workload::new(name, title, ours(Example::Proxy), traffic)
            .beside(Installed(Haproxy), &[Efficiency(goal)])
            .beside(Installed(HaproxySplice), &[Efficiency(goal)])
            .beside(TokioProxy, &[])
    };
    vec![
        proxy("proxy", "Proxy, 64 B", 64, 100, 1.1),
        proxy("proxy-16k", "Proxy, 16 KiB", 16 * KIB, 100, 1.05),
        proxy("proxy-256k", "Proxy, 256 KiB", 256 * KIB, 20, 1.05),
    ]
}

fn on_two_loops(name: &'static str, title: &'static str, traffic: Traffic, goal: f64) -> Workload {
    Workload::new(name, title, Handbell(Example::Echo, Setting::TwoLoops), traffic)
        .beside(TokioTwoWorkers, &[Efficiency(goal)])
        .beside(TokioTwoRuntimes, &[])
}

fn two_loops() -> Vec<Workload> {
    vec![
        on_two_loops("two-4", "Two loops: echo, 4 connections", exchange(SMALL, 4, 1), 1.03),
        on_two_loops("two", "Two loops: echo, 100 connections", exchange(SMALL, 100, 1), 1.25),
        on_two_loops(
            "two-1000",
            "Two loops: echo, 1,000 connections",
            exchange(SMALL, 1000, 1),
            1.25,
        ),
    ]
}

fn topics() -> Vec<Workload> {
    let job =
        |loops, audience| Local(Library::Handbell, Job::Publish(Publishing { loops, audience }));
    let row = |name, title, program| Workload::new(name, title, program, exchange(SMALL, 0, 0));
    let [few, many] = [100, 10_000].map(|topics| Audience::OneMember { topics });
    vec![
        row("publish-two", "Publishing on two loops, to topics of their own", job(2, few))
            .beside(job(1, few), &[Rate(1.85)])
            .labelled("handbell, one loop"),
        row("publish-many", "Publishing over 10,000 topics that share a member", job(1, many))
            .beside(job(1, few), &[Rate(0.6)])
            .labelled("handbell, 100 topics"),
        row(
            "publish-rooms",
            "Publishing to ten rooms of 20, in turn",
            job(1, Audience::Rooms { members: 20 }),
        ),
    ]
}

fn local() -> Vec<Workload> {
    let row = |name, title, job| {
        Workload::new(name, title, Local(Library::Handbell, job), exchange(SMALL, 0, 0))
            .beside(Local(Library::Tokio, job), &[Efficiency(1.0)])
    };
    vec![
        row("posts", "Cross-thread posts", Job::Posts),
        row("timers-1k", "Timer add + cancel, 1,000 pending", Job::Timers { pending: 1000 }),
        row("timers-30k", "Timer add + cancel, 30,000 pending", Job::Timers { pending: 30_000 }),
        row("timers", "Timer add + cancel, 1,000,000 pending", Job::Timers { pending: 1_000_000 }),
    ]
}

fn growth() -> Vec<Workload> {
    let connections = [
        ("100 connections", exchange(SMALL, 100, 1)),
        ("1,000 connections", exchange(SMALL, 1000, 1)),
        ("10,000 connections", exchange(SMALL, 10_000, 1)),
        ("100 busy, 10,000 idle", beside_idle(100)),
    ];
    let sizes = [
        ("1 MiB", Traffic::Trickle { bytes: MIB }),
        ("10 MiB", Traffic::Trickle { bytes: 10 * MIB }),
    ];
    vec![
        Workload::growth(
            "growth",
            "handbell's echo as connections grow",
            Example::Echo,
            &connections,
        ),
        Workload::growth(
            "pieces",
            "handbell's SET in 4 KiB pieces, per piece",
            Example::Kv,
            &sizes,
        ),
    ]
}

fn moves() -> Vec<Workload> {
    let restart = |name, title, example, connections, goals| {
        Workload::new(name, title, ours(example), exchange(SMALL, connections, 1))
            .measuring(Measure::Pause, goals)
    };
    let mover = Local(Library::Handbell, Job::Moves);
    vec![
        Workload::new("move", "move_to between two loops", mover, exchange(SMALL, 0, 0)),
        restart("restart-1000", "Pause in a restart, 1,000 connections", Example::Echo, 1000, &[]),
        restart(
            "restart",
            "Pause in a restart, 10,000 connections",
            Example::Echo,
            10_000,
            &[AtMost(250.0)],
        ),
        restart(
            "restart-tls",
            "Pause in a restart, 10,000 with TLS",
            Example::EchoTls,
            10_000,
            &[AtMost(250.0)],
        ),
    ]
}

fn memory() -> Vec<Workload> {
    let row = |name, title, program, protocol, goal: &[_]| {
        let traffic = Traffic::Exchange { protocol, connections: 0, depth: 1, idle: 8000 };
        Workload::new(name, title, program, traffic).measuring(Measure::Memory, goal)
    };
    let timed = Handbell(Example::Echo, Setting::IdleTimeout);
    let frames = Protocol::Frames { bytes: 60 };
    vec![
        row("idle", "Quiet connection, at 8,000", ours(Example::Echo), SMALL, &[AtMost(320.0)])
            .beside(Tokio, &[])
            .beside(Monoio, &[])
            .beside(Floor, &[]),
        row(
            "idle-split",
            "The same, after a split message",
            ours(Example::Frames),
            frames,
            &[AtMost(320.0)],
        ),
        row("idle-timeout", "The same, with an idle timeout", timed, SMALL, &[AtMost(450.0)]),
        row("idle-topic", "The same, subscribed to a topic", Subscriber, SMALL, &[AtMost(550.0)]),
        row("idle-tls", "The same, with TLS", ours(Example::EchoTls), SMALL, &[AtMost(2500.0)]),
    ]
}

fn counts() -> Vec<Workload> {
    vec![
        Workload::new(
            "syscalls",
            "System calls in echo, 100 connections",
            echo_on(Backend::Uring),
            exchange(SMALL, 100, 1),
        )
        .measuring(Measure::Syscalls, &[])
        .beside(echo_on(Backend::Epoll), &[])
        .beside(Tokio, &[])
        .beside(Monoio, &[])
        .beside(Floor, &[]),
        Workload::new(
            "instructions",
            "Instructions to echo 64 B, one connection",
            echo_on(Backend::Epoll),
            exchange(SMALL, 1, 1),
        )
        .measuring(Measure::Instructions, &[AtMost(1200.0)])
        .beside(Tokio, &[])
        .beside(Floor, &[]),
    ]
}

/// These come last, since they leave the kernel's tables full of connections in TIME_WAIT for a minute.
fn short_connections() -> Vec<Workload> {
    let traffic = Traffic::Churn { at_once: 32 };
    vec![
        Workload::new("connect", "Connect, one message, close", ours(Example::Echo), traffic)
            .beside(Tokio, &[Efficiency(1.15)])
            .beside(RingFloor, &[Efficiency(0.97)])
            .beside(echo_on(Backend::Epoll), &[]),
        on_two_loops("two-connect", "Two loops: connect, one message, close", traffic, 1.1)
            .beside(ours(Example::Echo), &[Efficiency(0.92)]),
    ]
}
