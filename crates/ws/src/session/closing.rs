//! How a `Session` ends: the closing handshake, failures and deadlines.

use std::io;

use handbell_net::{CloseKind, CloseReason, PeerFault, TcpConnection};

use super::held::Contents;
use super::{Notified, Phase, Session};
use crate::codec::{self, Opcode, Role};
use crate::{CloseCode, CloseStatus};

impl Session {
    pub fn status(&self) -> CloseStatus {
        let status = self.extra.as_ref().and_then(|extra| extra.status.clone());
        status.unwrap_or_else(|| CloseStatus::abnormal(""))
    }

    /// Returns true once, when the handler is owed `on_closing` because the WebSocket is closing.
    #[inline]
    pub fn take_closing(&mut self) -> bool {
        self.phase > Phase::Open && self.take_owed_closing()
    }

    /// Returns true once, if the handler has had `on_open`.
    pub fn take_owed_closing(&mut self) -> bool {
        let is_owed = self.notified == Notified::Open;
        if is_owed {
            self.notified = Notified::Closing;
        }
        is_owed
    }

    /// Begins the closing handshake, unless it has begun.
    pub fn close(&mut self, conn: &mut TcpConnection, code: CloseCode, reason: &str) {
        if self.phase == Phase::Open && conn.is_open() {
            self.send_close(conn, code, reason);
            self.extra().status = Some(CloseStatus::sent(code, reason));
        }
    }

    fn send_close(&mut self, conn: &mut TcpConnection, code: CloseCode, reason: &str) {
        self.send_owed_pong(conn);
        conn.protocol().send_last(&codec::close_frame(self.role, code, reason));
        self.phase = Phase::Closing;
        self.restart_deadline(conn);
        // The peer's Close frame could not be heard during a pause.
        conn.resume_read();
    }

    /// Acts on the peer's Close frame.
    pub fn peer_closed(&mut self, conn: &mut TcpConnection, code: CloseCode, reason: &str) {
        let peer_began = self.phase == Phase::Open;
        if peer_began {
            self.send_close(conn, code, "");
            self.extra().status = Some(CloseStatus::received(code, reason));
        } else if let Some(status) = &mut self.extra().status {
            status.note_answer();
        }
        self.stop(conn);
        // A client waits for the server to end the TCP connection, as RFC 6455 asks.
        match self.role {
            Role::Server if peer_began => {
                conn.protocol().close_with(CloseReason::new(CloseKind::PeerClosed))
            }
            Role::Server => conn.close(),
            Role::Client => {}
        }
    }

    /// Reads and sends no more frames, and frees what that needed.
    pub fn stop(&mut self, conn: &mut TcpConnection) {
        self.phase = Phase::Closed;
        self.held.with(|held| *held = Contents::default());
        self.held.report(conn);
    }

    /// Acts on the end of the peer's output.
    pub fn input_ended(&mut self, conn: &mut TcpConnection) -> io::Result<()> {
        let (kind, why) = match self.phase {
            Phase::Opening => (
                CloseKind::ConnectFailed,
                "cannot open the WebSocket: the server closed the connection",
            ),
            Phase::Open | Phase::Closing => {
                (CloseKind::Truncated, "the peer left without a Close frame")
            }
            Phase::Closed => {
                conn.close();
                return Ok(());
            }
        };
        self.stop(conn);
        Err(PeerFault::new(kind, io::Error::new(io::ErrorKind::UnexpectedEof, why)).into())
    }

    /// Acts on the deadline of the present phase.
    pub fn deadline_passed(&mut self, conn: &mut TcpConnection) -> io::Result<()> {
        let (kind, why) = match self.phase {
            Phase::Opening => (
                CloseKind::ConnectFailed,
                "cannot open the WebSocket: the server did not answer in time",
            ),
            Phase::Closing => (CloseKind::PeerTimeout, "it did not answer the Close frame"),
            Phase::Open => {
                self.beat(conn);
                return Ok(());
            }
            Phase::Closed => {
                conn.close();
                return Ok(());
            }
        };
        self.stop(conn);
        Err(PeerFault::new(kind, io::Error::new(io::ErrorKind::TimedOut, why)).into())
    }

    /// Pings a silent peer, or gives up on one that has been pinged.
    fn beat(&mut self, conn: &mut TcpConnection) {
        if self.extra().awaits_pong {
            self.extra().status = Some(CloseStatus::abnormal("the peer did not answer a ping"));
            self.stop(conn);
            let cause = io::Error::new(io::ErrorKind::TimedOut, "it did not answer a ping");
            conn.protocol().abort_with(CloseReason::because(CloseKind::PeerTimeout, cause));
        } else {
            self.extra().awaits_pong = true;
            self.send_frame(conn, Opcode::Ping, &[]);
            self.restart_deadline(conn);
        }
    }
}
