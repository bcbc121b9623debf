//! `Inspector`: the settings of an inspector, and the server that they make.

use std::sync::Arc;
use std::{fmt, io};

use handbell_core::LoopState;
use handbell_http::Http;
use handbell_net::{Endpoint, Handler, Inspect, ServerBuilder, TcpServer, WhenFull};

use crate::Metrics;
use crate::routes::Site;
use crate::status::History;

/// An inspector takes no more of the process's descriptors than this.
const MAX_CONNECTIONS: usize = 256;

pub(crate) type AddMetrics = Box<dyn Fn(&mut Metrics) + Send + Sync>;

/// A small, read-only web server that shows what another server is doing. Give it to
/// [`ServerBuilder::inspect`].
///
/// ```no_run
/// use handbell::TcpServer;
/// use handbell::http::Http;
/// use handbell::inspect::Inspector;
///
/// TcpServer::builder()
///     .listen("127.0.0.1:8080", |_| Http::new(|_, reply| reply.text("Hello, World!")))
///     .inspect(Inspector::new("127.0.0.1:9100"))
///     .run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// | Path | Gives |
/// |---|---|
/// | `/` | A live page |
/// | `/metrics` | Each loop's [`Stats`](handbell_net::Stats), for Prometheus |
/// | `/ready` | 200, or 503 once a shutdown has begun |
/// | `/connections` | A JSON array of the connections that hold the most memory, largest first |
///
/// Each item of that array has the fields of a [`ConnInfo`](handbell_net::ConnInfo) and its `loop`, with `age`
/// in seconds. If a loop does not answer within a second, its connections are left out, and the reply has the
/// header `Loops-Missing`.
///
/// | Parameter | Effect |
/// |---|---|
/// | `sort` | `memory`, which is the default, `traffic` or `age` |
/// | `peer` | Lists only this address and port, or this IP address with any port |
/// | `limit` | Lists at most so many. The default is 100, and the most is 1,000. |
#[must_use = "it applies only to the server that is given it"]
pub struct Inspector {
    endpoint: Endpoint,
    allows_remote: bool,
    hosts: Vec<String>,
    metrics: Vec<AddMetrics>,
}

impl Inspector {
    /// Listens on `address`, which must be a loopback address or a Unix socket unless you
    /// [allow others](Self::allow_remote).
    pub fn new(address: impl Into<Endpoint>) -> Self {
        Self {
            endpoint: address.into(),
            allows_remote: false,
            hosts: Vec::new(),
            metrics: Vec::new(),
        }
    }

    /// Allows an address that other machines can reach. Anyone who can reach it sees your clients' addresses.
    pub fn allow_remote(self) -> Self {
        Self { allows_remote: true, ..self }
    }

    /// Answers requests for this host name too. By default the inspector answers only for `localhost` and its
    /// own address, so that a web page cannot reach it by DNS rebinding.
    pub fn host(mut self, name: &str) -> Self {
        self.hosts.push(name.into());
        self
    }

    /// Has `add` put metrics of your own behind the server's. It runs on the inspector's thread, for each request.
    pub fn metrics(mut self, add: impl Fn(&mut Metrics) + Send + Sync + 'static) -> Self {
        self.metrics.push(Box::new(add));
        self
    }

    fn check_address(&self) -> io::Result<()> {
        let addresses = self.endpoint.resolve()?;
        let mut ips = addresses.iter().filter_map(|address| Some(address.as_inet()?.ip()));
        if self.allows_remote || ips.all(|ip| ip.to_canonical().is_loopback()) {
            return Ok(());
        }
        let message = format!(
            "{} is not a loopback address, and only Inspector::allow_remote lets other machines see the \
             addresses of clients",
            self.endpoint
        );
        Err(io::Error::new(io::ErrorKind::InvalidInput, message))
    }
}

impl Inspect for Inspector {
    fn server(self, inspected: TcpServer) -> io::Result<ServerBuilder> {
        self.check_address()?;
        let Self { endpoint, mut hosts, metrics, .. } = self;
        hosts.extend(endpoint.to_string().rsplit_once(':').map(|(host, _)| host.to_owned()));
        let site = Arc::new(Site { server: inspected.clone(), hosts, metrics });
        let history = LoopState::per_loop_with_key(move |cx, history| {
            History::start(cx, history, &inspected)
        });
        let builder = TcpServer::builder().state(&history);
        Ok(builder.max_connections(MAX_CONNECTIONS, WhenFull::Wait).listen(&endpoint, move |_| {
            let site = site.clone();
            let route = Http::stateful(move |request, reply, history: &mut History| {
                site.route(request, reply, history);
            });
            route.max_body(0).with_state(&history)
        }))
    }
}

impl fmt::Debug for Inspector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspector").field("endpoint", &self.endpoint).finish_non_exhaustive()
    }
}
