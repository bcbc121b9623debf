//! Fuzzes WebSocket's frames and compression, with a limit that is small enough to be reached.

#![no_main]

use handbell::http::Http;
use handbell::prelude::*;
use handbell::ws::{Compression, Message, WsConfig, WsConnection, WsHandler};
use handbell_fuzz::check_cuts;

const REQUEST: &[u8] =
    b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Extensions: permessage-deflate\r\n\r\n";

struct Echo;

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

/// Leaves out the handshake's answer, which may have a date.
fn tidy(replies: &str) -> String {
    replies.split_once("\r\n\r\n").expect("the handshake is valid").1.into()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((cuts, frames)) = data.split_first_chunk::<4>() else { return };
    let compression =
        if cuts[0] < 128 { Compression::PerMessage } else { Compression::ContextTakeover };
    let config = WsConfig::new().max_message(300).compression(compression);
    let handler = || {
        let config = config.clone();
        Http::new(move |request, reply| config.accept(request, reply, Echo))
    };
    // The pieces are at least 8 bytes long, so that the handshake does not use them all up.
    check_cuts(&[&cuts.map(|cut| cut | 7), REQUEST, frames].concat(), handler, tidy);
});
