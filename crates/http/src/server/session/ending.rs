//! How a session ends an exchange, with a reply of its own if need be, and ends its connection.

use std::io;

use handbell_net::{CloseKind, CloseReason, TcpConnection};

use super::Session;
use crate::proto::head_buffer::HeadBuffer;
use crate::proto::{Refusal, Status};
use crate::server::exchange::Progress;
use crate::server::{Reply, extras};

impl Session {
    /// Sends 500 if the user's code dropped the reply, and closes the connection if its last reply
    /// is complete. It does nothing while a reply is deferred or streaming.
    #[inline]
    pub fn finish_exchange(&mut self, conn: &mut TcpConnection, buffer: &mut HeadBuffer) {
        if self.exchange.progress() == Progress::Unanswered {
            Reply::new(conn, &mut self.exchange, buffer).error(Status::INTERNAL_SERVER_ERROR);
        }
        if self.exchange.should_close(self.is_mid_request()) {
            self.close(conn);
        }
    }

    /// Sends the refusal and closes in order, so that a client that is still sending can read it.
    /// If the request has a reply already, no second one is sent, and an unfinished one is aborted.
    #[cold]
    pub fn refuse(
        &mut self,
        conn: &mut TcpConnection,
        buffer: &mut HeadBuffer,
        refusal @ Refusal(status, why): Refusal,
    ) {
        let (kind, error_kind) = kinds_of(refusal);
        let reason = CloseReason::because(kind, io::Error::new(error_kind, why));
        if self.exchange.progress() == Progress::Streaming {
            conn.protocol().abort_with(reason.clone());
        } else if !self.exchange.has_replied_early() {
            self.exchange.close_after_reply();
            // If the user's hook panics, the refusal goes without its headers.
            let _ = extras::begin_exchange(conn, &mut self.exchange, buffer, None);
            Reply::new(conn, &mut self.exchange, buffer).send_error(status, Some(why));
        }
        conn.protocol().close_with(reason);
        self.close(conn);
    }

    /// Ends a connection on which nothing has happened for too long. A body that ends with the
    /// connection would look complete after an orderly close, so an unfinished stream is reset.
    pub fn close_as_idle(&mut self, conn: &mut TcpConnection) {
        if self.exchange.progress() == Progress::Streaming {
            let why = "the client had ended its output, and the reply sent nothing more";
            let cause = io::Error::new(io::ErrorKind::TimedOut, why);
            conn.protocol().abort_with(CloseReason::because(CloseKind::Idle, cause));
        } else {
            conn.close_as_idle();
        }
        self.close(conn);
    }

    pub fn close(&mut self, conn: &mut TcpConnection) {
        self.exchange.close();
        self.exchange.interrupts.report_closed();
        if conn.is_shutting_down() {
            // The client can see which of its requests have no reply, so it needs no reset.
            conn.protocol().send_last(&[]);
        }
        conn.close();
    }
}

/// What the connection's reason says of a refusal.
fn kinds_of(refusal: Refusal) -> (CloseKind, io::ErrorKind) {
    match refusal {
        Refusal::ENDED_EARLY => (CloseKind::Truncated, io::ErrorKind::UnexpectedEof),
        Refusal(Status::REQUEST_TIMEOUT, _) => (CloseKind::PeerTimeout, io::ErrorKind::TimedOut),
        Refusal(Status::INTERNAL_SERVER_ERROR, _) => (CloseKind::Panicked, io::ErrorKind::Other),
        _ => (CloseKind::Protocol, io::ErrorKind::InvalidData),
    }
}
