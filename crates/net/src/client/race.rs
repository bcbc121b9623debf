//! Connects to the first of a name's addresses that answers, with attempts that overlap (RFC 8305).

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use handbell_core::{Channel, ChannelId, Context, Interest, TimerId, driver};
use socket2::Socket;

use super::socket::{check_connected, connect};
use crate::reactor::ConnRef;
use crate::{Address, ConnId};

/// How long an attempt runs alone before the next begins beside it.
const HEAD_START: Duration = Duration::from_millis(250);

type Outcome = io::Result<(Socket, Address)>;
type OnOutcome = Box<dyn FnOnce(&mut ConnRef, Outcome)>;

/// The connection has no socket during the race. Each attempt is a channel of the loop.
struct Race {
    id: ConnId,
    timeout: Duration,
    untried: RefCell<VecDeque<Address>>,
    running: RefCell<Vec<Runner>>,
    /// Begins the next attempt. After the last, it goes on checking that the connection is there.
    timer: Cell<Option<TimerId>>,
    on_outcome: Cell<Option<OnOutcome>>,
}

struct Runner {
    channel: ChannelId,
    socket: Rc<Socket>,
    address: Address,
}

/// Gives `then` the first socket that connects, or else the last error. The race is lost when
/// `timeout` has passed since the last attempt began.
pub(super) fn start(
    conn: &mut ConnRef,
    addresses: &[Address],
    timeout: Duration,
    then: impl FnOnce(&mut ConnRef, Outcome) + 'static,
) {
    let race = Rc::new(Race {
        id: conn.id(),
        timeout,
        untried: RefCell::new(alternate_families(addresses)),
        running: RefCell::default(),
        timer: Cell::new(None),
        on_outcome: Cell::new(Some(Box::new(then))),
    });
    race.advance(conn.cx, io::ErrorKind::AddrNotAvailable.into());
}

/// Keeps the resolver's order within each family, so that a family that is broken costs one delay.
fn alternate_families(addresses: &[Address]) -> VecDeque<Address> {
    let is_ipv4 = |address: &Address| address.as_inet().is_some_and(|inet| inet.is_ipv4());
    let (mut next, mut other): (VecDeque<_>, VecDeque<_>) =
        addresses.iter().cloned().partition(|address| is_ipv4(address) == is_ipv4(&addresses[0]));
    let mut ordered = VecDeque::new();
    while let Some(address) = next.pop_front() {
        ordered.push_back(address);
        std::mem::swap(&mut next, &mut other);
    }
    ordered.extend(other);
    ordered
}

impl Race {
    /// Begins the next attempt, if there is one. If none is left running, `error` is the outcome.
    fn advance(self: &Rc<Self>, cx: &mut Context, mut error: io::Error) {
        let Some(conn) = &mut self.id.find_connecting(cx) else { return self.stop(cx) };
        let mut untried = self.untried.borrow_mut();
        while let Some(address) = untried.pop_front() {
            let Err(failed) = self.begin(conn, &address) else { break };
            error = failed;
            if driver::is_out_of_descriptors(&error) {
                untried.push_front(address);
                break;
            }
        }
        if self.running.borrow().is_empty() {
            self.stop(conn.cx);
            return self.report(conn, Err(error));
        }
        let (race, cx) = (self.clone(), &mut *conn.cx);
        let timer = cx.run_after(HEAD_START, move |cx| race.advance(cx, error));
        if let Some(earlier) = self.timer.replace(Some(timer)) {
            cx.cancel(earlier);
        }
    }

    fn begin(self: &Rc<Self>, conn: &mut ConnRef, address: &Address) -> io::Result<()> {
        conn.set_socket(None, address.clone())?;
        let (socket, race) = (Rc::new(connect(conn.cx, address)?), self.clone());
        let channel = Channel::new(socket.clone())
            .interest(Interest::Write)
            .register(conn.cx, move |_, event, cx| race.judge(cx, event.channel()))?;
        self.running.borrow_mut().push(Runner { channel, socket, address: address.clone() });
        let race = self.clone();
        conn.await_attempt(Some(self.timeout), move |conn, _| race.time_out(conn.cx));
        Ok(())
    }

    /// Acts on the end of the attempt that `channel` watches.
    fn judge(self: &Rc<Self>, cx: &mut Context, channel: ChannelId) {
        let ended = self.running.borrow_mut().extract_if(.., |it| it.channel == channel).next();
        let Runner { socket, address, .. } = ended.expect("a channel is removed with its runner");
        cx.remove_channel(channel);
        if let Err(error) = check_connected(&socket) {
            return self.advance(cx, error);
        }
        self.stop(cx);
        // The channel lets go of the socket only when its callback has returned.
        let race = self.clone();
        cx.defer(move |cx| {
            if let Some(conn) = &mut race.id.find_connecting(cx) {
                let socket = Rc::into_inner(socket).expect("its channel is gone");
                race.report(conn, Ok((socket, address)));
            }
        });
    }

    fn time_out(self: &Rc<Self>, cx: &mut Context) {
        // A busy loop may not have come to the event of a socket that has connected.
        let is_connected = |runner: &&Runner| runner.socket.peer_addr().is_ok();
        let connected = self.running.borrow().iter().find(is_connected).map(|it| it.channel);
        if let Some(channel) = connected {
            self.judge(cx, channel);
        }
        if !self.running.borrow().is_empty() {
            self.stop(cx);
            self.advance(cx, io::ErrorKind::TimedOut.into());
        }
    }

    /// Ends the attempts that are running.
    fn stop(&self, cx: &mut Context) {
        for runner in self.running.take() {
            cx.remove_channel(runner.channel);
        }
        if let Some(timer) = self.timer.take() {
            cx.cancel(timer);
        }
    }

    fn report(&self, conn: &mut ConnRef, outcome: Outcome) {
        conn.forget_attempt();
        if let Some(then) = self.on_outcome.take() {
            then(conn, outcome);
        }
    }
}

#[test]
fn the_families_alternate_from_the_first_address_on() {
    let parse = |text: &str| -> Vec<_> {
        text.split(' ').map(|it| Address::inet(it.parse().unwrap())).collect()
    };
    for (found, tried) in [
        ("[::1]:1 [::1]:2 [::1]:3 127.0.0.1:4", "[::1]:1 127.0.0.1:4 [::1]:2 [::1]:3"),
        ("127.0.0.1:1 [::1]:2 [::1]:3 [::1]:4", "127.0.0.1:1 [::1]:2 [::1]:3 [::1]:4"),
        ("[::1]:1 [::1]:2", "[::1]:1 [::1]:2"),
    ] {
        assert_eq!(alternate_families(&parse(found)), parse(tried));
    }
}
