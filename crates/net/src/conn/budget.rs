//! The budget for all of a server's buffers, and who pays when it runs out.
//!
//! No loop can see another's connections. So a census goes from loop to loop, and the last one
//! picks the largest holders.

use std::cmp::Reverse;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use handbell_core::driver::Key;
use handbell_core::{Context, LoopHandle};

use super::state::Conn;
use super::table::Table;
use super::{Group, TcpConnection};
use crate::{CloseKind, CloseReason};

struct Holder {
    held: usize,
    home: LoopHandle,
    key: Key,
}

/// While it lives, no other census of its group starts.
struct Census(Arc<Group>);

impl Drop for Census {
    fn drop(&mut self) {
        self.0.census_running.store(false, Relaxed);
    }
}

/// Brings the connection's share of the budget up to date.
pub(super) fn charge(conn: &mut TcpConnection) {
    let entry = conn.entry_untouched();
    let held = entry.backlog + entry.unread_len();
    let Some(seat) = entry.seat.as_ref().filter(|_| held != entry.charged) else { return };
    let before = mem::replace(&mut entry.charged, held);
    let change = held.wrapping_sub(before);
    let total = seat.group.buffered.fetch_add(change, Relaxed).wrapping_add(change);
    if held < before || total <= seat.group.budget {
        return;
    }
    let group = seat.group.clone();
    if !group.census_running.swap(true, Relaxed) {
        visit(conn.cx, Arc::new(Census(group)), 0, Vec::new());
    } else if total - group.budget > group.budget / 8 && held >= total / group.open().max(1) {
        // Some loop is slow to answer, and memory cannot wait for it.
        evict(conn.cx, conn.key);
    }
}

pub(super) fn refund(conn: &mut Conn) {
    if let Some(seat) = conn.seat.as_ref().filter(|_| conn.charged > 0) {
        seat.group.buffered.fetch_sub(mem::take(&mut conn.charged), Relaxed);
    }
}

/// Has the `index`th loop add its holders, and pass the census on.
fn visit(cx: &mut Context, census: Arc<Census>, index: usize, mut holders: Vec<Holder>) {
    let Some(target) = census.0.event_loop(index).cloned() else {
        return evict_largest(cx, &census, holders);
    };
    // If a loop has quit, the server is stopping anyway.
    let _ = target.run_in_loop(cx, move |cx| {
        let home = cx.handle();
        for (key, conn) in Table::of(cx).conns.iter() {
            if conn.charged > 0 && conn.seat.as_ref().is_some_and(|seat| seat.is_in(&census.0)) {
                holders.push(Holder { held: conn.charged, home: home.clone(), key });
            }
        }
        visit(cx, census, index + 1, holders);
    });
}

fn evict_largest(cx: &mut Context, census: &Arc<Census>, mut holders: Vec<Holder>) {
    let mut excess = census.0.buffered.load(Relaxed).saturating_sub(census.0.budget);
    holders.sort_unstable_by_key(|holder| Reverse(holder.held));
    for Holder { held, home, key } in holders {
        if excess == 0 {
            break;
        }
        excess = excess.saturating_sub(held);
        let census = census.clone();
        let _ = home.run_in_loop(cx, move |cx| {
            evict(cx, key);
            drop(census);
        });
    }
}

fn evict(cx: &mut Context, key: Key) {
    // It may have drained since it was counted.
    if let Some(conn) = Table::of(cx).touch(key).filter(|conn| conn.charged > 0) {
        conn.fail(CloseReason::new(CloseKind::BufferBudget));
        refund(conn);
    }
}
