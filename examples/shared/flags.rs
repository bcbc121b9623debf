//! The flags that several examples take, and the message for a bad one.

use std::io;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, ValueEnum};
use handbell::peers::IpNetwork;
use handbell::tls::ServerTls;
use handbell::{Backend, Endpoint, Framing};

/// The longest chat line, in bytes.
pub const MAX_LINE: usize = 4096;
/// The longest frame in muduo's chat protocol.
pub const MAX_FRAME: usize = 65_536;

/// How messages are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum FramingKind {
    /// Lines of text, for nc and telnet
    Line,
    /// A 4-byte big-endian length and then the body, as in muduo
    Length,
}

impl FramingKind {
    /// The framing, with its limit on the length of a message.
    pub const fn framing(self) -> Framing {
        match self {
            Self::Line => Framing::LINES.max(MAX_LINE),
            Self::Length => Framing::length(4).max(MAX_FRAME),
        }
    }
}

/// The flags of every server.
#[derive(Args, Debug)]
pub struct ServerFlags {
    /// Where to listen: HOST:PORT or unix:PATH. May be repeated
    #[arg(long, value_name = "ADDR", value_parser = endpoint)]
    pub listen: Vec<Endpoint>,
    /// Threads for connections, one per core by default. With 0, one thread does everything
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(u16).range(..=1024))]
    pub threads: Option<u16>,
    /// auto, uring, epoll, kqueue, poll or select
    #[arg(long, value_name = "NAME", default_value = "auto")]
    pub backend: Backend,
    /// Refuse connections past this many
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_conns: Option<NonZeroUsize>,
    /// Refuse a peer's connections past this many. An IPv6 peer is its /64
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub max_conns_per_peer: Option<NonZeroUsize>,
    /// Read at most this many bytes each second from one peer, over all its connections
    #[arg(long, value_name = "BYTES", allow_negative_numbers = true)]
    pub rate_limit: Option<NonZeroU64>,
    /// Require each connection to begin with a PROXY header, of version 1 or 2
    #[arg(long)]
    pub proxy_protocol: bool,
    /// Who may send a PROXY header, in place of loopback and Unix sockets. May be repeated
    #[arg(long, value_name = "CIDR", requires = "proxy_protocol")]
    pub proxy_from: Vec<IpNetwork>,
    /// Close a connection on which nothing moves, either way, for this long
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = seconds)]
    pub idle_timeout: Option<Duration>,
    /// Keep polling this long after each event (1000 if not given), trading a core for latency
    #[arg(long, value_name = "MICROSECONDS", allow_negative_numbers = true, num_args = 0..=1, default_missing_value = "1000")]
    pub busy_poll: Option<u32>,
    /// Take over from the server that has this Unix socket, and let the next take over through it.
    /// SIGUSR2 starts the next
    #[arg(long, value_name = "PATH")]
    pub restart_socket: Option<PathBuf>,

    /// Serve metrics and a live page on this loopback address
    #[arg(long, value_name = "ADDR", value_parser = endpoint)]
    pub inspect: Option<Endpoint>,

    #[arg(skip)]
    pub(crate) tls: Option<ServerTls>,

    #[arg(skip)]
    pub(crate) has_page: bool,
}

/// The flags of the servers that offer TLS.
#[derive(Args, Debug)]
pub struct TlsFlags {
    /// Serve TLS with this certificate chain. May be repeated: SNI chooses one, and the first is the
    /// default. SIGHUP reads them again
    #[arg(long, value_name = "PEM", requires = "tls_key")]
    pub tls_cert: Vec<PathBuf>,
    /// The private key of each --tls-cert, in the same order
    #[arg(long, value_name = "PEM", requires = "tls_cert")]
    pub tls_key: Vec<PathBuf>,
}

/// Checks the form of an address, so that a mistake is reported at the start.
pub fn endpoint(text: &str) -> io::Result<Endpoint> {
    text.parse()
}

/// The text of `error`, without the argument that it quotes, unless that is a plain word or number.
/// Any other could be an address with a password, even one given to the wrong flag or to none.
pub(crate) fn redacted_message(error: &clap::Error) -> String {
    let quoted = match error.kind() {
        ErrorKind::UnknownArgument => error.get(ContextKind::InvalidArg),
        _ => error.get(ContextKind::InvalidValue),
    };
    let (message, is_plain) =
        (error.to_string(), |c: char| c.is_alphanumeric() || "+-.".contains(c));
    match quoted {
        Some(ContextValue::String(argument)) if !argument.chars().all(is_plain) => {
            // clap quotes the argument in one way, and a value's own error may do so in the other.
            let message = message.replace(&format!("'{argument}'"), "'***'");
            message.replace(&format!("{argument:?}"), "'***'")
        }
        _ => message,
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed.filter(|duration| !duration.is_zero()).ok_or("expected a number of seconds above 0")
}
