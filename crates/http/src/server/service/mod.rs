//! A route that calls a tower service.
//!
//! `Http` carries HTTP/1.1 itself, so those connections keep its limits and move in a restart: `request`
//! and `response` convert to and from the types of the `http` crate, and `upgrade` serves the service's own
//! upgrades. `http2` gives a connection to hyper, and `watchdog` applies our deadlines to it.

mod http2;
mod request;
mod response;
mod upgrade;
mod watchdog;

use std::fmt;
use std::future::poll_fn;
use std::sync::LazyLock;
use std::task::Poll;

use bytes::Bytes;
use handbell_async as task;
use handbell_net::{Input, Needs, TcpConnection};
use tokio::runtime::{Builder, Handle, Runtime};

use super::route::Route;
use super::session::{Route as PlainRoute, Session};
use super::{Http, Reply, Request};
use crate::proto::Status;
pub use request::ServiceBody;
pub(crate) use request::streams_body;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What [`Http::service`] takes. Every `tower::Service` over the `http` crate's requests and responses is
/// one, if it can be cloned. It need not be `Send`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tower service for HTTP requests",
    note = "it must be `Clone`, and a `Service<http::Request<ServiceBody>>` that answers with an `http::Response`",
    note = "an axum `Router` needs its state first: `router.with_state(state)`"
)]
pub trait TowerService: Clone + 'static {
    /// The body of its responses.
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static;

    /// Waits until the service is ready, and calls it.
    fn respond(
        self,
        request: http::Request<ServiceBody>,
    ) -> impl Future<Output = Result<http::Response<Self::Body>, BoxError>>;
}

impl<T, B> TowerService for T
where
    T: tower_service::Service<
            http::Request<ServiceBody>,
            Response = http::Response<B>,
            Error: Into<BoxError>,
        > + Clone
        + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + 'static,
{
    type Body = B;

    async fn respond(
        mut self,
        request: http::Request<ServiceBody>,
    ) -> Result<http::Response<B>, BoxError> {
        poll_fn(|task| self.poll_ready(task)).await.map_err(Into::into)?;
        self.call(request).await.map_err(Into::into)
    }
}

/// The route of an [`Http`] that has a tower service, and perhaps a route of yours beside it.
pub struct WithService<T, F = NoRoute> {
    service: T,
    route: F,
    own_paths: OwnPaths,
}

/// Stands for the route of a server that has only a service.
#[derive(Debug)]
pub struct NoRoute;

/// The paths that belong to the route beside a service.
#[derive(Clone, Copy)]
pub(crate) struct OwnPaths(&'static [&'static str]);

impl OwnPaths {
    pub fn contains(self, path: &str) -> bool {
        self.0.iter().any(|own| {
            path.strip_prefix(own).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        })
    }
}

impl<T: TowerService> Http<WithService<T>> {
    /// Serves an axum `Router`, tonic's routes or any other [tower service](TowerService), over HTTP/1.1 and
    /// HTTP/2. Under TLS, the listener offers both by ALPN.
    ///
    /// The service runs on the connection's loop, inside the tokio runtime in which the server was built. If
    /// there is none, one is started. Each request has the client's [`Address`](handbell_net::Address) as an
    /// extension, and axum's `ConnectInfo<SocketAddr>`.
    ///
    /// `Http`'s limits and deadlines apply, apart from `max_headers`, `head_timeout` and `half_close_timeout`
    /// under HTTP/2. Bodies of over 16 KiB are streamed, up to [`max_body`](Self::max_body). Under HTTP/2, a body that
    /// stalls resets the connection. A gRPC call there has no such limit or deadline, since tonic bounds each
    /// message.
    ///
    /// In a restart, an HTTP/1.1 connection moves between requests. An HTTP/2 one gets GOAWAY and finishes
    /// its requests, and one that the service has upgraded is closed.
    pub fn service(service: T) -> Self {
        Http::with_route(NoRoute).beside(&[], service)
    }
}

impl<F> Http<F> {
    /// Has the route answer only `paths` and what is below them, and `service` all the rest. See
    /// [`service`](Http::service).
    ///
    /// The route speaks only HTTP/1.1, so the listener prefers that by ALPN, and a browser uses it for every
    /// path. A client that insists on HTTP/2, as gRPC does, still reaches the service. For one of `paths` it
    /// is told to use HTTP/1.1.
    pub fn beside<T: TowerService>(
        mut self,
        paths: &'static [&'static str],
        service: T,
    ) -> Http<WithService<T, F>> {
        let own_paths = OwnPaths(paths);
        self.session.settings.own_paths = Some(own_paths);
        self.map_route(|route| WithService { service, route, own_paths })
    }
}

impl Route<()> for NoRoute {
    fn lend(&mut self, (): &mut (), serve: impl FnOnce(PlainRoute)) {
        serve(&mut |_, reply| reply.error(Status::NOT_FOUND));
    }

    fn prepare(needs: &mut Needs) {
        needs.alpn(&["h2", "http/1.1", "http/1.0"]);
    }
}

#[expect(private_interfaces, reason = "users cannot name this trait")]
impl<T: TowerService, F: Route<S>, S> Route<S> for WithService<T, F> {
    #[inline]
    fn lend(&mut self, state: &mut S, serve: impl FnOnce(PlainRoute)) {
        self.route.lend(state, |route| {
            serve(&mut |request, reply| match self.own_paths.contains(request.path()) {
                true => route(request, reply),
                false => call(&self.service, request, reply),
            });
        });
    }

    fn prepare(needs: &mut Needs) {
        needs.alpn(&["http/1.1", "h2", "http/1.0"]);
        F::prepare(needs);
        if let Ok(runtime) = Handle::try_current() {
            needs.on_each_loop(move |cx| task::use_tokio(cx, &runtime));
        }
    }

    /// Gives the loop a runtime, unless it has one.
    fn open(&mut self, conn: &mut TcpConnection) {
        static OWN: LazyLock<Runtime> = LazyLock::new(|| {
            Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .build()
                .expect("cannot start a tokio runtime")
        });
        if Handle::try_current().is_err() {
            task::use_tokio(conn.context(), OWN.handle());
        }
    }

    #[inline]
    fn switch_protocol(
        &mut self,
        conn: &mut TcpConnection,
        input: &Input,
        session: &mut Session,
    ) -> bool {
        // With ALPN or without, a client of HTTP/2 begins with its preface.
        let is_http2 = input.peek().starts_with(b"PRI * ") && session.awaits_head();
        if is_http2 {
            conn.hand_over(http2::handler(self.service.clone(), self.own_paths, session));
            session.exchange.close();
        }
        is_http2
    }
}

/// Answers one HTTP/1.1 request. A service that is ready at once needs no task.
#[inline]
fn call<T: TowerService>(service: &T, request: &Request, mut reply: Reply) {
    let Ok(mut converted) = request::convert(request, &reply) else {
        return reply.error(Status::BAD_REQUEST);
    };
    let tunnel = upgrade::offer(request, &mut converted);
    let mut responding = Box::pin(service.clone().respond(converted));
    match task::poll_now(reply.context(), responding.as_mut()) {
        Poll::Ready(outcome) => response::send(outcome, tunnel, reply),
        Poll::Pending => {
            reply.spawn(responding, |outcome, reply| response::send(outcome, tunnel, reply))
        }
    }
}

impl<T, F> fmt::Debug for WithService<T, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WithService").field("own_paths", &self.own_paths.0).finish_non_exhaustive()
    }
}
