//! The workloads: who takes part in each, under what traffic, and with which goals.

use load::{Content, Protocol, Traffic};

use crate::goal::Goal::{self, AtMost, Efficiency, Rate, Tail};
use crate::local::{Job, Library};
use crate::program::Program::{self, *};
use crate::program::{Backend, Build, Example, Setting};

const SMALL: Protocol = Protocol::Echo { bytes: 64 };
const LARGE: Protocol = Protocol::Echo { bytes: 16 * 1024 };
const MIB: usize = 1024 * 1024;

/// What a workload measures.
#[derive(Clone, Copy, PartialEq)]
pub enum Measure {
    /// CPU time, rate and latency, in shuffled rounds, of different servers under one traffic.
    Speed,
    /// The same, of one server under growing traffic.
    Growth,
    /// Resident bytes per idle connection.
    Memory,
    /// System calls per message.
    Syscalls,
    /// User-space instructions for a turn that echoes one message.
    Instructions,
    /// The longest pause that a client sees in a restart, in milliseconds.
    Pause,
}

impl Measure {
    /// Whether it gives each entrant one count, rather than a sample in each round.
    pub fn is_count(self) -> bool {
        !matches!(self, Measure::Speed | Measure::Growth)
    }
}

pub struct Entrant {
    pub label: String,
    pub program: Program,
    pub build: Build,
    pub traffic: Traffic,
    pub goals: Vec<Goal>,
}

impl Entrant {
    fn new(label: String, program: Program, traffic: Traffic) -> Self {
        Self { label, program, build: Build::This, traffic, goals: Vec::new() }
    }
}

/// The first entrant is the subject, to which the others are compared.
pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub measure: Measure,
    pub entrants: Vec<Entrant>,
}

impl Workload {
    fn new(name: &'static str, title: &'static str, subject: Program, traffic: Traffic) -> Self {
        let entrants = vec![Entrant::new(subject.label(), subject, traffic)];
        Self { name, title, measure: Measure::Speed, entrants }
    }

    fn growth(
        name: &'static str,
        title: &'static str,
        example: Example,
        steps: &[(&str, Traffic)],
    ) -> Self {
        let program = ours(example);
        let entrant =
            |&(label, traffic): &(&str, _)| Entrant::new(label.to_owned(), program, traffic);
        Self {
            name,
            title,
            measure: Measure::Growth,
            entrants: steps.iter().map(entrant).collect(),
        }
    }

    fn beside(mut self, program: Program, goals: &[Goal]) -> Self {
        let traffic = self.entrants[0].traffic;
        let entrant = Entrant::new(program.label(), program, traffic);
        self.entrants.push(Entrant { goals: goals.to_vec(), ..entrant });
        self
    }

    /// Measures something other than speed, and holds the subject to `goals`.
    fn measuring(mut self, measure: Measure, goals: &[Goal]) -> Self {
        self.entrants[0].goals = goals.to_vec();
        Self { measure, ..self }
    }

    /// Enters each of handbell's examples a second time, from `build`, after the other entrants.
    pub fn add_build(&mut self, build: &Build) {
        let examples = self.entrants.iter().filter(|entrant| entrant.program.is_example());
        let counterpart = |ours: &Entrant| Entrant {
            build: build.clone(),
            ..Entrant::new(format!("{}, other build", ours.label), ours.program, ours.traffic)
        };
        let counterparts: Vec<_> = examples.map(counterpart).collect();
        self.entrants.extend(counterparts);
    }

    pub fn remove_peers(&mut self) {
        self.entrants.retain(|entrant| !entrant.program.is_peer());
    }
}

pub fn all() -> Vec<Workload> {
    [echoes(), http(), websocket(), applications(), local(), growth(), moves(), resources()]
        .into_iter()
        .flatten()
        .collect()
}

fn ours(example: Example) -> Program {
    Handbell(example, Setting::Default)
}

fn echo_on(backend: Backend) -> Program {
    Handbell(Example::Echo, Setting::Backend(backend))
}

fn exchange(protocol: Protocol, connections: usize, depth: usize) -> Traffic {
    Traffic::Exchange { protocol, connections, depth, idle: 0 }
}

fn beside_idle(connections: usize) -> Traffic {
    Traffic::Exchange { protocol: SMALL, connections, depth: 1, idle: 10_000 }
}

