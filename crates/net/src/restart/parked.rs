//! `ParkedLoops`: holds loops still, so that they run nothing but the jobs that they are given.

use std::io;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use handbell_core::{Context, LoopHandle, driver};

type Job = Box<dyn FnOnce(&mut Context) + Send>;

/// The loops go on when this is dropped, once they have run every job that they were given.
pub(super) struct ParkedLoops {
    loops: Vec<mpsc::Sender<Job>>,
}

/// The result of a job that has been given to a loop.
pub(super) struct Pending<R>(mpsc::Receiver<R>);

impl<R: Send + 'static> Pending<R> {
    /// Makes a closure that runs `job`, and the way to wait for its result.
    pub fn new(
        job: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> (impl FnOnce(&mut Context) + Send + 'static, Self) {
        let (sender, result) = mpsc::channel();
        let run = move |cx: &mut Context| {
            if let Some(result) = driver::contain(cx, "a restart", job) {
                let _ = sender.send(result);
            }
        };
        (run, Self(result))
    }

    /// Queues `job` on `target`, or runs it now if `here` is that loop.
    pub fn on(
        target: &LoopHandle,
        here: Option<&mut Context>,
        job: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Self {
        let (job, pending) = Self::new(job);
        // If the loop has quit, the wait says so.
        let _ = match here {
            Some(cx) => target.run_in_loop(cx, job),
            None => target.queue_in_loop(job),
        };
        pending
    }

    pub fn wait(self, deadline: Option<Instant>) -> io::Result<R> {
        let left =
            deadline.map_or(Duration::MAX, |it| it.saturating_duration_since(Instant::now()));
        self.0.recv_timeout(left).map_err(|error| match error {
            mpsc::RecvTimeoutError::Timeout => {
                io::Error::new(io::ErrorKind::TimedOut, "a callback kept a loop busy for too long")
            }
            mpsc::RecvTimeoutError::Disconnected => {
                io::Error::other("a loop has quit, or a callback panicked")
            }
        })
    }
}

impl ParkedLoops {
    /// Asks each of `loops` that has not quit to stop at its next functor. The first must not have.
    pub fn new(loops: &[LoopHandle]) -> io::Result<Self> {
        let mut parked = Vec::new();
        for (index, target) in loops.iter().enumerate() {
            let (sender, jobs) = mpsc::channel::<Job>();
            let park = |cx: &mut Context| {
                jobs.into_iter().for_each(|job| job(cx));
                driver::excuse_delay(cx);
            };
            match target.queue_in_loop(park) {
                Ok(()) => parked.push(sender),
                Err(quit) if index == 0 => return Err(quit.into()),
                Err(_) => {}
            }
        }
        Ok(Self { loops: parked })
    }

    pub fn count(&self) -> usize {
        self.loops.len()
    }

    /// Gives the `index`th loop a job. It runs even if nobody waits for the result.
    pub fn run<R: Send + 'static>(
        &self,
        index: usize,
        job: impl FnOnce(&mut Context) -> R + Send + 'static,
    ) -> Pending<R> {
        let (job, pending) = Pending::new(job);
        let _ = self.loops[index].send(Box::new(job));
        pending
    }

    /// Has the loops run all the posts that wait for them, and then for up to `most` the posts that
    /// are made meanwhile. After that, a broadcast has reached all of them or none, unless posts
    /// have kept coming throughout.
    pub fn finish_posts(&self, most: Duration, deadline: Option<Instant>) -> io::Result<()> {
        // A loop that has yet to stop can still post to one that has.
        self.run_on_each(deadline, |_| false)?;
        // A round runs only a turn's share of the posts, so a marker goes to the end of each queue.
        let markers = Arc::new(());
        let marker = markers.clone();
        self.run_on_each(deadline, move |cx| cx.handle().queue_in_loop(|_| drop(marker)).is_ok())?;
        while Arc::strong_count(&markers) > 1 {
            self.run_on_each(deadline, driver::run_posts)?;
        }
        let give_up = Instant::now() + most;
        while self.run_on_each(deadline, driver::run_posts)? && Instant::now() < give_up {}
        Ok(())
    }

    /// Waits until every loop has run `job`, and returns whether it gave `true` on any.
    pub fn run_on_each(
        &self,
        deadline: Option<Instant>,
        job: impl FnOnce(&mut Context) -> bool + Clone + Send + 'static,
    ) -> io::Result<bool> {
        let round: Vec<_> = (0..self.count()).map(|index| self.run(index, job.clone())).collect();
        round.into_iter().try_fold(false, |any, pending| Ok(any | pending.wait(deadline)?))
    }
}
