//! What `handbell::http` and the test kit offer a whole service.

use super::*;

type StatefulRoute = Stateful<fn(&Request, Reply, &mut u8)>;

implements!(StatefulRoute: Debug + Send + Sync);
implements!(Http<StatefulRoute>: Debug + Handler<u8>);
methods! { http, Http:
    fn stateful[F: FnMut(&Request, Reply, &mut S), S](route: F) -> Http<Stateful<F>>;
    fn half_close_timeout[F](this: Http<F>, timeout: Duration) -> Http<F>;
    fn every_reply[F](
        this: Http<F>,
        prepare: impl for<'a> FnMut(Option<&Request>, Reply<'a>) -> Reply<'a> + 'static) -> Http<F>;
    fn error_body[F, B: Into<Vec<u8>>](
        this: Http<F>, content_type: &'static str, make: impl Fn(Status, &str) -> B + 'static) -> Http<F>;
    fn access_log[F](this: Http<F>, write: impl FnMut(&LogEntry) + 'static) -> Http<F>;
    fn keep[F](this: Http<F>, value: impl Sized + 'static) -> Http<F>;
}

/// A plain route's state is inferred, whether its type is known or only its bound.
fn a_plain_route_needs_no_annotation<F: FnMut(&Request, Reply)>(route: F) {
    let _ = Http::new(route).save();
    let _ = Http::new(|request, reply| reply.body(request.body())).max_body(1).save();
}

methods! { reply, Reply:
    fn connection_mut['s, 'a](this: &'s mut Reply<'a>) -> &'s mut TcpConnection<'a>;
    fn reply_header['s, 'a](this: &'s Reply<'a>, name: &str) -> Option<&'s [u8]>;
    fn timeout['a](this: Reply<'a>, limit: Duration) -> Reply<'a>;
    fn spawn['a, T: 'static](
        this: Reply<'a>, future: impl Future<Output = T> + 'static, answer: impl FnOnce(T, Reply) + 'static);
    fn events['a](
        this: Reply<'a>, heartbeat: impl Into<Option<Duration>>, start: impl FnOnce(EventStream, &mut TcpConnection));
}

methods! { later_reply, LaterReply:
    fn finish_local(this: LaterReply, cx: &mut Context, answer: impl FnOnce(Reply) + 'static);
}

methods! { body_stream, BodyStream:
    fn is_output_full(this: &BodyStream) -> bool;
}

implements!(EventStream: Debug + Clone + Send + Sync);
methods! { event_stream, EventStream:
    fn send(this: &EventStream, data: &str) -> io::Result<()>;
    fn send_with(this: &EventStream, name: Option<&str>, id: Option<&str>, data: &str) -> io::Result<()>;
    fn is_output_full(this: &EventStream) -> bool;
    fn watch(this: &EventStream) -> ReplyWatch;
    fn finish(this: EventStream);
}

implements!(LogEntry: Debug + Display + Clone + Send + Sync);
methods! { log_entry, LogEntry:
    fn peer_addr(this: &LogEntry) -> &Address;
    fn method(this: &LogEntry) -> Option<Method<'_>>;
    fn path(this: &LogEntry) -> Option<&str>;
    fn query(this: &LogEntry) -> Option<&str>;
    fn version(this: &LogEntry) -> Option<&str>;
    fn reply_header['a](this: &'a LogEntry, name: &str) -> Option<&'a [u8]>;
    fn status(this: &LogEntry) -> Option<u16>;
    fn bytes(this: &LogEntry) -> u64;
    fn duration(this: &LogEntry) -> Duration;
    fn is_complete(this: &LogEntry) -> bool;
}

methods! { test_loop, TestLoop:
    fn connect_from(this: &TestLoop, peer: SocketAddr, handler: impl Handler + 'static) -> TestClient;
    fn wait_until(this: &TestLoop, condition: impl FnMut() -> bool);
}
