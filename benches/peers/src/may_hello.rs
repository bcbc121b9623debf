//! HTTP hello on may_minihttp, with the pool and stack sizes of its own benchmark entry.

use std::io;
use std::net::TcpListener;
use std::os::fd::{BorrowedFd, RawFd};

use anyhow::{Result, anyhow};
use may_minihttp::{HttpService, HttpServiceFactory, Request, Response};
use socket2::SockRef;

use crate::HELLO;
use crate::listen::{Loops, announce};

struct Hello;

impl HttpService for Hello {
    fn call(&mut self, request: Request, response: &mut Response) -> io::Result<()> {
        if request.path() == "/plaintext" {
            response.header("Content-Type: text/plain").body(HELLO);
        } else {
            response.status_code(404, "Not Found");
        }
        Ok(())
    }
}

impl HttpServiceFactory for Hello {
    type Service = Hello;

    fn new_service(&self, id: usize) -> Hello {
        // SAFETY: on Unix, may_minihttp 0.1.11 passes the descriptor of the stream it holds open during this call.
        let stream = unsafe { BorrowedFd::borrow_raw(id as RawFd) };
        SockRef::from(&stream).set_tcp_nodelay(true).expect("the id is a TCP socket's descriptor");
        Hello
    }
}

pub fn run(loops: Loops) -> Result<()> {
    may::config().set_workers(loops.count).set_pool_capacity(1000).set_stack_size(0x1000);
    // may_minihttp binds for itself and does not tell the port, so port 0 is resolved first.
    let address = TcpListener::bind(loops.address)?.local_addr()?;
    let server = Hello.start(address)?;
    announce(address);
    server.join().map_err(|_| anyhow!("the accepting coroutine panicked"))
}
