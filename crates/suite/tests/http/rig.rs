//! A client that reads replies from a real socket, and a user's wrapper.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc::{self, Receiver};

use handbell::http::{Interrupt, ReplyWatch};
use handbell::prelude::*;
pub use suite::rig::{Server, Setup, next};

use suite::http::Response;

pub trait Clients {
    /// A new client that has sent `bytes`.
    fn client(&self, bytes: impl AsRef<[u8]>) -> Client;
}

impl Clients for Server {
    fn client(&self, bytes: impl AsRef<[u8]>) -> Client {
        let mut client = Client(BufReader::new(suite::connect(self.address)));
        client.send(bytes);
        client
    }
}

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_ref().write_all(bytes.as_ref()).unwrap();
    }

    pub fn reply(&mut self) -> Response {
        Response::read(&mut self.0)
    }

    pub fn half_close(&self) {
        self.0.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    }

    pub fn reset(self) {
        socket2::SockRef::from(self.0.get_ref()).set_linger(Some(Default::default())).unwrap();
    }

    /// All that comes before the server's end.
    pub fn rest(mut self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.0.read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Every reply before the server's end, which must be orderly.
    pub fn replies(self) -> Vec<Response> {
        Response::all(&self.rest().unwrap())
    }
}

/// What a callback on `watch` is told. The channel ends when that callback is dropped.
pub fn interrupts(watch: &ReplyWatch) -> Receiver<Interrupt> {
    let (sender, told) = mpsc::channel();
    watch.on_interrupt(move |interrupt, _| _ = sender.send(interrupt));
    told
}

struct Bystander;

impl handbell::Layer for Bystander {}

/// `handler`, inside a layer that adds nothing.
pub fn wrapped(handler: impl Handler) -> impl Handler {
    handler.layer(Bystander)
}
