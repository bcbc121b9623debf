//! Frames that are written without our codec, and a handler that a test scripts and watches.

use std::any::Any;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use handbell::http::Http;
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use handbell::ws::testing::{Received, WsTestClient};
use handbell::ws::{CloseCode, CloseStatus, Message, WsConfig, WsConnection, WsHandler, WsRequest};

pub const SECOND: Duration = Duration::from_secs(1);
pub const FIN: u8 = 0x80;
pub const DEFLATED: u8 = 0x40;
pub const MORE: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

/// The start of the handshake in section 1.2 of RFC 6455. It lacks the empty line.
pub const REQUEST: &str = "GET /chat HTTP/1.1\r\nHost: server.example.com\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n";

/// The header of a client's frame.
pub fn header(first: u8, len: usize) -> Vec<u8> {
    let length = match len {
        ..126 => vec![0x80 | len as u8],
        126..65536 => [&[0xfe], &(len as u16).to_be_bytes()[..]].concat(),
        _ => [&[0xff], &(len as u64).to_be_bytes()[..]].concat(),
    };
    [&[first], &length[..], &MASK].concat()
}

/// A client's frame.
pub fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let mut frame = header(first, payload.as_ref().len());
    frame.extend(payload.as_ref().iter().zip(MASK.iter().cycle()).map(|(byte, key)| byte ^ key));
    frame
}

/// The first byte and the payload of each of a server's frames.
pub fn parse(bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let (mut input, mut frames) = (Input::new(bytes), Vec::new());
    while let Some(first) = input.take_u8() {
        let len = match input.take_u8().unwrap() {
            126 => input.take_u16().unwrap().into(),
            127 => input.take_u64().unwrap() as usize,
            len => len.into(),
        };
        frames.push((first, input.take(len).unwrap().to_vec()));
    }
    frames
}

/// The payload of a compressed message.
pub fn deflate(message: &[u8]) -> Vec<u8> {
    let mut payload = Vec::with_capacity(message.len() * 2 + 64);
    let mut stream = flate2::Compress::new(flate2::Compression::default(), false);
    stream.compress_vec(message, &mut payload, flate2::FlushCompress::Sync).unwrap();
    payload.truncate(payload.len() - 4);
    payload
}

pub fn text(text: &str) -> Received {
    Received::Text(text.into())
}

pub fn close(code: CloseCode, reason: &str) -> Received {
    Received::Close(code, reason.into())
}

/// The code of the Close frame that is all that the server has sent.
#[track_caller]
pub fn close_code(client: &TestClient) -> u16 {
    match &parse(&client.take_bytes())[..] {
        [(first, payload)] if *first == FIN | CLOSE => u16::from_be_bytes([payload[0], payload[1]]),
        other => panic!("expected a Close frame, and got {other:?}"),
    }
}

#[derive(Clone)]
pub struct Echo;

impl WsHandler for Echo {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        ws.send(message);
        Ok(())
    }
}

type Script = dyn Fn(&mut WsConnection, &str) -> io::Result<()> + Send + Sync;

/// Logs each callback as a line of text, and passes that line to its script. A message's line is
/// the message.
#[derive(Clone)]
pub struct Scripted(Arc<Script>, Sender<String>);

pub struct Log(Receiver<String>);

pub fn scripted(
    script: impl Fn(&mut WsConnection, &str) -> io::Result<()> + Send + Sync + 'static,
) -> (Scripted, Log) {
    let (sender, log) = mpsc::channel();
    (Scripted(Arc::new(script), sender), Log(log))
}

/// A handler that does `action` at the line `cue`.
pub fn on(
    cue: &'static str,
    action: impl Fn(&mut WsConnection) + Send + Sync + 'static,
) -> (Scripted, Log) {
    scripted(move |ws, line| {
        if line == cue {
            action(ws);
        }
        Ok(())
    })
}

pub fn silent() -> (Scripted, Log) {
    scripted(|_, _| Ok(()))
}

impl Log {
    pub fn take(&self) -> Vec<String> {
        self.0.try_iter().collect()
    }

    #[track_caller]
    pub fn next(&self) -> String {
        self.0.recv_timeout(suite::PATIENCE).unwrap()
    }
}

impl Scripted {
    fn run(&self, ws: &mut WsConnection, line: &str) -> io::Result<()> {
        let _ = self.1.send(line.to_owned());
        (self.0)(ws, line)
    }
}

impl WsHandler for Scripted {
    fn on_open(&mut self, ws: &mut WsConnection, _: &mut ()) -> io::Result<()> {
        self.run(ws, "open")
    }

    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        self.run(ws, &String::from_utf8_lossy(message.as_bytes()))
    }

    fn on_pong(&mut self, ws: &mut WsConnection, _: &mut (), payload: &[u8]) -> io::Result<()> {
        self.run(ws, &format!("pong {}", payload.escape_ascii()))
    }

    fn on_timer(&mut self, ws: &mut WsConnection, _: &mut (), _: TimerKey) -> io::Result<()> {
        self.run(ws, "timer")
    }

    fn on_notify(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        value: Box<dyn Any>,
    ) -> io::Result<()> {
        self.run(ws, value.downcast_ref::<&str>().unwrap_or(&"notice"))
    }

    fn on_closing(&mut self, ws: &mut WsConnection, _: &mut (), status: &CloseStatus) {
        let side = if status.is_from_peer() { "peer" } else { "we" };
        self.run(ws, &format!("closing {side} {status}")).unwrap();
    }

    fn on_close(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        status: &CloseStatus,
        reason: &CloseReason,
    ) {
        let how = if status.is_clean() { "clean" } else { "unclean" };
        let error = reason.error().filter(|_| reason.kind() != CloseKind::Reset);
        let error = error.map(|error| format!(" {:?}", error.kind())).unwrap_or_default();
        let kind = format!("{}{error}", reason.kind().name());
        self.run(ws, &format!("close {} {how} {kind}", status.code())).unwrap();
    }
}

/// A route that accepts every request.
pub fn route<H: WsHandler + Clone + 'static>(config: WsConfig, handler: H) -> impl Handler {
    Http::new(move |request, reply| config.accept(request, reply, handler.clone()))
}

pub fn upgrade(client: TestClient) -> WsTestClient {
    WsTestClient::upgrade(client, WsRequest::new("here", "/")).unwrap()
}

pub fn connect(
    test: &TestLoop,
    config: WsConfig,
    handler: impl WsHandler + Clone + 'static,
) -> WsTestClient {
    upgrade(test.connect(route(config, handler)))
}

/// An echo server's client, and the answer that it got to [`REQUEST`] with more `headers`.
pub fn open(config: WsConfig, headers: &str) -> (TestClient, String) {
    let client = TestLoop::new().connect(route(config, Echo));
    client.send(format!("{REQUEST}{headers}\r\n"));
    let answer = client.take_text();
    (client, answer)
}

/// The value of a header in an answer.
pub fn value<'a>(answer: &'a str, name: &str) -> Option<&'a str> {
    answer.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}
