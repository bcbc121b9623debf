//! The old process's side of a restart. It runs on a thread of its own, and changes nothing that
//! it cannot undo until the successor has committed.

use std::any::Any;
use std::os::fd::AsFd;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, process, thread};

use handbell_core::driver::Place;
use handbell_core::{Context, LoopHandle};
use parking_lot::Mutex;

use super::convert;
use super::followers::Followers;
use super::format::{Message, OfferedListener, Origin, Version};
use super::link::{Link, unexpected};
use super::parked::{ParkedLoops, Pending};
use super::parts::Settings;
use super::snapshot::Round;
use super::verdict::{Scope, Wanted};
use crate::conn::Pause;
use crate::server::listener::{AcceptedBy, Listener};
use crate::server::start::Listening;
use crate::topics::Freeze;
use crate::{Endpoint, TcpServer};

/// How long the posts that are made after the loops have stopped get to finish.
const TIME_FOR_POSTS: Duration = Duration::from_millis(50);

/// How long connections that can move only at the commit get to finish their work before the pause.
const TIME_FOR_WORK: Duration = Duration::from_millis(250);

/// How often that work is looked at, and how often a successor that must wait is told so.
const RECHECK: Duration = Duration::from_millis(5);

pub(super) struct Predecessor {
    pub socket: Arc<Listener>,
    home: LoopHandle,
    settings: Mutex<Arc<Settings>>,
    servers: Mutex<Vec<(TcpServer, Vec<Listening>)>>,
    /// This reference is alive while this process is still taking connections from the one before it.
    taking_followers: Mutex<Weak<()>>,
}

/// Holds back the writers of shared values and the publishers of topics. Dropping it lets them go on,
/// unless what they write to has moved.
struct Frozen {
    settings: Arc<Settings>,
    topics: Vec<Freeze>,
    place: Place,
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.settings.states.iter().for_each(|state| (state.settle)(self.place));
        self.settings.set_place_of_loop_states(self.place);
    }
}