fn echoes() -> Vec<Workload> {
    let echo = |name, title, traffic, tokio, monoio| {
        Workload::new(name, title, ours(Example::Echo), traffic)
            .beside(Floor, &[Efficiency(0.95)])
            .beside(Tokio, &[Efficiency(tokio), Tail])
            .beside(Monoio, &[Efficiency(monoio)])
            .beside(MonoioDeferred, &[Efficiency(monoio)])
            .beside(Threaded, &[])
    };
    let frames = exchange(Protocol::Frames { bytes: 64 }, 100, 16);
    let busy_polling = Handbell(Example::Echo, Setting::BusyPoll { microseconds: 200 });
    vec![
        echo("echo", "Echo 64 B, 100 connections", exchange(SMALL, 100, 1), 1.10, 1.0),
        echo("echo-1000", "Echo 64 B, 1,000 connections", exchange(SMALL, 1000, 1), 1.10, 1.10),
        echo("echo-16k", "Echo 16 KiB, 100 connections", exchange(LARGE, 100, 1), 1.05, 1.0),
        Workload::new(
            "echo-async",
            "Echo 64 B as an async fn, 100 connections",
            ours(Example::AsyncEcho),
            exchange(SMALL, 100, 1),
        )
        .beside(Tokio, &[Efficiency(1.0)]),
        Workload::new("frames", "Frames of 64 B, 16 deep", ours(Example::Frames), frames)
            .beside(TokioFrames, &[Efficiency(1.15), Tail])
            .beside(Floor, &[]),
        Workload::new(
            "busy-poll",
            "Echo 64 B, one connection",
            busy_polling,
            exchange(SMALL, 1, 1),
        )
        .beside(Tokio, &[Rate(2.0)])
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
            .beside(Hyper, &[Efficiency(1.25), Tail])
            .beside(HyperPipelineFlush, &[Efficiency(1.25)])
            .beside(MayMinihttp, &[Efficiency(1.15)])
            .beside(FloorHttp, &[]),
        Workload::new("http-deep", "HTTP hello, 16 deep", ours(Example::Http), hello(16))
            .beside(HyperPipelineFlush, &[Efficiency(1.8), Tail])
            .beside(MayMinihttp, &[Efficiency(1.15)])
            .beside(FloorHttp, &[]),
        Workload::new("https", "HTTPS hello", ours(Example::Https), hello(1)).beside(HyperTls, &[]),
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
        echo("ws", "WebSocket echo of 64 B", small, 1.07),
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
            .beside(Redis, &[Efficiency(goal)])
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
            .beside(TokioChat, &[Efficiency(1.5)])
            .beside(TokioChatJoined, &[]),
        chat("chat-single", "Chat to 1,000, one line at a time", 1).beside(TokioChat, &[]),
        Workload::new("proxy", "Proxy, 64 B", ours(Example::Proxy), exchange(SMALL, 100, 1))
            .beside(TokioProxy, &[]),
        Workload::new("proxy-16k", "Proxy, 16 KiB", ours(Example::Proxy), exchange(LARGE, 100, 1))
            .beside(TokioProxy, &[]),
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
    let restart = |name, title, connections, goals| {
        Workload::new(name, title, ours(Example::Echo), exchange(SMALL, connections, 1))
            .measuring(Measure::Pause, goals)
    };
    let mover = Local(Library::Handbell, Job::Moves);
    vec![
        Workload::new("move", "move_to between two loops", mover, exchange(SMALL, 0, 0)),
        restart("restart-1000", "Pause in a restart, 1,000 connections", 1000, &[]),
        restart("restart", "Pause in a restart, 10,000 connections", 10_000, &[AtMost(250.0)]),
    ]
}

fn resources() -> Vec<Workload> {
    vec![
        Workload::new("idle", "Idle connection, at 10,000", ours(Example::Echo), beside_idle(0))
            .measuring(Measure::Memory, &[AtMost(320.0)])
            .beside(Tokio, &[])
            .beside(Monoio, &[])
            .beside(Floor, &[]),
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
        // Last, since it leaves the kernel's tables full of connections in TIME_WAIT for a minute.
        Workload::new(
            "connect",
            "Connect, one message, close",
            ours(Example::Echo),
            Traffic::Churn { at_once: 32 },
        )
        .beside(Tokio, &[Efficiency(1.0)]),
    ]
}
