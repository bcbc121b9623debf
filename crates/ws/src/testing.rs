//! Tests a [`WsHandler`] or a route on a [`TestLoop`], with no port, thread or sleep.
//!
//! ```
//! use handbell::prelude::*;
//! use handbell::testing::TestLoop;
//! use handbell::ws::testing::{Received, WsTestClient};
//! use handbell::ws::{CloseCode, Message, WsConnection, WsHandler};
//!
//! struct Echo;
//!
//! impl WsHandler for Echo {
//!     fn on_message(&mut self, ws: &mut WsConnection, _: &mut (), message: Message) -> io::Result<()> {
//!         ws.send(message);
//!         Ok(())
//!     }
//! }
//!
//! let client = WsTestClient::connect(&TestLoop::new(), Echo);
//! client.send("ding");
//! client.close(CloseCode::NORMAL, "");
//! assert_eq!(client.take(), [Received::Text("ding".into()), Received::Close(CloseCode::NORMAL, "".into())]);
//! ```

use std::cell::RefCell;
use std::{fmt, io};

use handbell_http::Http;
use handbell_net::Input;
use handbell_net::testing::{TestClient, TestLoop};

use crate::codec::{self, Decoder, Event, Opcode, Role, Rules, Scratch};
use crate::handshake::ClientHandshake;
use crate::{CloseCode, Message, WsConfig, WsHandler, WsRequest};

/// A message or a control frame that a [`WsTestClient`] has read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Received {
    /// A text message.
    Text(String),
    /// A binary message.
    Binary(Vec<u8>),
    /// A ping, with its payload.
    Ping(Vec<u8>),
    /// A pong, with its payload.
    Pong(Vec<u8>),
    /// A Close frame, with its code and reason.
    Close(CloseCode, String),
}

/// A WebSocket client in a [`TestLoop`]. It answers neither pings nor a Close frame by itself, so
/// a test can play a dead peer. See the [module's example](self).
pub struct WsTestClient {
    client: TestClient,
    reader: RefCell<Reader>,
}

#[derive(Default)]
struct Reader {
    unread: Vec<u8>,
    decoder: Decoder,
    scratch: Scratch,
}

impl WsTestClient {
    /// Connects a client to `handler`, as a route with the default settings would.
    pub fn connect(test: &TestLoop, handler: impl WsHandler + 'static) -> Self {
        let mut handler = Some(handler);
        let client = test.connect(Http::new(move |request, reply| {
            crate::accept(request, reply, handler.take().expect("there is one request"));
        }));
        Self::upgrade(client, WsRequest::new("localhost", "/")).expect("the handshake is valid")
    }

    /// Sends `request` through a client that is connected to an [`Http`] of your own.
    ///
    /// # Errors
    /// If the route refuses the request, in which case the error names the status, or has not
    /// answered when the loop runs out of work.
    pub fn upgrade(client: TestClient, request: WsRequest) -> io::Result<Self> {
        let config = WsConfig::new();
        let handshake = ClientHandshake::new(request, &config.0);
        client.send(handshake.head()?);
        let answer = client.take_bytes();
        let mut input = Input::new(&answer);
        let agreement = handshake.read_answer(&mut input, &config.0)?;
        agreement.ok_or_else(|| io::Error::other("the route has not answered"))?;
        let reader = Reader { unread: input.peek().to_vec(), ..Reader::default() };
        Ok(Self { client, reader: reader.into() })
    }

    /// The client under it, to stall or reset it, to see why it closed, or to send raw bytes.
    #[must_use]
    pub fn client(&self) -> &TestClient {
        &self.client
    }

    fn send_frame(&self, opcode: Opcode, payload: &[u8]) {
        self.client.send(codec::encode_to_vec(Role::Client, opcode, payload));
    }

    /// Sends a message.
    pub fn send<'m>(&self, message: impl crate::IntoMessage<'m>) {
        message.lend(|message| self.send_frame(Opcode::of(message), message.as_bytes()));
    }

    /// Sends a ping.
    pub fn ping(&self, payload: impl AsRef<[u8]>) {
        self.send_frame(Opcode::Ping, payload.as_ref());
    }

    /// Sends a pong.
    pub fn pong(&self, payload: impl AsRef<[u8]>) {
        self.send_frame(Opcode::Pong, payload.as_ref());
    }

    /// Sends a Close frame.
    pub fn close(&self, code: CloseCode, reason: &str) {
        self.client.send(codec::close_frame(Role::Client, code, reason));
    }

    /// What the client has read since the last call.
    ///
    /// # Panics
    /// If the server has broken the protocol.
    pub fn take(&self) -> Vec<Received> {
        let Reader { unread, decoder, scratch } = &mut *self.reader.borrow_mut();
        unread.extend(self.client.take_bytes());
        let rules = Rules {
            role: Role::Client,
            deflate: None,
            max_message: usize::MAX,
            skips_messages: false,
        };
        let (mut input, mut all) = (Input::new(unread), Vec::new());
        while let Some(event) = decoder.next(&mut input, rules, scratch).expect("frames are valid")
        {
            all.push(match event {
                Event::Message(Message::Text(text)) => Received::Text(text.into()),
                Event::Message(Message::Binary(bytes)) => Received::Binary(bytes.into()),
                Event::Ping(payload) => Received::Ping(payload.into()),
                Event::Pong(payload) => Received::Pong(payload.into()),
                Event::Close(code, reason) => Received::Close(code, reason.into()),
            });
        }
        *unread = input.peek().to_vec();
        all
    }
}

impl fmt::Debug for WsTestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WsTestClient").field("client", &self.client).finish_non_exhaustive()
    }
}
