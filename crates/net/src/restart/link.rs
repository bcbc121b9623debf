//! `Link`: the blocking connection between the old process and the new one.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use handbell_core::driver::{self, DESCRIPTORS_PER_MESSAGE, explain};
use socket2::Socket;

use super::format::{self, Message, Version, invalid};

/// How long a last word to a process that has failed may take.
const LAST_WORD: Duration = Duration::from_millis(100);

/// The connection between the two processes. No call on it lasts past its deadline. Clones share the socket.
#[derive(Clone)]
pub(super) struct Link {
    socket: Arc<Socket>,
    deadline: Option<Instant>,
}

impl Link {
    /// Checks the other process's user.
    pub fn new(socket: Socket, timeout: Duration) -> io::Result<Self> {
        driver::check_same_user(&socket)?;
        socket.set_nonblocking(false)?;
        let mut link = Self { socket: Arc::new(socket), deadline: None };
        link.set_timeout(timeout);
        Ok(link)
    }

    pub fn greet(&self, version: Version) {
        // If the other side has refused us and gone, reading will say why.
        let _ = self.write_all(&format::greeting(version));
    }

    pub fn read_greeting(&self) -> io::Result<Version> {
        format::read_greeting(&mut &*self).map_err(name_cause)
    }

    /// Sets the deadline to `timeout` from now.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.deadline = Instant::now().checked_add(timeout);
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Makes one blocking call on the socket. A signal does not make it fail.
    fn call<T>(&self, mut call: impl FnMut(BorrowedFd<'_>) -> io::Result<T>) -> io::Result<T> {
        loop {
            // A timeout of zero would mean none.
            let left = self.deadline.map(|deadline| {
                deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
            });
            driver::set_timeouts(&self.socket, left)?;
            match call(self.socket.as_fd()) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                outcome => return outcome,
            }
        }
    }

    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.call(|socket| driver::send_blocking(socket, bytes))?..];
        }
        Ok(())
    }

    pub fn send(&self, message: &Message, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        debug_assert_eq!(message.descriptors(), descriptors.len());
        let sent = self.write_all(&message.to_frame(descriptors.len())?).and_then(|()| {
            let mut chunks = descriptors.chunks(DESCRIPTORS_PER_MESSAGE);
            chunks.try_for_each(|chunk| self.call(|socket| driver::send_descriptors(socket, chunk)))
        });
        sent.map_err(|error| match error.kind() {
            // The other process may have said why before it went.
            io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                self.receive().err().unwrap_or(error)
            }
            _ => name_cause(error),
        })
    }

    /// The next message, with its descriptors. A `Refuse` comes as an error.
    pub fn receive(&self) -> io::Result<(Message, Vec<OwnedFd>)> {
        let (message, count) = Message::read_frame(&mut &*self).map_err(name_cause)?;
        if let Message::Refuse(why) = message {
            let why = why.replace(char::is_control, " ");
            return Err(io::Error::other(format!("the other process refused: {why}")));
        }
        let mut descriptors = Vec::new();
        for _ in 0..count.div_ceil(DESCRIPTORS_PER_MESSAGE) {
            let received = self.call(driver::receive_descriptors).map_err(name_cause);
            descriptors.extend(received.map_err(|error| explain("cannot receive sockets", error))?);
        }
        if descriptors.len() != count {
            return Err(invalid("a message came with the wrong number of descriptors"));
        }
        Ok((message, descriptors))
    }

    /// Offers the commit, and waits until the successor has taken it. After an error, it is certain
    /// that the successor has not used any socket of this round, and never will.
    pub fn offer_commit(&self, commit: format::Commit) -> io::Result<()> {
        // A timeout could pass just as the successor goes ahead. So the two race for one byte, which the
        // kernel gives to exactly one of them.
        let (token, other_end) = driver::stream_pair()?;
        driver::send(other_end.as_fd(), &[1])?;
        let answer =
            self.send(&Message::Commit(commit), &[token.as_fd()]).and_then(|()| self.receive());
        if take_token(token.as_fd()) {
            Err(answer.err().unwrap_or_else(unexpected))
        } else {
            Ok(())
        }
    }

    /// Takes the commit that came with `token`, unless the old process has withdrawn it.
    pub fn take_commit(&self, token: BorrowedFd<'_>) -> io::Result<()> {
        if !take_token(token) {
            return Err(self.receive().err().unwrap_or_else(unexpected));
        }
        // The old process does not need this to find out. It only saves that one its wait.
        let _ = self.send(&Message::Done, &[]);
        Ok(())
    }

    /// Shows the other process that nothing more will come, even if a blocked loop still has a clone.
    pub fn end(self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Write);
    }

    /// Tells the other process why the restart is off, if it is still listening.
    pub fn refuse(&mut self, why: impl ToString) {
        self.set_timeout(LAST_WORD);
        if let Ok(frame) = Message::Refuse(why.to_string()).to_frame(0) {
            let _ = self.write_all(&frame);
        }
    }
}

impl Read for &Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.call(|_| (&*self.socket).read(buffer))
    }
}

/// Whether this process is the one that gets the commit's one byte.
fn take_token(token: BorrowedFd<'_>) -> bool {
    loop {
        match driver::receive(token, &mut [0]) {
            Err(error)
                if error.kind() != io::ErrorKind::WouldBlock && driver::is_transient(&error) => {}
            outcome => return matches!(outcome, Ok(1)),
        }
    }
}

/// The error for a message that the protocol does not have at this point.
pub(super) fn unexpected() -> io::Error {
    invalid("the other process sent a message out of turn")
}

/// Says what a socket's error means in a restart.
fn name_cause(error: io::Error) -> io::Error {
    use io::ErrorKind::{ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
    match error.kind() {
        WouldBlock => io::Error::new(TimedOut, "the other process did not answer in time"),
        kind @ (UnexpectedEof | ConnectionReset) => {
            io::Error::new(kind, "the other process has gone")
        }
        _ => error,
    }
}
