//! A real server, and tungstenite as its client, on each back end with and without TLS.

use std::io::Write;
use std::net::SocketAddr;

pub use suite::rig::{Client, Server, Setup, Transport, loop_thread, on_every_setup};

pub type Peer = tungstenite::WebSocket<Client>;

pub trait Peers {
    fn peer(&self) -> Peer;
    /// A peer that may write compressed frames with [`write_raw`].
    fn compressing_peer(&self) -> Peer;
}

impl Peers for Server {
    fn peer(&self) -> Peer {
        peer(self.address, self.setup.1)
    }

    fn compressing_peer(&self) -> Peer {
        let request = tungstenite::ClientRequestBuilder::new("ws://localhost/".parse().unwrap())
            .with_header("Sec-WebSocket-Extensions", "permessage-deflate");
        tungstenite::client(request, self.connect()).unwrap_or_else(|e| panic!("{e}")).0
    }
}

pub fn peer(address: SocketAddr, transport: Transport) -> Peer {
    let stream = Client::new(suite::connect(address), transport);
    tungstenite::client("ws://localhost/any/path", stream).unwrap_or_else(|e| panic!("{e}")).0
}

pub fn say(peer: &mut Peer, text: &str) {
    peer.send(text.into()).unwrap();
}

#[track_caller]
pub fn hear(peer: &mut Peer) -> String {
    peer.read().unwrap().into_text().unwrap().as_str().into()
}

pub fn write_raw(peer: &mut Peer, bytes: &[u8]) {
    peer.get_mut().write_all(bytes).and_then(|()| peer.get_mut().flush()).unwrap();
}

/// Reads a Close frame and then the orderly end, and returns the code.
#[track_caller]
pub fn hear_close(peer: &mut Peer) -> u16 {
    let tungstenite::Message::Close(Some(frame)) = peer.read().unwrap() else {
        panic!("expected a Close frame");
    };
    assert!(matches!(peer.read(), Err(tungstenite::Error::ConnectionClosed)));
    frame.code.into()
}
