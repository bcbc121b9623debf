//! The servers that a workload can name, and the command line of each.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::installed::Installed;
use crate::local::{Job, Library};

/// Which build of handbell's examples to run.
#[derive(Clone, PartialEq)]
pub enum Build {
    This,
    /// The one whose examples are in this directory.
    Other(PathBuf),
}

impl Build {
    pub fn other(examples: &Path) -> Result<Self> {
        // The path must be absolute, since the servers run in a directory of their own.
        let absolute = examples
            .canonicalize()
            .with_context(|| format!("cannot open {}", examples.display()))?;
        ensure!(
            absolute.join("echo").is_file(),
            "{} has no echo example; name a build's target/release/examples",
            examples.display()
        );
        Ok(Build::Other(absolute))
    }

    fn example(&self, name: &str) -> PathBuf {
        match self {
            Build::This => Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("../../target/release/examples")
                .join(name),
            Build::Other(examples) => examples.join(name),
        }
    }
}

/// One of handbell's examples.
#[derive(Clone, Copy, PartialEq)]
pub enum Example {
    Echo,
    AsyncEcho,
    EchoTls,
    Frames,
    Http,
    Https,
    Files,
    FilesTls,
    Kv,
    Chat,
    Proxy,
    Router,
    WebSocket,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Backend {
    Uring,
    Epoll,
    Poll,
    Select,
}

impl Backend {
    pub fn name(self) -> &'static str {
        match self {
            Backend::Uring => "uring",
            Backend::Epoll => "epoll",
            Backend::Poll => "poll",
            Backend::Select => "select",
        }
    }
}

/// How an example departs from its defaults.
#[derive(Clone, Copy, PartialEq)]
pub enum Setting {
    Default,
    Backend(Backend),
    BusyPoll {
        microseconds: u32,
    },
    IdleTimeout,
    /// It has an inspector, whose page is open.
    Inspected,
    TwoLoops,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Program {
    Handbell(Example, Setting),
    /// Runs inside the harness, and takes no traffic.
    Local(Library, Job),
    Installed(Installed),
    /// A small server on handbell, among the peers.
    Subscriber,
    Axum,
    FastWebSockets,
    Floor,
    FloorHttp,
    Hyper,
    HyperPipelineFlush,
    HyperTls,
    MayMinihttp,
    Monoio,
    MonoioDeferred,
    RingFloor,
    Threaded,
    Tokio,
    TokioTwoWorkers,
    TokioTwoRuntimes,
    TokioChat,
    TokioChatJoined,
    TokioFrames,
    TokioProxy,
    TokioTungstenite,
}

impl Program {
    pub fn label(self) -> String {
        match self {
            Program::Handbell(_, Setting::Default | Setting::IdleTimeout)
            | Program::Local(Library::Handbell, _)
            | Program::Subscriber => "handbell",
            Program::Handbell(_, Setting::Inspected) => "handbell, inspected",
            Program::Handbell(_, Setting::TwoLoops) => "handbell, two loops",
            Program::Axum => "axum::serve",
            Program::RingFloor => "ring floor",
            Program::TokioTwoWorkers => "tokio, two workers",
            Program::TokioTwoRuntimes => "tokio, two runtimes",
            Program::Handbell(_, Setting::Backend(backend)) => {
                return format!("handbell on {}", backend.name());
            }
            Program::Handbell(_, Setting::BusyPoll { .. }) => "handbell, busy-polling",
            Program::Floor | Program::FloorHttp => "floor",
            Program::FastWebSockets => "fastwebsockets",
            Program::TokioTungstenite => "tokio-tungstenite",
            Program::Hyper => "hyper",
            Program::HyperPipelineFlush => "hyper, pipeline_flush",
            Program::HyperTls => "hyper with rustls",
            Program::MayMinihttp => "may_minihttp",
            Program::Monoio => "monoio",
            Program::MonoioDeferred => "monoio, DEFER_TASKRUN",
            Program::Installed(peer) => peer.label(),
            Program::Threaded => "thread per connection",
            Program::Tokio | Program::Local(Library::Tokio, _) => "tokio",
            Program::TokioChat => "tokio broadcast",
            Program::TokioChatJoined => "tokio, one post per read",
            Program::TokioFrames => "tokio, buffered writes",
            Program::TokioProxy => "tokio copy_bidirectional",
        }
        .to_owned()
    }

