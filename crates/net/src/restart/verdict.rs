//! Decides what a restart does with each connection: it moves, follows later, or stays.

use std::sync::Arc;

use handbell_core::{Context, LoopHandle, driver};

use super::format::{MAX_BODY, Origin, OutputEnd, SavedHandler};
use super::parts::Settings;
use crate::conn::{Pause, Phase};
use crate::reactor::{ConnRef, Group, Reactor};
use crate::topics::{TopicMembership, subscriptions_of};
use crate::{ConnId, Limits, Saved, relay};

/// Why a connection cannot move now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Obstacle {
    pub cause: &'static str,
    /// The handler that has given the cause, if one has.
    pub kind: Option<&'static str>,
    /// The obstacle will pass, so the connection can follow.
    pub is_passing: bool,
}

impl Obstacle {
    pub const fn lasting(cause: &'static str) -> Self {
        Self { cause, kind: None, is_passing: false }
    }

    const fn passing(cause: &'static str) -> Self {
        Self { cause, kind: None, is_passing: true }
    }
}

/// A service whose connections the successor takes.
#[derive(Clone)]
pub(super) struct Wanted {
    /// The service's number among the services of all the process's servers.
    pub number: u16,
    pub origin: Origin,
    pub limits: Arc<Limits>,
}

/// What a restart covers.
#[derive(Clone)]
pub(super) struct Scope {
    pub settings: Arc<Settings>,
    /// Each server, with its services in order.
    pub servers: Vec<(Arc<Group>, Vec<Option<Wanted>>)>,
}

/// A connection that can move now.
pub(super) struct Side {
    pub id: ConnId,
    pub service: Wanted,
    pub output_end: OutputEnd,
    pub handler: SavedHandler,
    /// What the user's handler has saved, without any protocol's state, in case it is in a partition.
    pub own_state: Option<Vec<u8>>,
    pub subscriptions: Vec<TopicMembership>,
}

pub(super) struct Verdict {
    /// The connection, and then the other side of its relay if it has one.
    pub sides: Result<Vec<Side>, Obstacle>,
    /// The connection's handler uses loop state that the restart keeps.
    pub uses_kept_state: bool,
    pub is_subscriber: bool,
    /// What the handler has saved, if something else keeps the connection from moving.
    pub saved: Option<Vec<u8>>,
}

impl Verdict {
    /// Whether the connection can move only at the commit, since it would miss whatever happens after that.
    pub fn is_tied(&self) -> bool {
        self.uses_kept_state || self.is_subscriber
    }

    /// What keeps the connection from ever moving, if it does not move at the commit.
    pub fn lasting_obstacle(&self) -> Option<Obstacle> {
        match self.sides {
            Err(obstacle) if !obstacle.is_passing => Some(obstacle),
            _ if self.is_tied() => Some(Obstacle::lasting(
                "it was busy, and a subscriber or a user of kept loop state cannot follow later",
            )),
            _ => None,
        }
    }
}

impl Scope {
    /// Every loop that may have connections of the servers.
    pub fn loops(&self) -> Vec<LoopHandle> {
        let mut loops: Vec<LoopHandle> = Vec::new();
        for target in self.servers.iter().flat_map(|(group, _)| group.all_loops()) {
            if !loops.contains(&target) {
                loops.push(target);
            }
        }
        loops
    }

    /// The connections of this loop that the servers have accepted, and whose fate is still open.
    pub fn candidates(&self, cx: &mut Context) -> Vec<ConnId> {
        let mut ids: Vec<_> =
            self.servers.iter().flat_map(|(group, _)| group.connections(cx)).collect();
        ids.retain(|&id| self.is_candidate(cx, id));
        ids
    }

    pub fn is_candidate(&self, cx: &mut Context, id: ConnId) -> bool {
        id.find(cx).is_some_and(|conn| {
            self.service_of(&conn).is_some()
                && !conn.state().is_closed()
                && !conn.state().is_shutting_down()
        })
    }

    /// `None` unless one of the servers has accepted the connection.
    fn service_of(&self, conn: &ConnRef) -> Option<&Option<Wanted>> {
        let membership = conn.membership()?;
        let (_, services) =
            self.servers.iter().find(|(group, _)| Arc::ptr_eq(group, membership.group()))?;
        services.get(usize::from(membership.service()?))
    }

    /// This asks the handler, and changes nothing.
    pub fn judge(&self, cx: &mut Context, id: ConnId) -> Verdict {
        let mut verdict = Verdict {
            sides: Ok(Vec::new()),
            uses_kept_state: false,
            is_subscriber: false,
            saved: None,
        };
        let mut conn = id.find(cx).expect("it is a candidate");
        let other = relay::other_side(&mut conn);
        let first = self.judge_side(conn, None, &mut verdict);
        verdict.sides = match (first, other.and_then(|other| other.find(cx))) {
            (first, None) => first.map(|first| vec![first]),
            (Err(obstacle), _) => Err(obstacle),
            (Ok(first), Some(other)) => self
                .judge_side(other, Some(&first.service), &mut verdict)
                .map(|second| vec![first, second]),
        };
        verdict
    }

