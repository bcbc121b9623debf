//! `Transport`: the one seam between the bytes on the wire and the plain bytes that a handler sees.
//!
//! A plain connection has nothing here. Anything else is a [`Codec`], which makes no system call.
//! The rest of the crate is the same whichever codecs are built in.

mod encode;
mod proxy;
#[cfg(feature = "proxy-protocol")]
mod proxy_wire;

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::CloseReason;
use crate::buffer::{Fifo, Output};
pub(crate) use encode::{RECORD, Sources};
pub use proxy::ProxyHeader;
pub(crate) use proxy::ProxyReader;
#[cfg(feature = "proxy-protocol")]
pub use proxy_wire::ProxyVersion;

/// Turns wire bytes into plain bytes and back. It begins with a handshake, during which the
/// connection has no callbacks. The defaults suit a preamble, which is only a handshake that the
/// peer sends, and is read before there is a handler.
pub(crate) trait Codec: Any + Send {
    /// Takes all of `wire`, and appends what it decodes to `plain`.
    fn decode(&mut self, wire: &[u8], plain: &mut Fifo) -> io::Result<()>;

    fn is_handshaking(&self) -> bool;

    /// How many of the bytes that wait in the kernel belong to a preamble.
    fn preamble_len(&self, waiting: &[u8]) -> usize {
        waiting.len()
    }

    /// The memory that it holds for input, beyond what it would keep when idle.
    fn memory(&self) -> usize;

    /// The reason to give when one of its calls has failed.
    fn failure(&self, error: io::Error) -> CloseReason;

    /// Appends the record for `plain` to `wire`. This is called only after the handshake.
    fn encode(&mut self, _plain: &[u8], _wire: &mut Fifo) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Ends the stream properly. Nothing is encoded after this.
    fn finish(&mut self) {}

    /// Whether the codec has wire bytes of its own to give.
    fn has_output(&self) -> bool {
        false
    }

    /// Moves those bytes to `wire`.
    fn drain(&mut self, _wire: &mut Fifo) {}

    /// Whether the peer has ended its stream properly.
    fn peer_has_finished(&self) -> bool {
        false
    }

    /// Whether the codec can move to another process, once its handshake is done.
    #[cfg(feature = "restart")]
    fn can_save(&self) -> bool {
        false
    }

    /// The codec's state, for the process that takes over.
    #[cfg(feature = "restart")]
    fn save(&self) -> Option<zeroize::Zeroizing<Vec<u8>>> {
        None
    }
}

/// Serializes a value that holds secrets. The buffer never grows, and so leaves no copy behind.
#[cfg(all(feature = "restart", feature = "tls"))]
pub(crate) fn to_secret_bytes(
    value: &impl serde::Serialize,
) -> Option<zeroize::Zeroizing<Vec<u8>>> {
    let mut bytes = zeroize::Zeroizing::new(vec![
        0;
        postcard::serialize_with_flavor(
            value,
            postcard::ser_flavors::Size::default()
        )
        .ok()?
    ]);
    postcard::to_slice(value, &mut bytes).ok()?;
    Some(bytes)
}

/// Makes the codec for each connection of an acceptor or a connector.
#[derive(Clone)]
pub(crate) struct CodecFactory {
    pub make: Arc<dyn Fn() -> Result<Box<dyn Codec>, CloseReason> + Send + Sync>,
    pub handshake_timeout: Duration,
    /// Says whether its handshake would have admitted the peer of a session from another process.
    #[cfg_attr(not(all(feature = "restart", feature = "tls")), allow(dead_code))]
    pub admits: Option<Admits>,
    /// Makes the same factory with these ALPN protocols. It is `None` if the program has chosen them.
    pub with_alpn: Option<WithAlpn>,
}

type Admits = Arc<dyn Fn(&dyn Codec) -> bool + Send + Sync>;
type WithAlpn = Arc<dyn Fn(&[&str]) -> CodecFactory + Send + Sync>;

