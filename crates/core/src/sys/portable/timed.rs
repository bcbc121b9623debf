//! The waiter for poll and select: a socket pair wakes it, and its deadline shortens the timeout.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::poller::{Poller, Waiter, Wake};
use super::stream_pair;
use crate::readiness::{Ready, Trigger};
use crate::sys::posix::{receive, send};
use crate::sys::selector::{Selector, Token, Watch};

const WAKER: Token = Token(u64::MAX);

pub fn poller(mut selector: impl Selector + 'static) -> io::Result<Poller> {
    let (reader, writer) = stream_pair()?;
    let (interest, trigger) = (Ready::READ, Trigger::Level);
    selector.add(Watch { fd: reader.as_raw_fd(), token: WAKER, interest, trigger })?;
    let pair = Arc::new(Pair { reader, writer });
    Ok(Poller::from_parts(Timed { selector, pair: pair.clone() }, pair))
}

#[derive(Debug)]
struct Pair {
    reader: Socket,
    writer: Socket,
}

impl Wake for Pair {
    fn wake(&self) {
        // A socket that is full is readable already. After a passing lack of memory it is not.
        while send(self.writer.as_fd(), &[1]).is_err_and(|error| {
            error.kind() != io::ErrorKind::WouldBlock && crate::sys::is_transient(&error)
        }) {}
    }
}

struct Timed<S> {
    selector: S,
    pair: Arc<Pair>,
}

impl<S: Selector> Waiter for Timed<S> {
    fn selector(&mut self) -> &mut dyn Selector {
        &mut self.selector
    }

    fn wait(
        &mut self,
        deadline: Option<Instant>,
        timeout: Option<Duration>,
        found: &mut Vec<(Token, Ready)>,
    ) -> io::Result<()> {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let waited = self.selector.wait(left.into_iter().chain(timeout).min(), found);
        if let Some(place) = found.iter().position(|&(token, _)| token == WAKER) {
            found.remove(place);
            // If bytes are left, the socket stays readable and the next wait takes more.
            let _ = receive(self.pair.reader.as_fd(), &mut [0; 64]);
        }
        waited
    }
}
