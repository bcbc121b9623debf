//! Lends a tokio runtime to a loop's tasks.

use std::rc::Rc;

use handbell_core::{LoopClosed, LoopHandle};
use tokio::runtime::Handle;

use crate::executor::Executor;

/// Lets the tasks on `loops` use libraries that need tokio. Call it before you spawn those tasks or
/// start the server.
///
/// The tasks still run on their loops, which enter `runtime` whenever they poll or drop one. The
/// runtime drives only the sockets, timers and tasks that the libraries give it. So it needs a
/// thread of its own, as a multi-thread runtime has.
///
/// # Errors
/// If any of the loops has quit. The others still use the runtime.
pub fn use_tokio(loops: &[LoopHandle], runtime: &Handle) -> Result<(), LoopClosed> {
    let mut outcome = Ok(());
    for target in loops {
        // On the loop's own thread, a poll may be queued ahead of the post.
        if let Some(executor) = Executor::find(target) {
            executor.runtime.replace(Some(Rc::new(runtime.clone())));
        }
        let runtime = runtime.clone();
        let posted = target
            .queue_in_loop(move |cx| _ = Executor::of(cx).runtime.replace(Some(Rc::new(runtime))));
        outcome = posted.and(outcome);
    }
    outcome
}