impl CodecFactory {
    /// Offers the ALPN protocols that a handler speaks, unless there is a choice already.
    pub fn offering(self, names: &[&str]) -> Self {
        match &self.with_alpn {
            Some(with_alpn) if !names.is_empty() => with_alpn(names),
            _ => self,
        }
    }
}

/// Invariant: once a codec has been asked for, no later byte passes in the clear.
#[derive(Default)]
pub(crate) struct Transport(Option<Box<Encoded>>);

struct Encoded {
    codec: Box<dyn Codec>,
    /// How much of the output was sent before the codec began, and so goes out as it is.
    clear_output: u64,
    /// After a failure, input is discarded.
    failed: bool,
}

/// What decoding has led to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Decoded {
    /// The handshake has just been completed.
    pub established: bool,
    /// The peer has ended its stream properly.
    pub finished: bool,
}

impl Transport {
    /// A transport with `codec`, on a connection whose first `clear_output` bytes bypass it.
    pub fn new(codec: Box<dyn Codec>, clear_output: u64) -> Self {
        Self(Some(Box::new(Encoded { codec, clear_output, failed: false })))
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        self.0.is_none()
    }

    pub fn codec(&self) -> Option<&dyn Codec> {
        self.0.as_ref().map(|encoded| &*encoded.codec)
    }

    /// Whether output from before the codec began has yet to be written, or the codec has failed.
    #[cfg(feature = "restart")]
    pub fn is_unsettled(&self) -> bool {
        self.0.as_ref().is_some_and(|encoded| encoded.clear_output > 0 || encoded.failed)
    }

    /// Takes the codec away, which makes the transport plain.
    pub fn take_codec(&mut self) -> Option<Box<dyn Codec>> {
        self.0.take().map(|encoded| encoded.codec)
    }

    /// Appends the plain bytes in `wire` to `plain`.
    pub fn decode(&mut self, wire: &[u8], plain: &mut Fifo) -> Result<Decoded, CloseReason> {
        let Some(encoded) = &mut self.0 else {
            plain.append(wire);
            return Ok(Decoded::default());
        };
        if encoded.failed {
            return Ok(Decoded::default());
        }
        let codec = &mut *encoded.codec;
        let was_handshaking = codec.is_handshaking();
        if let Err(error) = codec.decode(wire, plain) {
            (encoded.failed, encoded.clear_output) = (true, 0);
            return Err(codec.failure(error));
        }
        let established = was_handshaking && !codec.is_handshaking();
        Ok(Decoded { established, finished: codec.peer_has_finished() })
    }

    /// Whether the socket's end, if it came now, would be a proper end of the stream.
    pub fn may_end(&self) -> bool {
        self.codec().is_none_or(Codec::peer_has_finished)
    }

    /// Whether [`encode`](Self::encode) has something to add to the wire bytes.
    #[inline]
    pub fn can_encode(&self, output: Option<&Output>) -> bool {
        self.0.as_ref().is_some_and(|encoded| {
            let has_plain = output.is_some_and(|output| output.plain_len() > 0);
            encoded.codec.has_output()
                || (has_plain && (encoded.clear_output > 0 || !encoded.codec.is_handshaking()))
        })
    }

    /// Turns some of the plain output into bytes on `wire`, and adds those of the codec's own.
    pub fn encode(
        &mut self,
        output: &mut Output,
        sources: Sources,
        wire: &mut Fifo,
    ) -> Result<(), CloseReason> {
        self.0.as_mut().map_or(Ok(()), |encoded| encoded.encode(output, sources, wire))
    }

    /// Adds the wire bytes that end the stream.
    pub fn finish(&mut self, output: &mut Output) {
        if let Some(encoded) = &mut self.0 {
            encoded.codec.finish();
        }
        self.drain(output);
    }

    /// Adds the wire bytes that the codec has of its own.
    pub fn drain(&mut self, output: &mut Output) {
        if let Some(encoded) = &mut self.0 {
            output.append_wire(|_, wire| encoded.codec.drain(wire));
        }
    }

    /// See [`Codec::memory`].
    #[inline]
    pub fn memory(&self) -> usize {
        self.codec().map_or(0, Codec::memory)
    }
}
