//! A strict reader of replies, and the servers that the tests talk to.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::process::Command;
use std::sync::{Arc, Mutex};

use handbell::http::{Http, LaterReply, Reply, Request};
use handbell::testing::{TestClient, TestLoop};
use handbell::{Backend, EventLoopThread, Handler};

pub const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
pub const CHUNKED: &str = "Transfer-Encoding: chunked\r\n";

/// A reply without its `Date`, and with any chunks joined.
#[derive(Debug, PartialEq)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<String>,
    pub body: Vec<u8>,
}

fn line(from: &mut impl BufRead) -> String {
    let mut line = String::new();
    from.read_line(&mut line).unwrap();
    line.strip_suffix("\r\n").unwrap_or_else(|| panic!("{line:?} has no CRLF")).into()
}

impl Response {
    pub fn read_head(from: &mut impl BufRead) -> Self {
        let first = line(from);
        let (status, _) = first.strip_prefix("HTTP/1.1 ").expect(&first).split_once(' ').unwrap();
        let lines = std::iter::repeat_with(|| line(from)).take_while(|line| !line.is_empty());
        let (dates, headers): (Vec<_>, _) = lines.partition(|line| line.starts_with("Date: "));
        let status = status.parse().unwrap();
        assert_eq!(dates.len(), usize::from(status >= 200));
        assert!(dates.iter().all(|date| date.len() == 35 && date.ends_with(" GMT")), "{dates:?}");
        Self { status, headers, body: Vec::new() }
    }

    pub fn read(from: &mut impl BufRead) -> Self {
        let mut reply = Self::read_head(from);
        if reply.header("Transfer-Encoding") == Some("chunked") {
            let mut size = 1;
            while size > 0 {
                size = u64::from_str_radix(&line(from), 16).unwrap();
                from.take(size).read_to_end(&mut reply.body).unwrap();
                assert_eq!(line(from), "");
            }
        } else if let Some(length) = reply.header("Content-Length") {
            reply.body.resize(length.parse().unwrap(), 0);
            from.read_exact(&mut reply.body).unwrap();
        } else if !matches!(reply.status, ..200 | 204 | 304) {
            from.read_to_end(&mut reply.body).unwrap();
        }
        reply
    }

    /// Every reply in `bytes`, which must end with the last.
    pub fn all(mut bytes: &[u8]) -> Vec<Self> {
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| Self::read(&mut bytes))).collect()
    }

    /// The value of a header, which may not be repeated.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut found =
            self.headers.iter().filter_map(|h| h.strip_prefix(name)?.strip_prefix(": "));
        found.next().inspect(|_| assert_eq!(found.next(), None, "{name} is repeated"))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// A head for `target`, such as `GET /`, with a `Host` and these further lines.
pub fn head(target: &str, headers: &str) -> String {
    format!("{target} HTTP/1.1\r\nHost: here\r\n{headers}\r\n")
}

pub fn get(path: &str) -> String {
    head(&format!("GET {path}"), "")
}

/// The head of a `POST` with this `Content-Length`.
pub fn post(path: &str, length: usize) -> String {
    head(&format!("POST {path}"), &format!("Content-Length: {length}\r\n"))
}

/// Replies with the path and then the body.
pub fn mirror(request: &Request, reply: Reply) {
    reply.body([request.path().as_bytes(), request.body()].concat());
}

/// [`mirror`], by way of `read_body` and a later reply.
pub fn mirror_later(request: &Request, reply: Reply) {
    reply.later(|later, _| {
        request.read_body(
            request.path().as_bytes().to_vec(),
            |all, piece, _| all.extend_from_slice(piece),
            |all, _| later.finish(|reply| reply.payload(all)),
        );
    });
}

/// Holds the replies to `/later` until the test finishes them.
#[derive(Clone, Default)]
pub struct Held(Arc<Mutex<Vec<LaterReply>>>);

impl Held {
    pub fn http(&self) -> Http<impl FnMut(&Request, Reply) + use<>> {
        let held = self.0.clone();
        Http::new(move |request, reply| match request.path() {
            "/later" => reply.later(|later, _| held.lock().unwrap().push(later)),
            _ => mirror(request, reply),
        })
    }

    #[track_caller]
    pub fn take(&self) -> LaterReply {
        let mut held = self.0.lock().unwrap();
        assert_eq!(held.len(), 1, "one request at a time reaches the route");
        held.remove(0)
    }
}

/// A client of `handler` that has sent `bytes`.
pub fn sent(handler: impl Handler + 'static, bytes: impl AsRef<[u8]>) -> TestClient {
    let client = TestLoop::new().connect(handler);
    client.send(bytes);
    client
}

pub fn replies(client: &TestClient) -> Vec<Response> {
    Response::all(&client.take_bytes())
}

pub fn texts(client: &TestClient) -> Vec<String> {
    replies(client).iter().map(|reply| reply.text().into()).collect()
}

#[track_caller]
pub fn only_reply(client: &TestClient) -> Response {
    let mut replies = replies(client);
    assert_eq!(replies.len(), 1, "{replies:?}");
    replies.remove(0)
}

/// The status of the only reply, which must announce a close and be followed by one.
#[track_caller]
pub fn last_status(client: &TestClient) -> u16 {
    let reply = only_reply(client);
    assert_eq!(reply.header("Connection"), Some("close"), "{reply:?}");
    assert!(client.saw_eof());
    reply.status
}

/// Serves on a loopback port until the thread is dropped.
pub fn serve<H: Handler + 'static>(
    new: impl Fn() -> H + Send + Sync + 'static,
) -> (EventLoopThread, SocketAddr) {
    serve_on(Backend::Auto, new)
}

/// [`serve`], on a given back end.
pub fn serve_on<H: Handler + 'static>(
    backend: Backend,
    new: impl Fn() -> H + Send + Sync + 'static,
) -> (EventLoopThread, SocketAddr) {
    let server = crate::rig::Setup::plain(backend).listen(new);
    (server.thread, server.address)
}

/// Sends all of `requests` and a half-close over TCP, and only then reads the replies.
pub fn ask(address: SocketAddr, requests: impl AsRef<[u8]>) -> Vec<Response> {
    let mut stream = crate::connect(address);
    stream.write_all(requests.as_ref()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut bytes = Vec::new();
    BufReader::new(stream).read_to_end(&mut bytes).unwrap();
    Response::all(&bytes)
}

pub fn statuses(replies: &[Response]) -> Vec<u16> {
    replies.iter().map(|reply| reply.status).collect()
}

/// What a program prints. It must succeed.
#[track_caller]
pub fn output(command: &mut Command) -> Vec<u8> {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {}", String::from_utf8_lossy(&done.stderr));
    done.stdout
}
