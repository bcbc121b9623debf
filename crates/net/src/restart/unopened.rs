//! Holds back a handler's `on_open` in the old process, so that it can run in the new one instead.

use std::any::Any;
use std::{io, mem};

use handbell_core::Context;
use handbell_core::driver::{Key, LoopChoice};

use super::format::SavedHandler;
use super::parts::Settings;
use super::verdict::ask_handler;
use crate::conn::{Pause, Phase};
use crate::reactor::{Callbacks, ConnRef, Reactor, entry};
use crate::{ConnEvent, Input, Saved};

/// Stands in front of a handler, which gets `on_open` only if its connection turns out to stay.
struct Unopened {
    handler: Box<dyn Callbacks>,
    is_opened: bool,
    /// It is `None` for a listener's handler, which the new process makes afresh.
    entering: Option<Entering>,
}

/// What a handler that was reached by a hand-over or a move has saved before its `on_open`.
struct Entering {
    state: Vec<u8>,
    /// The name of a loop state's part, and the name whose loop the connection has moved to.
    home: Option<(String, String)>,
}

fn withhold(conn: &mut ConnRef, entering: Option<Entering>) {
    let entry = conn.entry_mut();
    if let Some(handler) = entry.take_handler() {
        entry.put_handler(Box::new(Unopened { handler, is_opened: false, entering }));
    }
}

/// If the connection is in its handshake, has it follow without ever being opened here.
pub(super) fn withhold_after_handshake(conn: &mut ConnRef) {
    if conn.state().phase() < Phase::Open {
        withhold(conn, None);
    }
}

/// Does the same for a handler that is about to be opened, if it uses loop state that has moved.
pub(super) fn withhold_from_moved_state(
    conn: &mut ConnRef,
    choice: Option<LoopChoice>,
    settings: &Settings,
) {
    Reactor::of(conn.cx).has_lent_kept_state = false;
    let answer = ask_handler(conn);
    let reactor = Reactor::of(conn.cx);
    reactor.wrapped_state = None;
    if let (Some((_, Saved::Now(state))), true) = (answer, reactor.has_lent_kept_state) {
        let home = choice.and_then(|LoopChoice { state, name, .. }| {
            let part = settings.loop_states.iter().position(|it| it.kept().id() == state)?;
            Some((settings.loop_states.name(part), name))
        });
        withhold(conn, Some(Entering { state, home }));
    }
}

/// How to send the connection's handler, if it has been kept from moved loop state.
pub(super) fn entering(conn: &ConnRef) -> Option<SavedHandler> {
    let handler = conn.entry().handler()?.as_stand_in()?;
    let unopened = handler.downcast_ref::<Unopened>().filter(|it| !it.is_opened)?;
    let Entering { state, home } = unopened.entering.as_ref()?;
    Some(SavedHandler::Entering {
        kind: unopened.handler_kind().into(),
        state: state.clone().into(),
        home: home.clone(),
    })
}

impl Unopened {
    fn open(&mut self, cx: &mut Context, key: Key) -> io::Result<()> {
        if mem::replace(&mut self.is_opened, true) {
            Ok(())
        } else {
            self.handler.on_event(cx, key, ConnEvent::Open)
        }
    }
}

impl Callbacks for Unopened {
    fn as_stand_in(&self) -> Option<&dyn Any> {
        Some(self)
    }
    fn handler_kind(&self) -> &'static str {
        self.handler.handler_kind()
    }

    fn on_message(&mut self, cx: &mut Context, key: Key, input: &mut Input) -> io::Result<()> {
        self.open(cx, key)?;
        self.handler.on_message(cx, key, input)
    }

    fn on_event(&mut self, cx: &mut Context, key: Key, event: ConnEvent) -> io::Result<()> {
        let state = &mut entry(cx, key).state;
        match event {
            ConnEvent::Open if state.is_shutting_down() => return self.open(cx, key),
            ConnEvent::Open => {
                state.pause(Pause::RESTART);
                return Ok(());
            }
            ConnEvent::Closing(_) | ConnEvent::WriteComplete | ConnEvent::HighWater
                if !self.is_opened =>
            {
                return Ok(());
            }
            ConnEvent::Close(_) => {}
            _ => self.open(cx, key)?,
        }
        self.handler.on_event(cx, key, event)
    }

    fn on_write_complete(&mut self, cx: &mut Context, key: Key) -> io::Result<()> {
        self.on_event(cx, key, ConnEvent::WriteComplete)
    }

    fn save(&self, cx: &mut Context, key: Key) -> Option<(&'static str, Saved)> {
        self.is_opened.then(|| self.handler.save(cx, key))?
    }
}
