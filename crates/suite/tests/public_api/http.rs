//! `handbell::http`.

use super::*;

implements!(BodyStream: Debug + Send + Sync);
methods! { body_stream, BodyStream:
    fn send(this: &BodyStream, piece: impl AsRef<[u8]>) -> io::Result<()>;
    fn wait_until_drained(this: &BodyStream) -> io::Result<()>;
    fn when_drained(this: BodyStream, resume: impl FnOnce(BodyStream, &mut Context) + Send + 'static);
    fn finish(this: BodyStream);
}

implements!(Http<fn(&Request, Reply)>: Debug + Handler);
methods! { http, Http:
    fn new[F: FnMut(&Request, Reply)](route: F) -> Http<F>;
    fn max_head[F: FnMut(&Request, Reply)](this: Http<F>, bytes: usize) -> Http<F>;
    fn max_headers[F: FnMut(&Request, Reply)](this: Http<F>, headers: u16) -> Http<F>;
    fn max_body[F: FnMut(&Request, Reply)](this: Http<F>, bytes: usize) -> Http<F>;
    fn head_timeout[F: FnMut(&Request, Reply)](this: Http<F>, timeout: Duration) -> Http<F>;
    fn body_timeout[F: FnMut(&Request, Reply)](this: Http<F>, timeout: Duration) -> Http<F>;
    fn keep_alive_timeout[F: FnMut(&Request, Reply)](this: Http<F>, timeout: Duration) -> Http<F>;
    fn stream_bodies[F: FnMut(&Request, Reply)](this: Http<F>, pick: impl Fn(&Request) -> bool + 'static) -> Http<F>;
}

implements!(LaterReply: Debug + Send + Sync);
methods! { later_reply, LaterReply:
    fn finish(this: LaterReply, answer: impl FnOnce(Reply) + Send + 'static);
}

implements!(Method<'static>: Debug + Display + Hash + Copy + Eq + Send + Sync);
values! { Method:
    GET, HEAD, POST, PUT, DELETE, OPTIONS, PATCH
}
methods! { method, Method:
    fn as_str['a](this: Method<'a>) -> &'a str;
}

implements!(Reply<'static>: Debug);
methods! { reply, Reply:
    fn context['s, 'a](this: &'s mut Reply<'a>) -> &'s mut Context;
    fn connection['s, 'a](this: &'s Reply<'a>) -> &'s TcpConnection<'a>;
    fn status['a](this: Reply<'a>, status: Status) -> Reply<'a>;
    fn header['a](this: Reply<'a>, name: &str, value: impl AsRef<[u8]>) -> Reply<'a>;
    fn body['a](this: Reply<'a>, body: impl AsRef<[u8]>);
    fn text['a](this: Reply<'a>, text: impl AsRef<[u8]>);
    fn error['a](this: Reply<'a>, status: Status);
    fn payload['a](this: Reply<'a>, body: impl Into<Payload>);
    fn file['a](this: Reply<'a>, file: File, range: Range<u64>);
    fn stream['a](this: Reply<'a>) -> BodyStream;
    fn later['a](this: Reply<'a>, start: impl FnOnce(LaterReply, &mut TcpConnection));
    fn offload['a, T: Send + 'static](
        this: Reply<'a>, workers: &WorkerPool,
        job: impl FnOnce() -> T + Send + 'static,
        answer: impl FnOnce(T, Reply) + Send + 'static);
    fn upgrade['a](this: Reply<'a>, protocol: &str, handler: impl Handler + 'static);
}

implements!(Request<'static>: Debug);
methods! { request, Request:
    fn method['a](this: &Request<'a>) -> Method<'a>;
    fn path['a](this: &Request<'a>) -> &'a str;
    fn query['a](this: &Request<'a>) -> Option<&'a str>;
    fn host['a](this: &Request<'a>) -> Option<&'a str>;
    fn header['a](this: &Request<'a>, name: &str) -> Option<&'a [u8]>;
    fn headers['a](this: &Request<'a>) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a>;
    fn body['a](this: &Request<'a>) -> &'a [u8];
    fn wants_upgrade['a](this: &Request<'a>, protocol: &str) -> bool;
    fn read_body['a, T: 'static](
        this: &Request<'a>, state: T,
        on_data: impl FnMut(&mut T, &[u8], &mut TcpConnection) + 'static,
        on_end: impl FnOnce(T, &mut TcpConnection) + 'static);
}

implements!(Status: Debug + Display + Hash + Ord + Copy + Send + Sync);
values! { Status:
    OK, CREATED, ACCEPTED, NO_CONTENT, RESET_CONTENT, PARTIAL_CONTENT, MOVED_PERMANENTLY, FOUND, SEE_OTHER,
    NOT_MODIFIED, TEMPORARY_REDIRECT, PERMANENT_REDIRECT, BAD_REQUEST, UNAUTHORIZED, FORBIDDEN, NOT_FOUND,
    METHOD_NOT_ALLOWED, REQUEST_TIMEOUT, CONFLICT, CONTENT_TOO_LARGE, URI_TOO_LONG, UNSUPPORTED_MEDIA_TYPE,
    EXPECTATION_FAILED, UPGRADE_REQUIRED, TOO_MANY_REQUESTS, REQUEST_HEADER_FIELDS_TOO_LARGE, INTERNAL_SERVER_ERROR,
    NOT_IMPLEMENTED, BAD_GATEWAY, SERVICE_UNAVAILABLE, GATEWAY_TIMEOUT, HTTP_VERSION_NOT_SUPPORTED
}
methods! { status, Status:
    fn new(code: u16) -> Option<Status>;
    fn code(this: Status) -> u16;
}

methods! { sized_reply, Reply:
    fn stream_sized['a](this: Reply<'a>, length: u64) -> BodyStream;
}

implements!(Interrupt: Debug + Hash + Copy + Eq + Send + Sync);
values! { Interrupt:
    Shutdown, ClientEnded, Closed
}

implements!(ReplyWatch: Debug + Clone + Send + Sync);
methods! { reply_watch, ReplyWatch:
    fn interrupted(this: &ReplyWatch) -> Option<Interrupt>;
    fn on_interrupt(this: &ReplyWatch, callback: impl FnMut(Interrupt, &mut Context) + Send + 'static);
}
methods! { watched_later_reply, LaterReply:
    fn watch(this: &LaterReply) -> ReplyWatch;
}
methods! { watched_body_stream, BodyStream:
    fn watch(this: &BodyStream) -> ReplyWatch;
}