    /// The executable, which may not exist, and the arguments that choose this server in it.
    pub fn command(self, build: &Build) -> Result<(PathBuf, Vec<String>)> {
        let peer = match self {
            Program::Handbell(example, setting) => return Ok(example.command(setting, build)),
            Program::Local(..) | Program::Installed(_) => {
                bail!("{} does not take the examples' flags", self.label())
            }
            Program::Axum => "axum",
            Program::RingFloor => "ring-floor",
            Program::Subscriber => "subscriber",
            Program::TokioTwoWorkers => "tokio-workers",
            Program::Floor => "floor-echo",
            Program::FloorHttp => "floor-http",
            Program::Hyper => "hyper",
            Program::HyperPipelineFlush => "hyper-pipeline-flush",
            Program::HyperTls => "hyper-tls",
            Program::MayMinihttp => "may-minihttp",
            Program::Monoio => "monoio-echo",
            Program::MonoioDeferred => "monoio-echo-deferred",
            Program::Threaded => "threaded-echo",
            Program::Tokio | Program::TokioTwoRuntimes => "tokio-echo",
            Program::TokioChat => "tokio-chat",
            Program::TokioChatJoined => "tokio-chat-joined",
            Program::TokioFrames => "tokio-frames",
            Program::TokioProxy => "tokio-proxy",
            Program::FastWebSockets => "fastwebsockets",
            Program::TokioTungstenite => "tokio-tungstenite",
        };
        Ok((env::current_exe()?.with_file_name("peers"), vec![peer.to_owned()]))
    }

    /// The peer that does the same job, if this is one of handbell's examples.
    pub fn stand_in(self) -> Program {
        let Program::Handbell(example, _) = self else { return self };
        match example {
            Example::Echo | Example::AsyncEcho => Program::Tokio,
            // No peer echoes over TLS.
            Example::EchoTls => self,
            Example::Router => Program::Axum,
            Example::Frames => Program::TokioFrames,
            Example::Http => Program::HyperPipelineFlush,
            Example::Https => Program::HyperTls,
            Example::Files => Program::Installed(Installed::Nginx),
            Example::FilesTls => Program::Installed(Installed::NginxTls),
            Example::Kv => Program::Installed(Installed::Redis),
            Example::Chat => Program::TokioChat,
            Example::Proxy => Program::TokioProxy,
            Example::WebSocket => Program::FastWebSockets,
        }
    }

    pub fn is_example(self) -> bool {
        matches!(self, Program::Handbell(..))
    }

    pub fn is_peer(self) -> bool {
        !matches!(
            self,
            Program::Handbell(..) | Program::Local(Library::Handbell, _) | Program::Subscriber
        )
    }

    /// Whether it has two loops whatever `--threads` says. It is then not pinned, and shares the client's cores.
    pub fn has_two_loops(self) -> bool {
        matches!(
            self,
            Program::Handbell(_, Setting::TwoLoops)
                | Program::TokioTwoWorkers
                | Program::TokioTwoRuntimes
        )
    }

    pub fn speaks_tls(self) -> bool {
        matches!(
            self.stand_in(),
            Program::Handbell(Example::EchoTls, _)
                | Program::HyperTls
                | Program::Installed(Installed::NginxTls)
        )
    }

    pub fn is_proxy(self) -> bool {
        matches!(
            self.stand_in(),
            Program::TokioProxy | Program::Installed(Installed::Haproxy | Installed::HaproxySplice)
        )
    }
}

impl Example {
    fn command(self, setting: Setting, build: &Build) -> (PathBuf, Vec<String>) {
        let (name, mut arguments) = match self {
            Example::Echo | Example::EchoTls => ("echo", vec![]),
            Example::Router => ("router", vec![]),
            Example::AsyncEcho => ("echo", vec!["--async".to_owned()]),
            Example::Frames => ("echo", vec!["--framing".to_owned(), "length".to_owned()]),
            Example::Http | Example::Https => ("http", vec![]),
            Example::Files | Example::FilesTls => {
                ("http", vec!["--root".to_owned(), "files".to_owned()])
            }
            Example::Kv => ("kv", vec![]),
            Example::Chat => ("chat", vec![]),
            Example::Proxy => ("proxy", vec![]),
            Example::WebSocket => ("echo", vec!["--websocket".to_owned()]),
        };
        match setting {
            Setting::Default | Setting::TwoLoops => {}
            Setting::IdleTimeout => arguments.push("--idle-timeout=600".to_owned()),
            Setting::Inspected => arguments
                .extend(["--inspect=127.0.0.1:0", "--restart-socket=inspected"].map(str::to_owned)),
            Setting::Backend(backend) => {
                arguments.extend(["--backend".to_owned(), backend.name().to_owned()])
            }
            Setting::BusyPoll { microseconds } => {
                arguments.extend(["--busy-poll".to_owned(), microseconds.to_string()])
            }
        }
        (build.example(name), arguments)
    }
}
