//! The loop, and what runs on it.

use super::*;

implements!(Backend: Debug + Default + Display + FromStr + Hash + Copy + Eq + Send + Sync);
values! { Backend:
    Auto, Uring, Epoll, Poll, Select
}
values! { Backend: Kqueue }

implements!(Interest: Debug + Hash + Copy + Eq + Send + Sync);
values! { Interest:
    None, Read, Write, ReadWrite
}

implements!(PanicPolicy: Debug + Default + Hash + Copy + Eq + Send + Sync);
values! { PanicPolicy:
    Contain, Stop
}

implements!(Signal: Debug + Hash + Copy + Eq + Send + Sync);
values! { Signal:
    HangUp, Interrupt, Quit, Terminate, User1, User2, Child, WindowChange
}
methods! { signal, Signal:
    fn number(this: Signal) -> i32;
}

implements!(Trigger: Debug + Default + Hash + Copy + Eq + Send + Sync);
values! { Trigger:
    Level, Edge, OneShot, Exclusive
}

implements!(Turn: Debug + Hash + Copy + Eq + Send + Sync);
values! { Turn:
    Idle, Busy, Quit
}

implements!(WorkerError: Clone + std::error::Error + Eq + Send + Sync);
values! { WorkerError:
    Full, Panicked(String::new()), LoopClosed
}

