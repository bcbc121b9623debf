//! Gives each loop of a peer its own thread and listener, so that loops share nothing.

use std::net::{SocketAddr, TcpListener};
use std::{process, thread};

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};

/// Where a peer listens, and on how many threads.
#[derive(Clone, Copy)]
pub struct Loops {
    pub address: SocketAddr,
    pub count: usize,
}

impl Loops {
    /// Runs `serve` once per loop, the first on this thread. A loop that fails ends the process.
    pub fn run(mut self, serve: impl Fn(TcpListener) -> Result<()> + Sync) -> Result<()> {
        let first = self.listener()?;
        self.address = first.local_addr()?;
        let others = (1..self.count).map(|_| self.listener()).collect::<Result<Vec<_>>>()?;
        announce(self.address);

        let serve = |listener| {
            if let Err(error) = serve(listener) {
                eprintln!("cannot serve {}: {error:#}", self.address);
                process::exit(1);
            }
        };
        thread::scope(|scope| {
            for listener in others {
                scope.spawn(move || serve(listener));
            }
            serve(first);
        });
        Ok(())
    }

    fn listener(self) -> Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(self.address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_reuse_port(self.count > 1)?;
        // Accepted sockets inherit this, which saves the peer a call per connection.
        socket.set_tcp_nodelay(true)?;
        socket
            .bind(&self.address.into())
            .with_context(|| format!("cannot listen on {}", self.address))?;
        socket.listen(libc::SOMAXCONN)?;
        Ok(socket.into())
    }
}

/// Prints the line that the harness waits for.
pub fn announce(address: impl std::fmt::Display) {
    println!("listening on {address}");
}
