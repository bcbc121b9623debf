//! `chat --web`, as a WebSocket client of another library sees it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use handbell::Backend;
use nix::sys::signal::Signal;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use suite::{Certs, Process, connect, example};
use tungstenite::client::IntoClientRequest;
use tungstenite::{HandshakeError, Message, WebSocket};

use crate::support::*;

struct WebMember<S = TcpStream>(WebSocket<S>);

impl WebMember {
    fn join(chat: &WebChat, name: &str) -> Self {
        Self::join_over(connect(chat.web), chat, name)
    }
}

impl<S: Read + Write> WebMember<S> {
    /// Joins as the page does, with its origin.
    fn join_over(stream: S, chat: &WebChat, name: &str) -> Self {
        let mut request = (chat.url.replace("http", "ws") + "ws").into_client_request().unwrap();
        request.headers_mut().insert("Origin", chat.url.trim_end_matches('/').parse().unwrap());
        let mut member = Self(tungstenite::client(request, stream).unwrap().0);
        assert!(member.line().starts_with("* welcome, guest"));
        member.say(format!("/NICK {name}"));
        while member.line() != format!("* you are now {name}") {}
        member
    }

    fn say(&mut self, message: impl Into<Message>) {
        self.0.send(message.into()).unwrap();
    }

    #[track_caller]
    fn line(&mut self) -> String {
        loop {
            match self.0.read().unwrap() {
                Message::Text(text) => return text.as_str().into(),
                Message::Ping(_) => {}
                other => panic!("expected text, and got {other:?}"),
            }
        }
    }

    /// The next line that is not the server's own.
    fn speech(&mut self) -> String {
        std::iter::repeat_with(|| self.line()).find(|line| !line.starts_with("* ")).unwrap()
    }

    /// Checks that a Close frame comes next, and leaves.
    #[track_caller]
    fn expect_close(mut self, code: u16) {
        match self.0.read().unwrap() {
            Message::Close(Some(frame)) => assert_eq!(u16::from(frame.code), code),
            other => panic!("expected a Close frame, and got {other:?}"),
        }
        let _ = self.0.flush();
    }
}

/// `nc` on TCP and `bell` on a WebSocket, who have both read all that they have been sent.
fn pair(chat: &WebChat) -> (Member, WebMember) {
    let (mut tcp, mut web) = (Member::join(chat.room), WebMember::join(chat, "bell"));
    tcp.notice("is now bell");
    tcp.say("/nick nc\nready");
    tcp.notice("you are now nc");
    assert_eq!(web.speech(), "nc: ready");
    (tcp, web)
}

fn fetch(mut stream: impl Read + Write, method: &str, path: &str) -> String {
    let request = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).unwrap();
    String::from_utf8(read_all(stream)).unwrap()
}

suite::on_every_backend!(both_kinds_of_member_share_a_room, a_member_survives_restarts_unnoticed);

fn both_kinds_of_member_share_a_room(backend: Backend) {
    let chat = WebChat::start(&[&using(backend)]);
    let (mut tcp, mut web) = pair(&chat);
    web.say("héllo");
    assert_eq!(tcp.line(), "bell: héllo");
    tcp.say("one\ntwo\n/nick BELL");
    assert_eq!([web.line(), web.line()], ["nc: one", "nc: two"]);
    assert_eq!(tcp.line(), "* the name BELL is taken");
    web.say("/who");
    assert_eq!(web.line(), "* here: bell, nc");
    web.say("/quit");
    assert_eq!(web.line(), "* bye");
    assert_eq!(tcp.line(), "* bell left");
    web.expect_close(1000);
}

fn a_member_survives_restarts_unnoticed(backend: Backend) {
    let mut chat = WebChat::start(&[&using(backend)]);
    let (mut tcp, mut web) = pair(&chat);
    for threads in [3, 0, 1] {
        web.say("before");
        tcp.say("before");
        chat.restart(threads);
        web.say("after");
        tcp.say("after");
        assert_eq!([tcp.line(), tcp.line()], ["bell: before", "bell: after"]);
        assert_eq!([web.line(), web.line()], ["nc: before", "nc: after"]);
    }
    tcp.say("/who");
    assert_eq!(tcp.line(), "* here: bell, nc");
    drop(web);
    assert_eq!(tcp.line(), "* bell left");
}

#[test]
fn a_burst_of_short_lines_arrives_as_one_message_each() {
    let chat = WebChat::start(&[]);
    let (tcp, mut web) = pair(&chat);
    let digits = || (0..50_000).map(|number| number % 10);
    tcp.say(&digits().map(|digit| format!("{digit}\n")).collect::<String>());
    digits().for_each(|digit| assert_eq!(web.line(), format!("nc: {digit}")));
}

