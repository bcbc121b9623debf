//! The methods of `Reply` that put the answer off until the route has returned.

use handbell_core::WorkerPool;
use handbell_net::Conn;

use super::later::Notice;
use super::{LaterReply, Reply};
use crate::proto::Status;

impl Reply<'_> {
    /// Lets the route return now and answer later. The connection's next request waits for this
    /// reply, so pipelined replies keep their order. After any [timeout](Self::timeout), the
    /// client gets 504.
    ///
    /// `start` gets the [`LaterReply`], and the connection, through which it can dial or reach the loop.
    ///
    /// The later reply starts with this one's status and headers. A header that it sets replaces
    /// those of the same name, except for `Set-Cookie` and `Vary`, which add up. The server's own
    /// errors, such as 500 and 504, have none of them.
    pub fn later(mut self, start: impl FnOnce(LaterReply, &mut Conn)) {
        self.defer();
        let watch = self.exchange.interrupts.watch(self.conn.context());
        start(LaterReply::new(&mut self.conn, self.exchange.serial(), watch), &mut self.conn);
    }

    /// Runs the blocking `job` on one of `workers`, and then `answer` with its result on the
    /// connection's loop. The client gets 503 if the workers' queue is full, and 500 if the job
    /// panics. The status, the headers and the timeout are as for [`later`](Self::later).
    pub fn offload<T: Send + 'static>(
        mut self,
        workers: &WorkerPool,
        job: impl FnOnce() -> T + Send + 'static,
        answer: impl FnOnce(T, Reply) + Send + 'static,
    ) {
        let (conn, serial) = (self.conn.handle(), self.exchange.serial());
        let submitted = workers.submit(self.conn.context(), job, move |outcome, _| {
            let answer = Box::new(|reply: Reply| match outcome {
                Ok(value) => answer(value, reply),
                Err(error) => log::error!("cannot answer a request: {error}"),
            });
            // This fails only if the connection has gone.
            let _ = conn.notify(Notice::Reply(serial, answer));
        });
        match submitted {
            Ok(()) => self.defer(),
            Err(_) => self.own_error(Status::SERVICE_UNAVAILABLE),
        }
    }

    fn defer(&mut self) {
        self.exchange.defer_reply();
        if let Some(draft) = self.draft() {
            self.exchange.extras().draft = Some(draft);
        }
        if let Some(extras) = &mut self.exchange.extras {
            extras.start_reply_timeout(&mut self.conn);
        }
    }
}
