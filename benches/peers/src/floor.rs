//! The floor: a server with no framework, which shows what the kernel alone costs.
//!
//! A turn is one `epoll_wait`, one io_uring call for up to 64 receives, and one for the sends, all out of one arena.
//! It parses nothing, and has no back-pressure: a client that stops reading stops the loop.

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::time::SystemTime;

use anyhow::Result;
use io_uring::{IoUring, opcode, squeue, types::Fd};

use crate::HELLO;

const BATCH: usize = 64;
/// The odd cache line keeps the slots' first bytes out of one cache set.
const SLOT_BYTES: usize = 32 * 1024 + 64;

/// What the floor sends back.
enum Reply {
    /// The bytes received, from where they are.
    Same,
    /// One fixed reply per request. `run` holds as many as a slot can ask for.
    Canned { run: Vec<u8>, each: usize },
}

impl Reply {
    fn to<'a>(&'a self, received: &'a [u8]) -> &'a [u8] {
        match self {
            Reply::Same => received,
            // The load's requests hold one `G` each, in `GET`, so counting needs no state between reads.
            Reply::Canned { run, each } => {
                &run[..each * memchr::memchr_iter(b'G', received).count()]
            }
        }
    }
}

pub fn echo(listener: TcpListener) -> Result<()> {
    serve(&listener, &Reply::Same)
}

pub fn http(listener: TcpListener) -> Result<()> {
    let date = httpdate::fmt_http_date(SystemTime::now());
    let length = HELLO.len();
    let one = format!(
        "HTTP/1.1 200 OK\r\nDate: {date}\r\nContent-Length: {length}\r\nContent-Type: text/plain\r\n\r\n{HELLO}"
    );
    serve(&listener, &Reply::Canned { run: one.repeat(SLOT_BYTES).into_bytes(), each: one.len() })
}

fn serve(listener: &TcpListener, reply: &Reply) -> Result<()> {
    listener.set_nonblocking(true)?;
    let epoll = Epoll::new()?;
    epoll.add(listener.as_raw_fd())?;
    let mut ring: IoUring =
        IoUring::builder().setup_single_issuer().setup_defer_taskrun().build(BATCH as u32)?;
    // Leaked, so that it outlives any operation that an error leaves in the ring.
    let arena = vec![[0; SLOT_BYTES]; BATCH].leak();
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; BATCH];
    let mut operations = Vec::with_capacity(BATCH);

    loop {
        let ready = epoll.wait(&mut events)?;
        for (slot, event) in ready.iter().enumerate() {
            let socket = event.u64 as RawFd;
            if socket == listener.as_raw_fd() {
                while let Ok((stream, _)) = listener.accept() {
                    epoll.add(stream.into_raw_fd())?;
                }
            } else {
                let receive =
                    opcode::Recv::new(Fd(socket), arena[slot].as_mut_ptr(), SLOT_BYTES as u32);
                operations.push(receive.flags(libc::MSG_DONTWAIT).build().user_data(slot as u64));
            }
        }
        // SAFETY: each receive has a slot of the arena to itself, and the arena is never freed.
        unsafe { complete(&mut ring, &mut operations)? };

        for received in ring.completion() {
            let slot = received.user_data() as usize;
            let socket = ready[slot].u64 as RawFd;
            if received.result() > 0 {
                let bytes = reply.to(&arena[slot][..received.result() as usize]);
                let send = opcode::Send::new(Fd(socket), bytes.as_ptr(), bytes.len() as u32);
                operations.push(send.flags(libc::MSG_WAITALL | libc::MSG_NOSIGNAL).build());
            } else if received.result() != -libc::EAGAIN {
                // SAFETY: the loop has owned this descriptor since `accept`, and closing takes it out of epoll.
                drop(unsafe { OwnedFd::from_raw_fd(socket) });
            }
        }
        // SAFETY: the sends read the arena or `reply`, which do not change before the next turn.
        unsafe { complete(&mut ring, &mut operations)? };
        // A failed send shows again as a failed receive.
        ring.completion().for_each(drop);
    }
}

/// Submits all of `operations` and waits for them, in one call unless a signal interrupts it.
///
/// # Safety
/// The operations' buffers must stay valid until they complete.
unsafe fn complete(ring: &mut IoUring, operations: &mut Vec<squeue::Entry>) -> Result<()> {
    // SAFETY: the caller keeps the buffers valid.
    unsafe { ring.submission().push_multiple(operations)? };
    while ring.completion().len() < operations.len() {
        match ring.submit_and_wait(operations.len()) {
            Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
            _ => {}
        }
    }
    operations.clear();
    Ok(())
}

/// A level-triggered epoll set whose events carry their descriptor.
struct Epoll(OwnedFd);

impl Epoll {
    fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
        Ok(Self(unsafe {
            OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?)
        }))
    }

    fn add(&self, socket: RawFd) -> io::Result<()> {
        let mut event = libc::epoll_event { events: libc::EPOLLIN as u32, u64: socket as u64 };
        // SAFETY: `event` outlives the call.
        checked(unsafe {
            libc::epoll_ctl(self.0.as_raw_fd(), libc::EPOLL_CTL_ADD, socket, &mut event)
        })
        .map(drop)
    }

    fn wait<'a>(&self, events: &'a mut [libc::epoll_event]) -> io::Result<&'a [libc::epoll_event]> {
        // SAFETY: the kernel writes at most `events.len()` entries.
        match checked(unsafe {
            libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), events.len() as i32, -1)
        }) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(&[]),
            count => Ok(&events[..count? as usize]),
        }
    }
}

fn checked(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
