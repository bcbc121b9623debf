//! `ParkedLoops`: holds loops still, so that they run nothing but the jobs that they are given.

use std::io;
use std::sync::mpsc;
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
            driver::contain(cx, "a restart", job).into_iter().for_each(|it| _ = sender.send(it));
        };
        (run, Self(result))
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
            match target.queue_in_loop(|cx| jobs.into_iter().for_each(|job| job(cx))) {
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

    /// Has the loops run their posts, and the posts that those make, for up to `most`. After that, a
    /// broadcast has reached all of them or none, unless other threads have kept posting throughout.
    pub fn finish_posts(&self, most: Duration, deadline: Option<Instant>) -> io::Result<()> {
        let mut give_up = None;
        loop {
            let round: Vec<_> =
                (0..self.count()).map(|it| self.run(it, driver::run_posts)).collect();
            let mut any_ran = false;
            for ran in round {
                any_ran |= ran.wait(deadline)?;
            }
            // The time counts from when the slowest loop has stopped.
            if !any_ran || *give_up.get_or_insert_with(|| Instant::now() + most) <= Instant::now() {
                return Ok(());
            }
        }
    }
}
