//! Answers a request with the output of a future.

use handbell_async as task;

use super::{Interrupt, Reply};

impl Reply<'_> {
    /// Runs `future` as a task on the connection's loop, and then calls `answer` with its output.
    /// Neither has to be `Send`. The status, the headers and the timeout are as for
    /// [`later`](Self::later).
    ///
    /// The future is dropped when the connection ends or the reply's [deadline](Self::timeout)
    /// passes, and `answer` then does not run. A task that the future has spawned goes on. A
    /// shutdown waits for both. If the future panics, the client gets 500.
    ///
    /// ```
    /// use std::time::Duration;
    /// use handbell::http::Http;
    /// use handbell::{task, testing::TestLoop};
    ///
    /// async fn think() -> u32 {
    ///     task::sleep(Duration::from_secs(1)).await;
    ///     42
    /// }
    ///
    /// let test = TestLoop::new();
    /// let client = test.connect(Http::new(|_, reply| {
    ///     reply.spawn(think(), |number, reply| reply.text(number.to_string()));
    /// }));
    /// client.send("GET / HTTP/1.1\r\nHost: here\r\n\r\n");
    /// test.advance(Duration::from_secs(1));
    /// assert!(client.take_text().ends_with("42"));
    /// ```
    pub fn spawn<T: 'static>(
        self,
        future: impl Future<Output = T> + 'static,
        answer: impl FnOnce(T, Reply) + 'static,
    ) {
        self.later(|later, conn| {
            let watch = later.watch();
            let running = task::spawn(conn.context(), async move {
                let output = future.await;
                task::with_context(|cx| later.finish_local(cx, |reply| answer(output, reply)));
            });
            watch.on_interrupt(move |interrupt, _| {
                if interrupt == Interrupt::Closed {
                    running.cancel();
                }
            });
        });
    }
}
