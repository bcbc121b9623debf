//! What this system and this build have, so that a test can leave out what they lack.

use std::net::{Ipv4Addr, TcpListener};

use handbell::{Backend, EventLoop};

use crate::skip;
pub use backends::{BACKENDS, PLAIN_BACKEND};

#[cfg(not(portable))]
mod backends {
    use handbell::Backend::{self, *};

    /// The back ends of this build.
    pub const BACKENDS: &[Backend] = &[Uring, Epoll, Poll, Select];
    /// The back end for a test that needs only one.
    pub const PLAIN_BACKEND: Backend = Epoll;

    /// Makes a test for each back end of each function that takes a `Backend`.
    #[macro_export]
    macro_rules! on_every_backend {
        ($($test:ident),* $(,)?) => {$(
            $crate::on_backends!($test: uring Uring, epoll Epoll, poll Poll, select Select);
        )*};
    }
}

#[cfg(kqueue)]
mod backends {
    use handbell::Backend::{self, *};

    /// The back ends of this build.
    pub const BACKENDS: &[Backend] = &[Kqueue, Poll, Select];
    /// The back end for a test that needs only one.
    pub const PLAIN_BACKEND: Backend = Kqueue;

    /// Makes a test for each back end of each function that takes a `Backend`.
    #[macro_export]
    macro_rules! on_every_backend {
        ($($test:ident),* $(,)?) => {$(
            $crate::on_backends!($test: kqueue Kqueue, poll Poll, select Select);
        )*};
    }
}

#[cfg(all(portable, not(kqueue)))]
mod backends {
    use handbell::Backend::{self, *};

    /// The back ends of this build.
    pub const BACKENDS: &[Backend] = &[Poll, Select];
    /// The back end for a test that needs only one.
    pub const PLAIN_BACKEND: Backend = Poll;

    /// Makes a test for each back end of each function that takes a `Backend`.
    #[macro_export]
    macro_rules! on_every_backend {
        ($($test:ident),* $(,)?) => {$(
            $crate::on_backends!($test: poll Poll, select Select);
        )*};
    }
}

/// Makes a module with one test of `$test` for each of these back ends.
#[macro_export]
macro_rules! on_backends {
    ($test:ident: $($name:ident $backend:ident),*) => {
        mod $test {$(
            #[test]
            fn $name() {
                if $crate::allows(handbell::Backend::$backend) {
                    super::$test(handbell::Backend::$backend);
                }
            }
        )*}
    };
}

/// Whether `backend` can be used. If this build has it but the kernel refuses it, the test is
/// [skipped](skip).
pub fn allows(backend: Backend) -> bool {
    if backend != Backend::Auto && !BACKENDS.contains(&backend) {
        return false;
    }
    // On a thread of its own, because dropping a ring interrupts a later system call of its thread.
    let probe = || EventLoop::builder().backend(backend).spawn("probe", |_| Ok(())).err();
    let refused = if backend == Backend::Uring { probe() } else { None };
    refused.inspect(|error| skip(&error.to_string())).is_none()
}

/// Something that a test needs, and that not every system has.
#[derive(Clone, Copy, Debug)]
pub enum Facility {
    /// Linux's `/proc`, from which [`Usage`](crate::Usage) comes too.
    Proc,
    /// `Acceptor::reuse_port`.
    ReusePort,
    /// Addresses such as 127.0.0.2. Only Linux has them all without an alias for each.
    LoopbackAddresses,
    /// A socket's behaviour that is Linux's own, such as a broadcast on the loopback interface.
    LinuxSockets,
}

/// Whether this system has `facility`. If not, the test is [skipped](skip), and should return.
pub fn has(facility: Facility) -> bool {
    let (present, why) = match facility {
        Facility::Proc => (cfg!(target_os = "linux"), "it reads Linux's /proc"),
        Facility::LinuxSockets => (cfg!(target_os = "linux"), "it needs Linux's sockets"),
        Facility::ReusePort => (!cfg!(target_os = "macos"), "macOS has no reuse_port"),
        Facility::LoopbackAddresses => {
            let is_local = |host| TcpListener::bind((Ipv4Addr::new(127, 0, 0, host), 0)).is_ok();
            ((2..=9).all(is_local), "127.0.0.2 to 127.0.0.9 are not local addresses")
        }
    };
    if !present {
        skip(why);
    }
    present
}

/// Skips the rest of the test unless this system [has](has) each [`Facility`].
#[macro_export]
macro_rules! needs {
    ($($facility:ident),+) => {
        if !($($crate::has($crate::Facility::$facility))&&+) {
            return;
        }
    };
}
