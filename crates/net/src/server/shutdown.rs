//! How a server stops: its listeners close, its connections finish, and then its loops' jobs do.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use handbell_core::driver::{self, DropGuard};
use handbell_core::{Context, LoopHandle};

use super::listeners::Listeners;
use crate::conn::ShutdownPlan;
use crate::reactor::{Group, GroupListener};

/// How long a peer gets to send its first request, or the rest of one that it has begun.
pub(crate) const GRACE: Duration = Duration::from_secs(1);

/// Tells every loop of `group` to finish its connections within `deadline`.
pub(super) fn shut_down(group: &Arc<Group>, deadline: Duration) {
    tell_loops(group, &[], deadline);
}

/// Tells the loops of `group` that are not among those `told` already.
fn tell_loops(group: &Arc<Group>, told: &[LoopHandle], deadline: Duration) {
    let loops: Arc<[LoopHandle]> = group.all_loops().into();
    for target in loops.iter().filter(|target| !told.contains(target)) {
        let (group, loops) = (group.clone(), loops.clone());
        // A loop that has quit has no connections.
        let _ = target.queue_in_loop(move |cx| {
            let end = cx.clock().checked_add(deadline);
            group.shut_down(cx, ShutdownPlan { deadline: end, grace: GRACE });
            // A connection may have reached a new loop before there was a plan for it to find.
            tell_loops(&group, &loops, deadline);
        });
    }
}

/// Follows a server's group of connections.
pub(super) struct Supervisor {
    pub listeners: Arc<Listeners>,
    /// The server has stopped when the last clone of this is dropped.
    pub running: Arc<DropGuard>,
}

impl GroupListener for Supervisor {
    fn vacancy(&self) {
        self.listeners.note_vacancy();
    }

    fn ended(&self, loops: Vec<LoopHandle>, plan: Option<ShutdownPlan>) {
        let Some(plan) = plan else { return };
        for target in loops {
            let running = self.running.clone();
            let _ = target.queue_in_loop(move |cx| keep_until_work_is_done(cx, running, plan));
        }
    }
}

/// A job or a request's task can outlive its connection, and the process should not end in its middle.
fn keep_until_work_is_done(cx: &mut Context, running: Arc<DropGuard>, plan: ShutdownPlan) {
    if !driver::has_work(cx) {
        return;
    }
    let running = Rc::new(Cell::new(Some(running)));
    let at_deadline = running.clone();
    let timer =
        plan.deadline.map(|deadline| cx.run_at(deadline, move |_| drop(at_deadline.take())));
    driver::after_work(cx, move |cx| {
        drop(running.take());
        if let Some(timer) = timer {
            cx.cancel(timer);
        }
    });
}