implements!(Channel<File>: Debug + Send + Sync);
methods! { channel, Channel:
    fn new[F: AsFd + 'static](fd: F) -> Channel<F>;
    fn interest[F: AsFd + 'static](this: Channel<F>, interest: Interest) -> Channel<F>;
    fn trigger[F: AsFd + 'static](this: Channel<F>, trigger: Trigger) -> Channel<F>;
    fn timeout[F: AsFd + 'static](this: Channel<F>, timeout: Duration) -> Channel<F>;
    fn register[F: AsFd + 'static](
        this: Channel<F>, cx: &mut Context,
        callback: impl FnMut(&F, Event, &mut Context) + 'static) -> io::Result<ChannelId>;
}

implements!(ChannelId: Debug + Hash + Copy + Eq + Send + Sync);

implements!(Context: ContextExt + Debug);
methods! { context, Context:
    fn set_interest(this: &mut Context, channel: ChannelId, interest: Interest) -> io::Result<()>;
    fn remove_channel(this: &mut Context, channel: ChannelId);
    fn now(this: &Context) -> Instant;
    fn handle(this: &Context) -> LoopHandle;
    fn backend(this: &Context) -> Backend;
    fn quit(this: &mut Context);
    fn defer(this: &mut Context, task: impl FnOnce(&mut Context) + 'static);
    fn before_sleep(this: &mut Context, hook: impl FnMut(&mut Context) + 'static);
    fn after_wake(this: &mut Context, hook: impl FnMut(&mut Context) + 'static);
    fn on_signal(
        this: &mut Context, signal: Signal,
        callback: impl FnMut(&mut Context) + 'static) -> io::Result<ChannelId>;
    fn run_at(this: &mut Context, time: Instant, callback: impl FnOnce(&mut Context) + 'static) -> TimerId;
    fn run_after(this: &mut Context, delay: Duration, callback: impl FnOnce(&mut Context) + 'static) -> TimerId;
    fn run_every(this: &mut Context, period: Duration, callback: impl FnMut(&mut Context) + 'static) -> TimerId;
    fn cancel(this: &mut Context, timer: TimerId);
}

implements!(Event: Debug + Copy + Send + Sync);
methods! { event, Event:
    fn channel(this: &Event) -> ChannelId;
    fn is_readable(this: &Event) -> bool;
    fn is_writable(this: &Event) -> bool;
    fn is_peer_closed(this: &Event) -> bool;
    fn is_hang_up(this: &Event) -> bool;
    fn is_error(this: &Event) -> bool;
    fn is_timeout(this: &Event) -> bool;
}

implements!(EventLoop: Debug);
methods! { event_loop, EventLoop:
    fn new() -> io::Result<EventLoop>;
    fn builder() -> LoopBuilder;
    fn context['s](this: &'s mut EventLoop) -> &'s mut Context;
    fn handle(this: &EventLoop) -> LoopHandle;
    fn run(this: &mut EventLoop) -> io::Result<()>;
    fn run_once(this: &mut EventLoop, wait: Option<Duration>) -> io::Result<Turn>;
}

implements!(EventLoopThread: Debug + Send + Sync);
methods! { event_loop_thread, EventLoopThread:
    fn handle(this: &EventLoopThread) -> LoopHandle;
    fn stop(this: EventLoopThread) -> io::Result<()>;
}

implements!(LoopBuilder: Clone + Debug + Send + Sync);
methods! { loop_builder, LoopBuilder:
    fn backend(this: LoopBuilder, backend: Backend) -> LoopBuilder;
    fn busy_poll(this: LoopBuilder, spin: Duration) -> LoopBuilder;
    fn on_panic(this: LoopBuilder, on_panic: PanicPolicy) -> LoopBuilder;
    fn turn_budget(this: LoopBuilder, callbacks: usize) -> LoopBuilder;
    fn slow_turn(this: LoopBuilder, slow_turn: Duration) -> LoopBuilder;
    fn build(this: LoopBuilder) -> io::Result<EventLoop>;
    fn spawn[T: Send + 'static](
        this: LoopBuilder, name: &str,
        setup: impl FnOnce(&mut Context) -> io::Result<T> + Send + 'static) -> io::Result<(EventLoopThread, T)>;
}

implements!(LoopClosed: std::error::Error + Copy + Eq + Send + Sync);

implements!(LoopHandle: Clone + Debug + Eq + Send + Sync);
methods! { loop_handle, LoopHandle:
    fn is_in_loop_thread(this: &LoopHandle) -> bool;
    fn queue_in_loop(this: &LoopHandle, functor: impl FnOnce(&mut Context) + Send + 'static) -> Result<(), LoopClosed>;
    fn run_in_loop(
        this: &LoopHandle, caller: &mut Context,
        functor: impl FnOnce(&mut Context) + Send + 'static) -> Result<(), LoopClosed>;
    fn quit(this: &LoopHandle);
    fn run_at(
        this: &LoopHandle, time: Instant,
        callback: impl FnOnce(&mut Context) + Send + 'static) -> Result<TimerId, LoopClosed>;
    fn run_after(
        this: &LoopHandle, delay: Duration,
        callback: impl FnOnce(&mut Context) + Send + 'static) -> Result<TimerId, LoopClosed>;
    fn run_every(
        this: &LoopHandle, period: Duration,
        callback: impl FnMut(&mut Context) + Send + 'static) -> Result<TimerId, LoopClosed>;
    fn cancel(this: &LoopHandle, timer: TimerId);
}

implements!(LoopState<Rc<()>>: Clone + Debug + Send + Sync);
methods! { loop_state, LoopState:
    fn new[S: 'static](
        loops: &[LoopHandle],
        make: impl Fn(&mut Context, &LoopState<S>) -> S + Send + Sync + 'static) -> LoopState<S>;
    fn loops['s, S: 'static](this: &'s LoopState<S>) -> &'s [LoopHandle];
    fn with[S: 'static, R](this: &LoopState<S>, cx: &mut Context, work: impl FnOnce(&mut S, &mut Context) -> R) -> R;
    fn queue_in_loop[S: 'static](
        this: &LoopState<S>, target: &LoopHandle,
        work: impl FnOnce(&mut S, &mut Context) + Send + 'static) -> Result<(), LoopClosed>;
    fn broadcast[S: 'static](
        this: &LoopState<S>,
        work: impl FnOnce(&mut S, &mut Context) + Clone + Send + 'static) -> Result<(), LoopClosed>;
}

implements!(TimerId: Debug + Hash + Copy + Eq + Send + Sync);

implements!(UnknownBackend: Clone + std::error::Error + Eq + Send + Sync);

implements!(WorkerPool: Clone + Debug + Send + Sync);
methods! { worker_pool, WorkerPool:
    fn new(threads: usize, capacity: usize) -> io::Result<WorkerPool>;
    fn submit[T: Send + 'static](
        this: &WorkerPool, cx: &mut Context,
        job: impl FnOnce() -> T + Send + 'static,
        done: impl FnOnce(Result<T, WorkerError>, &mut Context) + 'static) -> Result<(), WorkerError>;
}