    /// `first` is the service of the relay's first side, if this is its second.
    fn judge_side(
        &self,
        mut conn: ConnRef,
        first: Option<&Wanted>,
        verdict: &mut Verdict,
    ) -> Result<Side, Obstacle> {
        let is_relayed = relay::other_side(&mut conn).is_some();
        let is_open = conn.state().is_open();
        Reactor::of(conn.cx).has_lent_kept_state = false;
        let answer = is_open.then(|| ask_handler(&mut conn)).flatten();
        verdict.uses_kept_state |= Reactor::of(conn.cx).has_lent_kept_state;
        let own_state = Reactor::of(conn.cx).wrapped_state.take().or_else(|| match &answer {
            Some((_, Saved::Now(saved))) if self.settings.loop_states.iter().len() > 0 => {
                Some(saved.clone())
            }
            _ => None,
        });
        if first.is_none() {
            verdict.saved.clone_from(&own_state);
        }
        let subscriptions = subscriptions_of(&conn, &self.settings.topics());
        verdict.is_subscriber |= subscriptions.as_ref().is_none_or(|all| !all.is_empty());

        let service = match (self.service_of(&conn), first) {
            (Some(Some(service)), _) => service.clone(),
            (None, Some(first)) if conn.state().is_dialled() => {
                Wanted { origin: Origin::Dialled, ..first.clone() }
            }
            (Some(None), _) => {
                return Err(Obstacle::lasting("the new process does not serve its address"));
            }
            (None, _) => {
                return Err(Obstacle::lasting("the other side of its relay belongs to no server"));
            }
        };
        let subscriptions = subscriptions.ok_or(Obstacle::lasting(
            "it subscribes to topics that Restart::topics was not given",
        ))?;
        check_transport(&conn)?;
        let state = conn.state();
        let has_timers = state.timers().next().is_some();
        let handler = match answer {
            _ if state.phase() < Phase::Open => {
                return Err(Obstacle::passing("it is in its handshake, or is being dialled"));
            }
            _ if !is_open && (is_relayed || !state.is_only_draining()) && state.holds() == 0 => {
                return Err(Obstacle::lasting("it was closing"));
            }
            _ if !is_open => SavedHandler::None,
            _ if state.is_broken() => {
                return Err(Obstacle::passing(
                    "its peer has gone, and has left input to be served",
                ));
            }
            _ if state.has_last_bytes() || state.is_close_requested() => {
                return Err(Obstacle::lasting("it was closing"));
            }
            None => super::unopened::entering(&conn).unwrap_or(SavedHandler::Unopened),
            Some((kind, Saved::Now(saved))) => SavedHandler::Saved {
                kind: Some(kind.into()),
                was_handed_over: state.was_handed_over(),
                state: saved.into(),
            },
            Some((kind, Saved::Later)) => {
                return Err(Obstacle {
                    kind: Some(kind),
                    ..Obstacle::passing("its handler is busy")
                });
            }
            // The next handler may answer otherwise.
            Some(_) if state.is_paused(Pause::HAND_OVER) => {
                return Err(Obstacle::passing("it is being handed over"));
            }
            Some((_, Saved::Never(_))) if is_relayed && !has_timers => SavedHandler::None,
            Some((kind, Saved::Never(cause))) => {
                return Err(Obstacle { kind: Some(kind), ..Obstacle::lasting(cause) });
            }
        };
        let output_end = match (is_open, conn.state().has_ended_output()) {
            (false, _) => OutputEnd::Close,
            (true, true) if relay::has_been_passed_end(&mut conn) => OutputEnd::RelayedEnd,
            (true, true) => OutputEnd::HalfClose,
            (true, false) => OutputEnd::Open,
        };
        check_idle(&mut conn)?;
        // A closing connection is sent nothing more.
        let subscriptions = if is_open { subscriptions } else { Vec::new() };
        Ok(Side { id: conn.id(), service, output_end, handler, own_state, subscriptions })
    }
}

/// `None` if the handler has yet to be opened.
pub(super) fn ask_handler(conn: &mut ConnRef) -> Option<(&'static str, Saved)> {
    let key = conn.key;
    let handler = crate::reactor::entry(conn.cx, key).take_handler()?;
    let answer = driver::contain(conn.cx, "a handler", |cx| handler.save(cx, key));
    crate::reactor::entry(conn.cx, key).put_handler(handler);
    answer.unwrap_or(Some(("a handler", Saved::Never("it panicked when it was to be saved"))))
}

fn check_transport(conn: &ConnRef) -> Result<(), Obstacle> {
    let entry = conn.entry();
    if entry.is_reading_preamble() {
        Err(Obstacle::passing("its PROXY header has yet to arrive"))
    } else if entry.transport.codec().is_some_and(|codec| !codec.can_save()) {
        Err(Obstacle::lasting(
            "its TLS session was dialled, or has a rustls configuration of the program's own",
        ))
    } else if entry.state.is_handshaking()
        || entry.state.is_paused(Pause::NEW_TRANSPORT)
        || entry.transport.is_unsettled()
    {
        Err(Obstacle::passing("it is in its handshake, or is being dialled"))
    } else {
        Ok(())
    }
}

/// Fails if work for the connection is under way in this process, or if it is too large to send.
fn check_idle(conn: &mut ConnRef) -> Result<(), Obstacle> {
    let has_notices = Reactor::of(conn.cx).notices.count(conn.key) > 0;
    let entry = crate::reactor::entry(conn.cx, conn.key);
    let has_mail = entry.mailbox().is_some_and(|mailbox| mailbox.is_busy());
    let has_jobs = entry.handlers().is_some_and(|handlers| handlers.has_jobs());
    if entry.state.holds() > 0 || has_jobs || has_notices || has_mail {
        Err(Obstacle::passing("a reply, a job or a notified value is under way"))
    } else if entry.state.is_paused(Pause::HAND_OVER) {
        Err(Obstacle::passing("it is being handed over"))
    } else if entry.state.unread_len() + entry.state.output().map_or(0, |output| output.weight())
        > MAX_BODY / 2
    {
        Err(Obstacle::passing("it has more than 512 MiB in its buffers"))
    } else {
        Ok(())
    }
}