impl Predecessor {
    pub fn new(socket: Listener, home: LoopHandle) -> Self {
        let (settings, servers, taking_followers) = Default::default();
        Self { socket: Arc::new(socket), home, settings, servers, taking_followers }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    pub fn add_settings(&self, more: Settings) -> io::Result<()> {
        let mut merged = Settings::clone(&self.settings());
        merged.merge(more)?;
        *self.settings.lock() = Arc::new(merged);
        Ok(())
    }

    pub fn has_servers(&self) -> bool {
        !self.servers.lock().is_empty()
    }

    pub fn add_server(self: &Arc<Self>, server: &TcpServer, services: Vec<Listening>) {
        server.0.predecessor.get_or_init(|| Arc::downgrade(self) as Weak<dyn Any + Send + Sync>);
        self.servers.lock().push((server.clone(), services));
    }

    /// Has successors wait until the result is dropped.
    pub fn begin_taking_followers(&self) -> impl Send + use<> {
        let alive = Arc::new(());
        *self.taking_followers.lock() = Arc::downgrade(&alive);
        alive
    }

    /// The servers that still listen, with those of their services for which `is_wanted` holds. An inspector's
    /// listener moves, but its connections are short, and finish here.
    pub fn scope(&self, is_wanted: impl Fn(u16) -> bool) -> Scope {
        let (mut servers, mut numbers) = (Vec::new(), 0..);
        for (server, services) in &*self.servers.lock() {
            let wanted = services.iter().zip(&mut numbers).map(|(service, number)| {
                let origin =
                    if service.has_tls { Origin::TlsListener } else { Origin::PlainListener };
                is_wanted(number).then(|| Wanted { number, origin, limits: service.limits.clone() })
            });
            let wanted: Vec<_> = wanted.collect();
            let group = server.0.group.upgrade().filter(|_| !server.0.is_inspector);
            servers
                .extend(group.filter(|_| !server.0.listeners.are_closing()).map(|it| (it, wanted)));
        }
        Scope { settings: self.settings(), servers }
    }

    /// Gives the servers to the process at the other end of `link`. After an error they go on here.
    pub fn hand_over(&self, link: &mut Link) -> io::Result<()> {
        if link.read_greeting()? != Version::Two {
            return Err(io::Error::other(
                "the other process has version 1 of the restart format, and this one 2",
            ));
        }
        let timeout = self.settings().timeout;
        while self.taking_followers.lock().strong_count() > 0 {
            link.send(&Message::Wait, &[])?;
            thread::sleep(RECHECK);
            link.set_timeout(timeout);
        }
        let offered = self.offer(link)?;
        let Message::Accept { process, listeners, services } = link.receive()?.0 else {
            return Err(unexpected());
        };
        let scope = Arc::new(self.scope(|number| services.contains(&number)));
        link.set_timeout(timeout);
        let outcome =
            finish_work(&scope, link.deadline()).and_then(|()| self.send_first_round(link, &scope));
        let (parked, round) = outcome.inspect_err(|_| resume_reading(&scope))?;
        #[cfg(feature = "systemd")]
        super::systemd::note_successor(process);
        let taken = listeners.iter().filter_map(|&index| offered.get(index as usize));
        taken.chain([&self.socket]).for_each(|listener| listener.set_owned(false));
        drop(offered);

        let servers: Vec<_> =
            self.servers.lock().iter().map(|(server, _)| server.clone()).collect();
        Followers::run(link.clone(), scope, &servers, (parked, round), process);
        Ok(())
    }

    /// Sends the listeners, and returns them in the same order.
    fn offer(&self, link: &Link) -> io::Result<Vec<Arc<Listener>>> {
        let (mut sockets, mut listeners) = (Vec::new(), Vec::new());
        let scope = self.scope(|_| true);
        if scope.servers.is_empty() {
            return Err(io::Error::other("the server is shutting down"));
        }
        for (number, service) in
            (0..).zip(self.servers.lock().iter().flat_map(|(_, services)| services))
        {
            for listener in service.listeners.iter().filter_map(Weak::upgrade) {
                listeners.push(OfferedListener {
                    service: number,
                    endpoint: service.endpoint.as_ref().map(Endpoint::to_string),
                    shared: listener.accepted_by == AcceptedBy::HomeAndOthers,
                    file: listener.file.as_ref().map(|file| convert::save_path(file.path())),
                });
                sockets.push(listener);
            }
        }
        let connections = scope.servers.iter().map(|(group, _)| group.open() as u32).sum();
        let descriptors: Vec<_> =
            [&self.socket].into_iter().chain(&sockets).map(AsFd::as_fd).collect();
        link.send(
            &Message::Offer { process: process::id(), connections, listeners },
            &descriptors,
        )?;
        Ok(sockets)
    }

    /// Stops every loop that may have connections of the servers, and finishes their posts.
    fn park(&self, link: &Link, scope: &Arc<Scope>) -> io::Result<ParkedLoops> {
        loop {
            let mut loops = vec![self.home.clone()];
            loops.extend(scope.loops().into_iter().filter(|other| *other != self.home));
            let parked = ParkedLoops::new(&loops)?;
            let served = scope.clone();
            parked.run_on_each(link.deadline(), move |cx| serve_last_input(cx, &served))?;
            parked.finish_posts(TIME_FOR_POSTS, link.deadline())?;
            // Meanwhile a connection may have moved to a loop that the servers had never used.
            if scope.loops().iter().all(|it| loops.contains(it)) {
                return Ok(parked);
            }
        }
    }

    /// Returns once the successor has committed. The loops are then still parked.
    fn send_first_round(
        &self,
        link: &Link,
        scope: &Arc<Scope>,
    ) -> io::Result<(ParkedLoops, Arc<Mutex<Round>>)> {
        let settings = scope.settings.clone();
        let mut frozen = Frozen {
            topics: settings.topics.iter().map(Freeze::new).collect(),
            settings: settings.clone(),
            place: Place::Here,
        };
        settings.set_place_of_loop_states(Place::Saving);
        let parked = self.park(link, scope)?;
        // The publishers go on until the state is saved, since one of them may hold a lock on it.
        for (index, state) in settings.states.iter().enumerate() {
            let (save, settle) = (state.save.clone(), state.settle.clone());
            let saved = parked.run(0, move |cx| save(cx)).wait(link.deadline());
            // A save that ends too late must not leave its value closed.
            let saved = saved.inspect_err(|_| _ = parked.run(0, move |_| settle(Place::Here)))?;
            link.send(&Message::State(settings.states.name(index), saved.into()), &[])?;
        }
        frozen.topics.iter().for_each(Freeze::block_publishers);
        settings.set_place_of_loop_states(Place::InTransit);
        #[cfg(feature = "tls")]
        if let Some(keys) = crate::tls::save_ticket_keys() {
            link.send(&Message::TicketKeys(super::format::Secret(keys)), &[])?;
        }

        let round = Arc::new(Mutex::new(Round::new(link.clone(), scope.clone())));
        let on_each_loop = |work: fn(&mut Round, &mut Context) -> io::Result<()>| {
            (0..parked.count()).try_for_each(|index| {
                let round = round.clone();
                parked
                    .run(index, move |cx| work(&mut round.lock(), cx))
                    .wait(link.deadline().map(|it| it + TIME_FOR_POSTS))?
            })
        };
        let suspend = |round: &mut Round, cx: &mut Context| {
            round.suspend_handles(cx);
            Ok(())
        };
        let outcome = on_each_loop(Round::send_loop)
            .and_then(|()| round.lock().await_ready())
            .and_then(|()| on_each_loop(suspend))
            .and_then(|()| round.lock().commit(Followers::time_to_follow(&settings)));
        for index in 0..parked.count() {
            let (round, has_committed) = (round.clone(), outcome.is_ok());
            parked.run(index, move |cx| round.lock().settle(cx, has_committed));
        }
        outcome?;

        frozen.place = Place::Moved;
        let moved = frozen
            .topics
            .iter()
            .enumerate()
            .filter(|&(index, _)| round.lock().moves_subscriber(index));
        moved.for_each(|(_, topics)| topics.mark_moved());
        Ok((parked, round))
    }
}

/// Gives the connections that cannot follow later a short time to finish their work. Those of them that
/// are ready begin no more meanwhile. The loops go on serving all the others.
fn finish_work(scope: &Arc<Scope>, deadline: Option<Instant>) -> io::Result<()> {
    let give_up = Instant::now() + TIME_FOR_WORK.min(scope.settings.timeout / 4);
    let mut has_busy =
        scope.settings.topics.iter().len() + scope.settings.loop_states.iter().len() > 0;
    while has_busy && Instant::now() < give_up {
        let look = |target: &LoopHandle| {
            let scope = scope.clone();
            Pending::on(target, None, move |cx| pause_those_ready(cx, &scope))
        };
        let jobs: Vec<_> = scope
            .loops()
            .iter()
            .filter(|it| !handbell_core::driver::has_quit(it))
            .map(look)
            .collect();
        has_busy = jobs
            .into_iter()
            .try_fold(false, |any, job| io::Result::Ok(any | job.wait(deadline)?))?;
        if has_busy {
            thread::sleep(RECHECK);
        }
    }
    Ok(())
}

/// Pauses this loop's connections that are ready and cannot follow later. Returns whether any that cannot
/// follow is still busy.
fn pause_those_ready(cx: &mut Context, scope: &Scope) -> bool {
    let mut has_busy = false;
    for id in scope.candidates(cx) {
        let verdict = scope.judge(cx, id);
        let mut conn = id.find(cx).expect("no turn has passed");
        match verdict.sides {
            _ if !verdict.is_tied() => {}
            Ok(_) => conn.state_mut().pause(Pause::RESTART),
            Err(obstacle) => {
                has_busy |= obstacle.is_passing;
                conn.state_mut().resume(Pause::RESTART);
            }
        }
    }
    has_busy
}

/// Delivers what peers sent before they reset their connections. Those cannot move, and after the commit
/// their input could no longer change the state. Returns whether there were any.
fn serve_last_input(cx: &mut Context, scope: &Scope) -> bool {
    let mut broken = scope.candidates(cx);
    broken.retain(|id| id.find(cx).is_some_and(|conn| conn.state().is_broken()));
    for id in &broken {
        id.find(cx).expect("no turn has passed").state_mut().resume(Pause::RESTART);
        crate::reactor::receive_waiting(cx, id.key, |_| true);
    }
    !broken.is_empty()
}

/// Undoes the pauses of [`finish_work`].
fn resume_reading(scope: &Arc<Scope>) {
    for target in scope.loops() {
        let scope = scope.clone();
        let _ = target.queue_in_loop(move |cx| {
            for id in scope.candidates(cx) {
                id.find(cx).expect("no turn has passed").state_mut().resume(Pause::RESTART);
            }
        });
    }
}
