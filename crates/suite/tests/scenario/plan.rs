//! What one scenario does. It follows from the seed alone.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use handbell::peers::{PeerLimits, Rate};
use handbell::proxy_protocol::ProxyVersion;
use handbell::{Backend, Limits};

use crate::wire::LONGEST;

/// A deadline that no scenario reaches, so that a connection which is stuck fails the test.
pub const NEVER: Duration = Duration::from_secs(600);

/// Bytes each second. These make connections wait often, and never for long.
const RATES: [u64; 2] = [5_000_000, 40_000_000];

/// A rate whose burst is two milliseconds' worth.
pub fn rate(bytes: u64) -> Rate {
    Rate::per_second(bytes).burst(bytes / 500)
}

/// `None` leaves a limit out of the scenario's reach.
#[derive(Clone, Debug)]
pub struct Settings {
    pub backend: Backend,
    pub threads: usize,
    pub tls: bool,
    pub connections: usize,
    pub send_buffer: Option<usize>,
    pub budget: Option<usize>,
    pub high_water: usize,
    pub pause_at_high_water: bool,
    pub max_output: Option<usize>,
    pub max_input: Option<usize>,
    pub idle: Option<Duration>,
    pub write_stall: Option<Duration>,
    pub linger: Option<Duration>,
    pub hold: Option<Duration>,
    /// Each peer sends a PROXY header, in two writes that are cut this far into it.
    pub header: Option<(ProxyVersion, usize)>,
    /// The bytes each second that all the connections together may read, and may write.
    pub peer_rates: [Option<u64>; 2],
    /// Bit `n` says whether a connection's `n`th handler reads through an async connection.
    pub async_handlers: u64,
    /// Each connection's first handler subscribes to a topic.
    pub subscribes: bool,
    /// Each peer reaches the server through a relay, whose sides have this high-water mark.
    pub relay: Option<usize>,
}

/// Something that is done to one side of a relay.
#[derive(Clone, Copy, Debug)]
pub enum RelayAct {
    Pause,
    Resume,
    ThrottleReads(Option<u64>),
    ThrottleWrites(Option<u64>),
}

/// A way for a handler to send.
#[derive(Clone, Copy, Debug)]
pub enum Via {
    Copy,
    Owned,
    Static,
    Shared,
    Frame,
    File,
}

/// What a handler does with its input.
#[derive(Clone, Copy, Debug, Default)]
pub enum Reading {
    #[default]
    Echo,
    /// It echoes, but leaves its input while the output is full.
    EchoUntilFull,
    Discard,
    /// It leaves up to this many bytes unread.
    Leave(usize),
}

/// Something that a handler does.
#[derive(Clone, Copy, Debug)]
pub enum Act {
    Send(Via, usize),
    Read(Reading),
    Pause,
    Resume,
    /// Sets a rate of its own, or with `None` removes it.
    ThrottleReads(Option<u64>),
    ThrottleWrites(Option<u64>),
    Hold,
    /// A task of the connection's sleeps, and then sends a record of this length.
    Task(Duration, usize),
    HandOver,
    /// The number picks one of the server's loops, or the one outside it.
    Move(usize),
    SetTimer(u32, Duration),
    CancelTimer(u32),
    Block(Duration),
    Shutdown,
    Close,
    Abort,
    AbortAfterDrain,
    Fail,
    Panic,
}

/// The callback in which a handler acts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Notify,
    Open,
    Message,
    Timer,
    WriteComplete,
    HighWater,
    Eof,
    Shutdown,
}

/// Something that happens to one connection.
#[derive(Clone, Debug)]
pub enum ConnStep {
    Handler(When, Vec<Act>),
    PeerSends(usize),
    PeerStalls(bool),
    PeerHalfCloses,
    PeerResets,
    HandleSends(usize),
    Publish(usize),
    HandleShutsDown,
    HandleCloses,
    HandleAborts,
    /// A new thread sends records of these lengths through the oldest hold, and drops it.
    Reply(Vec<usize>),
}

#[derive(Clone, Debug)]
pub enum Step {
    Conn(usize, ConnStep),
    Wait(Duration),
    BlockLoop(usize, Duration),
    QuitOutsideLoop,
    /// The number picks one of the sides of all the relays.
    Relay(usize, RelayAct),
    /// A new server takes over, unless a shutdown has begun.
    Restart,
    Shutdown(Duration),
}

pub struct Plan {
    pub settings: Settings,
    pub steps: Vec<Step>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// One of `choices`, once in `times`.
fn rarely<T: Copy>(rng: &mut Rng, times: u32, choices: &[T]) -> Option<T> {
    (rng.u32(..times) == 0).then(|| pick(rng, choices))
}

fn length(rng: &mut Rng) -> usize {
    let most = pick(rng, &[16, 300, 3000, 70_000, LONGEST]);
    rng.usize(1..=most)
}

fn moment(rng: &mut Rng) -> Duration {
    Duration::from_micros(rng.u64(..4000))
}

impl Settings {
    fn new(rng: &mut Rng) -> Self {
        let short = [3, 10, 40].map(Duration::from_millis);
        Self {
            backend: pick(rng, suite::BACKENDS),
            threads: rng.usize(..4),
            tls: rng.bool(),
            connections: rng.usize(1..=5),
            send_buffer: (rng.u32(..4) > 0).then_some(64 << 10),
            budget: rarely(rng, 4, &[100_000, 500_000]),
            high_water: pick(rng, &[0, 2000, 100_000, 1 << 20]),
            pause_at_high_water: rng.bool(),
            max_output: rarely(rng, 6, &[20_000, 400_000]),
            max_input: rarely(rng, 6, &[1000, 100_000]),
            idle: rarely(rng, 8, &short),
            write_stall: rarely(rng, 8, &short),
            linger: rarely(rng, 4, &short),
            hold: rarely(rng, 8, &short),
            header: rarely(rng, 2, &[ProxyVersion::V1, ProxyVersion::V2])
                .map(|it| (it, rng.usize(..28))),
            peer_rates: [(); 2].map(|()| rarely(rng, 4, &RATES)),
            async_handlers: if rng.bool() { rng.u64(..) } else { 0 },
            subscribes: rng.bool(),
            relay: rarely(rng, 3, &[0, 100_000, 1 << 20]),
        }
    }

