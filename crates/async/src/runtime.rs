//! Lends a tokio runtime to a loop's tasks.

use std::rc::Rc;

use handbell_core::Context;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::executor::Executor;

/// Lets the tasks on this loop use libraries that need tokio. For a server, call it from
/// [`on_each_loop`](handbell_net::ServerBuilder::on_each_loop).
///
/// The tasks still run on the loop, which enters `runtime` whenever it polls or drops one. Other
/// callbacks are outside the runtime, so call such a library only inside an `async` block.
///
/// The runtime drives only the sockets, timers and tasks that the libraries give it. So it needs a
/// thread of its own, as a multi-thread runtime has. Any other kind is accepted with a warning.
pub fn use_tokio(cx: &mut Context, runtime: &Handle) {
    if runtime.runtime_flavor() == RuntimeFlavor::CurrentThread {
        log::warn!("tasks that use this tokio runtime will hang, unless another thread drives it");
    }
    Executor::of(cx).runtime.replace(Some(Rc::new(runtime.clone())));
}
