//! Random sequences of operations from both ends, held to the promises about order, closing,
//! pausing and memory.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use handbell::prelude::*;
use handbell::testing::TestLoop;
use proptest::prelude::*;

use suite::rig::*;

const HIGH_WATER: usize = 50_000;
const MAX_OUTPUT: usize = 600_000;
const LARGEST: usize = 300_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Send(usize),
    Pause,
    Resume,
    Shutdown,
    Close,
    Abort,
    PeerSends(usize),
    PeerStalls,
    PeerReads,
    PeerHalfCloses,
    PeerResets,
}

fn step() -> impl Strategy<Value = Step> {
    let size = || prop_oneof![1..100usize, 1..LARGEST];
    prop_oneof![
        8 => size().prop_map(Step::Send),
        8 => size().prop_map(Step::PeerSends),
        12 => prop::sample::select(&[Step::Pause, Step::Resume, Step::PeerStalls, Step::PeerReads]),
        2 => prop::sample::select(&[Step::Shutdown, Step::Close, Step::PeerHalfCloses]),
        1 => prop::sample::select(&[Step::Abort, Step::PeerResets]),
    ]
}

#[derive(Default)]
struct Seen {
    input: Vec<u8>,
    eofs: usize,
    closes: usize,
    paused: bool,
    closed_here: bool,
    backed_up: bool,
}

/// Panics, which fails the test, if a callback comes when it must not.
fn observer(seen: Rc<RefCell<Seen>>) -> impl Handler {
    Script::new(move |on, _| {
        let mut seen = seen.borrow_mut();
        assert_eq!(seen.closes, 0, "{on:?} after on_close");
        assert!(!seen.closed_here || matches!(on, On::Close(_)), "{on:?} after close");
        assert!(
            !matches!(on, On::Message(_) | On::Eof) || (!seen.paused && seen.eofs == 0),
            "{on:?}"
        );
        match on {
            On::Message(input) => seen.input.extend(input.take_all()),
            On::Eof => seen.eofs += 1,
            On::Close(_) => seen.closes += 1,
            On::HighWater => seen.backed_up = true,
            On::WriteComplete => seen.backed_up = false,
            _ => {}
        }
        Ok(())
    })
}

proptest! {
    #![proptest_config(suite::seeded(300))]

    #[test]
    fn any_sequence_keeps_the_promises(mut steps in prop::collection::vec(step(), 0..30)) {
        steps.extend([Step::PeerReads, Step::Resume, Step::PeerHalfCloses, Step::Close]);
        let source = suite::pattern(7, 30 * LARGEST);
        let (test, seen) = (TestLoop::new(), Rc::new(RefCell::new(Seen::default())));
        let limits = Limits::new().high_water(HIGH_WATER).max_output(MAX_OUTPUT);
        let client = test.connect_with(limits, observer(seen.clone()));
        let act = |work: &dyn Fn(&mut TcpConnection)| test.with(|cx| cx.connection(client.id()).iter_mut().for_each(work));
        let (mut sent, mut peer_sent) = (0, 0);
        let (mut ended, mut peer_ended, mut stalled, mut broken) = (false, false, false, false);

        for &step in &steps {
            let heard_before = seen.borrow().input.len();
            let held = stalled && seen.borrow().backed_up;
            match step {
                Step::Send(len) => {
                    act(&|conn| conn.send(&source[sent..][..len]));
                    sent += if ended { 0 } else { len };
                }
                Step::Pause | Step::Resume => {
                    seen.borrow_mut().paused = step == Step::Pause;
                    act(&|conn| if step == Step::Pause { conn.pause_read() } else { conn.resume_read() });
                }
                Step::Shutdown => act(&|conn| conn.shutdown()),
                Step::Close => {
                    seen.borrow_mut().closed_here = true;
                    act(&|conn| conn.close());
                }
                Step::Abort => act(&|conn| conn.abort()),
                Step::PeerSends(_) if peer_ended => {}
                Step::PeerSends(len) => {
                    client.send(&source[peer_sent..][..len]);
                    peer_sent += len;
                    prop_assert!(!held || seen.borrow().input.len() == heard_before, "read above the mark");
                }
                Step::PeerStalls => client.stall(),
                Step::PeerReads => client.resume(),
                Step::PeerHalfCloses => client.half_close(),
                Step::PeerResets => client.reset(),
            }
            stalled = step == Step::PeerStalls || (stalled && step != Step::PeerReads);
            ended |= matches!(step, Step::Shutdown | Step::Close);
            peer_ended |= step == Step::PeerHalfCloses;
            broken |= matches!(step, Step::Abort | Step::PeerResets);
            act(&|conn| assert!(conn.queued_bytes() as usize <= MAX_OUTPUT + LARGEST));

            let seen = seen.borrow();
            prop_assert!(!broken || seen.closes == 1, "still open after a reset");
            if !(seen.paused || seen.backed_up || seen.closed_here || seen.closes > 0) {
                prop_assert_eq!((seen.input.len(), seen.eofs), (peer_sent, peer_ended.into()), "input is stranded");
            }
        }

        test.advance(Duration::from_secs(120));
        let (seen, received, reason) = (seen.borrow(), client.take_bytes(), client.close_reason().unwrap());
        prop_assert_eq!(seen.closes, 1);
        prop_assert!(source[..peer_sent].starts_with(&seen.input) && source[..sent].starts_with(&received));
        prop_assert!(seen.eofs == 0 || seen.input.len() == peer_sent, "the end overtook input");
        prop_assert!(reason.is_clean() || broken || reason.kind() == CloseKind::OutputLimit, "{}", reason);
        let peer_left = steps.contains(&Step::PeerResets);
        prop_assert!(!reason.is_clean() || peer_left || received.len() == sent, "a clean close lost output");
    }
}
