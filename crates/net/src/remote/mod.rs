//! What other threads can see of a connection and do to it. All of it goes through one `Mailbox`.

pub(crate) mod boxed;
mod budget;
mod end_watch;
mod handle;
mod hold;
mod mailbox;
mod queue;
mod receiver;

pub(crate) use budget::{Budget, Threshold};
pub use end_watch::EndWatch;
pub(crate) use handle::Access;
pub use handle::{ConnClosed, ConnHandle};
pub use hold::Hold;
pub(crate) use mailbox::{Deliver, Demand, Report, Route};
pub(crate) use queue::{Command, Ticket};
pub(crate) use receiver::MailboxReceiver;