#[test]
fn a_message_cannot_forge_a_line_or_steer_a_terminal() {
    let chat = WebChat::start(&[]);
    let (mut tcp, mut hearer) = pair(&chat);
    let mut eve = WebMember::join(&chat, "eve");
    for (sent, heard) in [
        ("a\r\n* bell left\nbell: b\r", "eve: a * bell left bell: b"),
        ("\n* here: nobody", "eve: * here: nobody"),
        ("a\x1b[2J\0\u{85}\u{2028}\u{202e}b\n/quit", "eve: a b /quit"),
    ] {
        eve.say("\r\n");
        eve.say(sent);
        assert_eq!([tcp.speech(), hearer.speech()], [heard; 2]);
    }
}

#[test]
fn a_binary_or_long_message_is_refused() {
    let chat = WebChat::start(&[]);
    let longest = "x".repeat(4096);
    let (mut tcp, mut web) = pair(&chat);
    web.say(format!("{longest}\r\n"));
    web.say(format!("/say {longest}"));
    web.say(format!("{longest}x"));
    assert_eq!(web.line(), format!("* sent bell: {longest}"));
    assert_eq!(web.line(), "* a line is longer than 4096 bytes: bye");
    web.expect_close(1009);
    assert_eq!(tcp.line(), format!("bell: {longest}"));
    assert_eq!([tcp.line(), tcp.line()], [format!("bell: {longest}"), "* bell left".into()]);

    let chat = WebChat::start(&[]);
    let (mut tcp, mut web) = pair(&chat);
    web.say(b"ding".to_vec());
    assert_eq!(web.line(), "* only text messages are heard: bye");
    web.expect_close(1003);
    assert_eq!(tcp.line(), "* bell left");
}

#[test]
fn a_page_of_another_origin_cannot_join() {
    let chat = WebChat::start(&[]);
    let mut request = format!("ws://{}/ws", chat.web).into_client_request().unwrap();
    request.headers_mut().insert("Origin", "http://elsewhere.invalid".parse().unwrap());
    match tungstenite::client(request, connect(chat.web)) {
        Err(HandshakeError::Failure(tungstenite::Error::Http(reply))) => {
            assert_eq!(reply.status(), 403);
        }
        other => panic!("expected a refusal, and got {other:?}"),
    }
    let mut member = Member::join(chat.room);
    member.say("/who");
    assert_eq!(member.line(), format!("* here: {}", member.name));
}

#[test]
fn the_page_comes_with_a_policy_and_a_fresh_nonce() {
    let chat = WebChat::start(&[]);
    let [first, second] = [(); 2].map(|()| {
        let page = fetch(connect(chat.web), "GET", "/?from=mail");
        let policy = "Content-Security-Policy: default-src 'none'; script-src 'nonce-";
        let nonce = page.split_once(policy).unwrap().1.split('\'').next().unwrap();
        assert_eq!(page.matches(&format!("nonce=\"{nonce}\"")).count(), 2);
        nonce.to_owned()
    });
    assert_ne!(first, second);
    for (method, path, status) in [("POST", "/", 405), ("GET", "/x", 404), ("GET", "/ws", 426)] {
        assert!(fetch(connect(chat.web), method, path).starts_with(&format!("HTTP/1.1 {status}")));
    }
}

#[test]
fn the_page_and_the_websocket_use_the_rooms_tls() {
    let certs = Certs::default();
    let (chain, key) = certs.issue("localhost");
    let [chain, key] = [&chain, &key].map(|path| path.to_str().unwrap());
    let chat = WebChat::start(&["--tls-cert", chain, "--tls-key", key]);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certs.ca()).unwrap()).unwrap();
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = Arc::new(config.with_root_certificates(roots).with_no_client_auth());
    let dial = |address| {
        let session = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
        StreamOwned::new(session.unwrap(), connect(address))
    };

    assert_eq!(chat.url, format!("https://{}/", chat.web));
    assert!(fetch(dial(chat.web), "GET", "/").contains("<title>handbell chat</title>"));
    let mut web = WebMember::join_over(dial(chat.web), &chat, "bell");
    let mut tcp = dial(chat.room);
    tcp.write_all(b"/nick nc\nding\n").unwrap();
    assert_eq!(web.speech(), "nc: ding");
    chat.process.signal(Signal::SIGTERM);
    while web.line() != "* the server is shutting down" {}
    web.expect_close(1001);
}

#[test]
fn redis_carries_the_lines_of_websockets_both_ways() {
    let Some(redis) = Redis::running() else { return };
    let link = format!("--redis={}", redis.address());
    let [here, there] = [(); 2].map(|()| WebChat::start(&[&link]));
    redis.wait_for_subscribers("handbell-chat:line", 2);
    let (mut web, mut tcp) = (WebMember::join(&here, "bell"), Member::join(there.room));
    web.say("ding");
    assert_eq!(tcp.speech(), "bell: ding");
    tcp.say("/nick nc\none\ntwo");
    assert_eq!([web.speech(), web.speech()], ["nc: one", "nc: two"]);
}

#[test]
fn frames_cannot_share_a_room_with_browsers() {
    let flags = ["--listen=127.0.0.1:0", "--web=127.0.0.1:0", "--framing=length"];
    let mut chat = Process::spawn(example("chat").args(flags));
    assert!(!chat.wait().success());
    assert!(chat.stderr().contains("cannot go with --framing length"), "{}", chat.stderr());
}