    pub fn peer_limits(&self) -> PeerLimits {
        let [read, write] = self.peer_rates.map(|bytes| bytes.map(rate));
        // Without a header or a rate, the server is left with nothing to keep for each peer.
        let most = if self.header.is_some() { self.connections } else { usize::MAX };
        let limits = PeerLimits::new().max_connections(most);
        let limits = read.into_iter().fold(limits, PeerLimits::read_rate);
        write.into_iter().fold(limits, PeerLimits::write_rate)
    }

    pub fn limits(&self) -> Limits {
        Limits::new()
            .high_water(self.high_water)
            .pause_at_high_water(self.pause_at_high_water)
            .max_output(self.max_output.unwrap_or(1 << 30))
            .max_input(self.max_input.unwrap_or(1 << 30))
            .idle_timeout(self.idle)
            .write_stall_timeout(self.write_stall.unwrap_or(NEVER))
            .linger_timeout(self.linger.unwrap_or(NEVER))
            .hold_timeout(self.hold.unwrap_or(NEVER))
    }
}

fn act(rng: &mut Rng) -> Act {
    use Via::{Copy, File, Frame, Owned, Shared, Static};
    match rng.u32(..106) {
        0..34 => Act::Send(pick(rng, &[Copy, Owned, Static, Shared, Frame, File]), length(rng)),
        34..40 => {
            let leave = Reading::Leave(length(rng));
            Act::Read(pick(rng, &[Reading::Echo, Reading::EchoUntilFull, Reading::Discard, leave]))
        }
        40..46 => Act::Pause,
        46..52 => Act::Resume,
        52..58 => Act::Hold,
        58..61 => Act::Task(moment(rng), length(rng)),
        61..67 => Act::HandOver,
        67..81 => Act::Move(rng.usize(..12)),
        81..89 => Act::SetTimer(rng.u32(..3), moment(rng)),
        89..91 => Act::CancelTimer(rng.u32(..3)),
        91..95 => Act::Block(moment(rng)),
        95..98 => pick(rng, &[Act::Shutdown, Act::Close, Act::Close]),
        98..101 => Act::ThrottleReads(rarely(rng, 2, &RATES)),
        101..104 => Act::ThrottleWrites(rarely(rng, 2, &RATES)),
        _ => pick(rng, &[Act::Abort, Act::AbortAfterDrain, Act::Fail, Act::Panic]),
    }
}

fn conn_step(rng: &mut Rng) -> ConnStep {
    use When::{Eof, HighWater, Message, Notify, Open, Shutdown, Timer, WriteComplete};
    match rng.u32(..200) {
        0..90 => {
            let later = [Open, Message, Message, Timer, WriteComplete, HighWater, Eof, Shutdown];
            let when = rarely(rng, 2, &later).unwrap_or(Notify);
            ConnStep::Handler(when, (0..rng.u32(1..=4)).map(|_| act(rng)).collect())
        }
        90..130 => ConnStep::PeerSends(length(rng)),
        130..145 => ConnStep::PeerStalls(rng.u32(..3) > 0),
        145..162 => ConnStep::HandleSends(length(rng)),
        162..175 => ConnStep::Publish(length(rng)),
        175..192 => ConnStep::Reply((0..rng.u32(..6)).map(|_| length(rng)).collect()),
        192..195 => ConnStep::PeerHalfCloses,
        195..197 => ConnStep::PeerResets,
        197 => ConnStep::HandleShutsDown,
        198 => ConnStep::HandleCloses,
        _ => ConnStep::HandleAborts,
    }
}

fn relay_act(rng: &mut Rng) -> RelayAct {
    use RelayAct::{Pause, Resume, ThrottleReads, ThrottleWrites};
    let bytes = rarely(rng, 2, &RATES);
    pick(rng, &[Pause, Resume, ThrottleReads(bytes), ThrottleWrites(bytes)])
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let settings = Settings::new(rng);
        let count = rng.usize(5..40) * settings.connections;
        let step = |_| match rng.u32(..200) {
            0..170 => Step::Conn(rng.usize(..settings.connections), conn_step(rng)),
            170..191 => Step::Wait(moment(rng) / 2),
            191..199 => Step::BlockLoop(rng.usize(..12), 2 * moment(rng)),
            _ => Step::QuitOutsideLoop,
        };
        let mut steps: Vec<_> = (0..count).map(step).collect();
        for _ in 0..settings.relay.map_or(0, |_| rng.usize(..6)) {
            steps.insert(rng.usize(..=count), Step::Relay(rng.usize(..60), relay_act(rng)));
        }
        let deadlines = [Duration::ZERO, Duration::from_millis(10), NEVER, NEVER];
        if let Some(deadline) = rarely(rng, 2, &deadlines) {
            steps.insert(rng.usize(count / 2..=count), Step::Shutdown(deadline));
        }
        if rng.u32(..3) == 0 {
            steps.insert(rng.usize(..=count), Step::Restart);
        }
        Self { settings, steps }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.settings)?;
        self.steps.iter().enumerate().try_for_each(|(at, step)| writeln!(f, "{at:4} {step:?}"))
    }
}
