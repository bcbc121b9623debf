//! `Group`: what the connections of one server share across its loops.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use handbell_core::{LoopHandle, driver};
use parking_lot::Mutex;

use crate::buffer::Ledger;
use crate::conn::ShutdownPlan;
use crate::remote::Budget;

/// What a group tells the server that made it.
pub(crate) trait GroupListener: Send + Sync {
    /// An accepted connection has gone.
    fn vacancy(&self);
    /// The group's last acceptor and connection have gone.
    fn ended(&self, loops: Vec<LoopHandle>, plan: Option<ShutdownPlan>);
}

/// What one server's connections share. The server's acceptors and connections keep it alive, so it is dropped
/// when the server has stopped.
pub(crate) struct Group {
    /// The server's own loops, and how many accepted connections each has.
    loops: Vec<(LoopHandle, AtomicUsize)>,
    /// The other loops on which it has had connections.
    other_loops: Mutex<Vec<LoopHandle>>,
    /// Accepted connections, including those on their way to a loop.
    open: AtomicUsize,
    budget: Arc<Budget>,
    /// Whether a shutdown has begun. This saves each new connection the lock of `shutdown`.
    shutting_down: AtomicBool,
    shutdown: Mutex<Option<ShutdownPlan>>,
    /// Another process has taken over.
    is_replaced: AtomicBool,
    listener: Option<Box<dyn GroupListener>>,
}

impl Group {
    pub fn new(
        loops: &[LoopHandle],
        budget: usize,
        listener: Option<Box<dyn GroupListener>>,
    ) -> Self {
        Self {
            loops: loops.iter().map(|handle| (handle.clone(), AtomicUsize::new(0))).collect(),
            other_loops: Mutex::default(),
            open: AtomicUsize::new(0),
            budget: Arc::new(Budget::new(budget)),
            shutting_down: AtomicBool::new(false),
            shutdown: Mutex::new(None),
            is_replaced: AtomicBool::new(false),
            listener,
        }
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    /// The `index`th of the server's own loops.
    pub fn event_loop(&self, index: usize) -> &LoopHandle {
        &self.loops[index].0
    }

    /// Every loop that may have connections of the group.
    pub fn all_loops(&self) -> Vec<LoopHandle> {
        let own = self.loops.iter().map(|(handle, _)| handle);
        own.chain(&*self.other_loops.lock()).cloned().collect()
    }

    /// The server's own loops.
    pub fn own_loops(&self) -> Vec<LoopHandle> {
        self.loops.iter().map(|(handle, _)| handle.clone()).collect()
    }

    /// How many accepted connections each of the server's own loops has.
    pub fn loads(&self) -> impl ExactSizeIterator<Item = usize> {
        self.loops.iter().map(|(_, load)| load.load(Relaxed))
    }

    /// How many accepted connections there are.
    #[cfg(feature = "restart")]
    pub fn open(&self) -> usize {
        self.open.load(SeqCst)
    }

    /// Makes room for one more accepted connection, unless there are `most` already. `service`
    /// says which of the server's `listen` calls it has come through.
    pub fn admit(self: &Arc<Self>, most: usize, service: u16) -> Option<Membership> {
        self.open.fetch_update(SeqCst, SeqCst, |open| (open < most).then_some(open + 1)).ok()?;
        Some(Membership { group: self.clone(), kind: Kind::Accepted { assigned: None, service } })
    }

    /// Lets in a connection that is dialled on the loop `home`.
    pub fn admit_dialled(self: &Arc<Self>, home: &LoopHandle) -> Membership {
        self.index_of(home);
        Membership { group: self.clone(), kind: Kind::Dialled }
    }

    /// Makes sure that a shutdown reaches the loop `handle`, which is about to have a connection.
    pub fn remember_loop(&self, handle: &LoopHandle) {
        self.index_of(handle);
    }

    /// The place of `handle` among the server's own loops. Any other loop is remembered.
    fn index_of(&self, handle: &LoopHandle) -> Option<usize> {
        let index = self.loops.iter().position(|(own, _)| own == handle);
        if index.is_none() {
            let mut others = self.other_loops.lock();
            others.retain(|other| other != handle && !driver::has_quit(other));
            others.push(handle.clone());
        }
        index
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced.load(SeqCst)
    }

    #[cfg(feature = "restart")]
    pub fn note_replaced(&self) {
        self.is_replaced.store(true, SeqCst);
    }

    pub fn shutdown_plan(&self) -> Option<ShutdownPlan> {
        self.shutting_down.load(SeqCst).then(|| *self.shutdown.lock())?
    }

    /// Records `plan`, and returns it with the nearer of its deadline and any earlier plan's.
    pub(super) fn adopt_plan(&self, mut plan: ShutdownPlan) -> ShutdownPlan {
        let mut stored = self.shutdown.lock();
        let deadlines = [plan.deadline, stored.and_then(|stored| stored.deadline)];
        plan.deadline = deadlines.into_iter().flatten().min();
        *stored = Some(plan);
        drop(stored);
        self.shutting_down.store(true, SeqCst);
        plan
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(listener) = &self.listener {
            listener.ended(self.all_loops(), self.shutdown_plan());
        }
    }
}

/// One connection's place in a group.
pub(crate) struct Membership {
    group: Arc<Group>,
    kind: Kind,
}

#[derive(Clone, Copy)]
enum Kind {
    /// The connection counts against the connection limit, and in the load of the loop that it is assigned to.
    Accepted {
        assigned: Option<u16>,
        #[cfg_attr(not(feature = "restart"), expect(dead_code))]
        service: u16,
    },
    /// The connection shares the budget and the shutdown, and nothing else.
    Dialled,
}

impl Membership {
    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }

    #[inline]
    pub fn ledger(&self) -> &Ledger {
        self.group.budget.ledger()
    }

    /// Which of the server's `listen` calls it was accepted through, unless it was dialled.
    #[cfg(feature = "restart")]
    pub fn service(&self) -> Option<u16> {
        if let Kind::Accepted { service, .. } = self.kind { Some(service) } else { None }
    }

    /// Counts an accepted connection in the load of the `index`th loop, or of none.
    pub fn assign(&mut self, index: Option<usize>) {
        let Kind::Accepted { assigned, .. } = &mut self.kind else { return };
        if let Some(old) = std::mem::replace(assigned, index.map(|index| index as u16)) {
            self.group.loops[old as usize].1.fetch_sub(1, Relaxed);
        }
        if let Some(new) = index {
            self.group.loops[new].1.fetch_add(1, Relaxed);
        }
    }

    pub fn move_to(&mut self, target: &LoopHandle) {
        self.assign(self.group.index_of(target));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if matches!(self.kind, Kind::Accepted { .. }) {
            self.assign(None);
            self.group.open.fetch_sub(1, SeqCst);
            if let Some(listener) = &self.group.listener {
                listener.vacancy();
            }
        }
    }
}
