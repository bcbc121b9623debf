//! The workloads that need no example, and so run inside this process: posts, timers, moves and topics.

use std::pin::Pin;
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use std::{hint, thread};

use anyhow::{Result, bail, ensure};
use handbell::EventLoop;
use load::Core;
use tokio::runtime::{self, Runtime};
use tokio::time::{Sleep, sleep};

use crate::moves;
use crate::outcome::Sample;
use crate::process::cpu_time_of;
use crate::publish::Publishing;
use crate::stage::Stage;

/// So many operations are timed together. The latency that is reported is a batch's.
const BATCH: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Library {
    Handbell,
    Tokio,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Job {
    /// One thread sends closures, each with a number in it, to a loop on another core.
    Posts,
    /// A random one of the pending timers is cancelled, and another is set.
    Timers {
        pending: usize,
    },
    /// A connection moves to the other of two loops.
    Moves,
    Publish(Publishing),
}

type Batch = Box<dyn FnMut() -> Result<()>>;

pub struct Local {
    batch: Batch,
    per_batch: usize,
}

impl Local {
    pub fn open(stage: &Stage, library: Library, job: Job) -> Result<Self> {
        let cores = stage.server_cores.clone();
        let per_batch = if let Job::Publish(it) = job { it.per_batch() } else { BATCH };
        let batch = match (library, job) {
            (Library::Handbell, Job::Posts) => handbell_posts(cores)?,
            (Library::Tokio, Job::Posts) => tokio_posts(cores)?,
            (Library::Handbell, Job::Timers { pending }) => handbell_timers(pending)?,
            (Library::Tokio, Job::Timers { pending }) => tokio_timers(pending)?,
            (Library::Handbell, Job::Moves) => Box::new(moves::batch(cores, BATCH)?),
            (Library::Handbell, Job::Publish(it)) => Box::new(it.start(&stage.all_cores())?),
            (Library::Tokio, Job::Moves | Job::Publish(_)) => {
                bail!("only handbell takes part in this")
            }
        };
        Ok(Self { batch, per_batch })
    }

    /// The CPU time is the whole process's, so for posts it includes the sender's.
    pub fn sample(&mut self, stage: &Stage, length: Duration) -> Result<Sample> {
        let allowed = Core::allowed()?;
        Core::pin(&stage.client_cores)?;
        (self.batch)()?;
        let (before, start) = (cpu_time_of(std::process::id())?, Instant::now());
        let mut times = Vec::new();
        while start.elapsed() < length {
            let began = Instant::now();
            (self.batch)()?;
            times.push(began.elapsed());
        }
        let (elapsed, cpu) = (start.elapsed(), cpu_time_of(std::process::id())? - before);
        Core::pin(&allowed)?;
        times.sort();
        let (messages, p99) =
            ((times.len() * self.per_batch) as f64, times[times.len() * 99 / 100]);
        Ok(Sample { messages, cpu, elapsed, slack: Duration::ZERO, p99 })
    }
}

fn handbell_posts(cores: Vec<Core>) -> Result<Batch> {
    let (thread, ()) = EventLoop::builder().spawn("posts", move |_| Core::pin(&cores))?;
    Ok(Box::new(move || {
        let (handle, (finish, finished)) = (thread.handle(), mpsc::channel());
        for number in 1..BATCH {
            handle.queue_in_loop(move |_| _ = hint::black_box(number))?;
        }
        handle.queue_in_loop(move |_| _ = finish.send(()))?;
        Ok(finished.recv()?)
    }))
}

fn tokio_runtime() -> Result<Runtime> {
    Ok(runtime::Builder::new_current_thread().enable_all().build()?)
}

/// A channel of closures, taken many at a time, which is cheaper than spawning a task for each.
fn tokio_posts(cores: Vec<Core>) -> Result<Batch> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel::<Box<dyn FnOnce() + Send>>();
    let runtime = tokio_runtime()?;
    thread::spawn(move || {
        Core::pin(&cores).expect("these cores are ours");
        runtime.block_on(async {
            let mut posts = Vec::new();
            while receiver.recv_many(&mut posts, 1024).await > 0 {
                posts.drain(..).for_each(|post| post());
            }
        });
    });
    Ok(Box::new(move || {
        let (finish, finished) = mpsc::channel();
        for number in 1..BATCH {
            let sent = sender.send(Box::new(move || _ = hint::black_box(number)));
            ensure!(sent.is_ok(), "the runtime has stopped");
        }
        let _ = sender.send(Box::new(move || _ = finish.send(())));
        Ok(finished.recv()?)
    }))
}

fn delay() -> Duration {
    Duration::from_millis(fastrand::u64(600_000..1_200_000))
}

fn handbell_timers(pending: usize) -> Result<Batch> {
    let set = |cx: &mut handbell::Context, number: usize| {
        cx.run_after(delay(), move |_| _ = hint::black_box(number))
    };
    let mut event_loop = EventLoop::new()?;
    let mut timers: Vec<_> = (0..pending).map(|number| set(event_loop.context(), number)).collect();
    Ok(Box::new(move || {
        let cx = event_loop.context();
        for _ in 0..BATCH {
            let number = fastrand::usize(..pending);
            cx.cancel(timers[number]);
            timers[number] = set(cx, number);
        }
        Ok(())
    }))
}

/// Each `Sleep` is replaced where it lies, so none is allocated. Its first poll is what sets it.
fn tokio_timers(pending: usize) -> Result<Batch> {
    let set = |timer: &mut Pin<Box<Sleep>>| {
        timer.set(sleep(delay()));
        assert!(timer.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
    };
    let runtime = tokio_runtime()?;
    let entered = runtime.enter();
    let mut timers: Vec<_> = (0..pending).map(|_| Box::pin(sleep(delay()))).collect();
    timers.iter_mut().for_each(set);
    drop(entered);
    Ok(Box::new(move || {
        let _entered = runtime.enter();
        (0..BATCH).for_each(|_| set(&mut timers[fastrand::usize(..pending)]));
        Ok(())
    }))
}
