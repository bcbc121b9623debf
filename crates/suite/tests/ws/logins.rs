//! A server awaits a login before it answers a handshake, and a client learns why it was refused.

use std::sync::mpsc::{self, Sender};

use handbell::http::{Http, Reply, Request, Status};
use handbell::prelude::*;
use handbell::task;
use handbell::ws::{CloseStatus, Message, WsConfig, WsConnection, WsHandler, WsRefusal, WsRequest};
use suite::rig::{MILLISECOND, next};

use crate::rig::*;

on_every_setup!(a_login_is_awaited_and_then_answered_with_101_or_401);

struct Greeter(String);

impl WsHandler for Greeter {
    fn on_message(
        &mut self,
        ws: &mut WsConnection,
        _: &mut (),
        message: Message,
    ) -> io::Result<()> {
        ws.send(format!("{}: {}", self.0, message.as_bytes().escape_ascii()));
        Ok(())
    }
}

fn route(request: &Request, reply: Reply) {
    let (upgrade, token) = (WsConfig::new().upgrade(request), request.query().map(String::from));
    let check = async {
        task::sleep(MILLISECOND).await;
        token
    };
    reply.header("Set-Cookie", "seen=1").spawn(check, |user, reply| match user {
        Some(user) => upgrade.accept(reply, Greeter(user)),
        None => reply.header("WWW-Authenticate", "Bearer").error(Status::UNAUTHORIZED),
    });
}

struct Refused(Sender<CloseReason>);

impl WsHandler for Refused {
    fn on_message(&mut self, _: &mut WsConnection, _: &mut (), _: Message) -> io::Result<()> {
        Ok(())
    }

    fn on_close(
        &mut self,
        _: &mut WsConnection,
        _: &mut (),
        _: &CloseStatus,
        reason: &CloseReason,
    ) {
        self.0.send(reason.clone()).unwrap();
    }
}

fn a_login_is_awaited_and_then_answered_with_101_or_401(setup: Setup) {
    let server = setup.listen(|| Http::new(route));
    let (mut peer, answer) =
        tungstenite::client("ws://localhost/?ada", server.connect()).map_err(drop).unwrap();
    assert_eq!(answer.headers()["set-cookie"], "seen=1");
    say(&mut peer, "ding");
    assert_eq!(hear(&mut peer), "ada: ding");

    let ((report, closed), connector) = (mpsc::channel(), server.connector());
    let client = move || WsConfig::new().client(WsRequest::new("localhost", "/"), Refused(report));
    server.thread.handle().queue_in_loop(|cx| _ = cx.connect(connector, client())).unwrap();
    let reason = next(&closed);
    let refusal = WsRefusal::of(&reason).unwrap();
    assert_eq!((refusal.status(), refusal.header("www-authenticate")), (401, Some(&b"Bearer"[..])));
}
