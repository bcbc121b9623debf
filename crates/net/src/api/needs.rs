//! `Needs`: what a protocol asks of the server that listens for it.

use std::fmt;
use std::sync::Arc;

use handbell_core::Context;

use crate::Payload;

pub(crate) type OnEachLoop = Arc<dyn Fn(&mut Context) + Send + Sync>;

/// What a protocol asks of its server, through [`Handler::prepare`](crate::Handler::prepare), so that its
/// users have nothing to set up.
pub struct Needs {
    pub(crate) refusal: fn(Payload) -> Payload,
    pub(crate) alpn: &'static [&'static str],
    pub(crate) on_each_loop: Vec<OnEachLoop>,
}

impl Needs {
    pub(crate) fn of<H: crate::Handler>() -> Self {
        let mut needs = Self { refusal: |message| message, alpn: &[], on_each_loop: Vec::new() };
        H::prepare(&mut needs);
        needs
    }

    /// Has `make` turn the message of [`WhenFull::Refuse`](crate::WhenFull::Refuse) into what a client is
    /// sent when a limit on connections turns it away.
    pub fn refusal(&mut self, make: fn(Payload) -> Payload) {
        self.refusal = make;
    }

    /// The ALPN protocols to offer under TLS, best first, unless the program has named its own.
    pub fn alpn(&mut self, names: &'static [&'static str]) {
        self.alpn = names;
    }

    /// As [`ServerBuilder::on_each_loop`](crate::ServerBuilder::on_each_loop), and ahead of the program's own.
    pub fn on_each_loop(&mut self, callback: impl Fn(&mut Context) + Send + Sync + 'static) {
        self.on_each_loop.push(Arc::new(callback));
    }
}

impl fmt::Debug for Needs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Needs").field("alpn", &self.alpn).finish_non_exhaustive()
    }
}
