//! Moves connections back and forth between two loops, inside this process.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use handbell::LoopHandle;
use handbell::prelude::*;
use load::Core;

const CONNECTIONS: usize = 100;
const PATIENCE: Duration = Duration::from_secs(10);

/// For each byte that it gets, it moves that many times, and then answers with a zero.
struct Mover {
    /// The next move goes to the first of these.
    loops: [LoopHandle; 2],
    moves_left: Option<u8>,
}

impl Mover {
    fn go_on(&mut self, conn: &mut TcpConnection) -> io::Result<()> {
        match self.moves_left.take() {
            None => {}
            Some(0) => conn.send([0]),
            Some(left) => {
                let [target, other] = &self.loops;
                let next =
                    Self { loops: [other.clone(), target.clone()], moves_left: Some(left - 1) };
                conn.move_to(target, |_| next)?;
            }
        }
        Ok(())
    }
}

impl Handler for Mover {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if self.loops[0] == conn.context().handle() {
            self.loops.swap(0, 1);
        }
        self.go_on(conn)
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        self.moves_left = input.take_all().first().copied();
        self.go_on(conn)
    }
}

/// Starts a server on `cores`. Each call of the result makes `moves` moves in all.
pub fn batch(cores: Vec<Core>, moves: usize) -> Result<impl FnMut() -> Result<()>> {
    let each = u8::try_from(moves / CONNECTIONS)?;
    let (thread, server) = EventLoop::builder().spawn("moves", move |cx| {
        Core::pin(&cores)?;
        let pool = EventLoopThreadPool::start(cx, 2)?;
        let loops = [pool.loops()[0].clone(), pool.loops()[1].clone()];
        TcpServer::builder()
            .pool(&pool)
            .listen("127.0.0.1:0", move |_| Mover { loops: loops.clone(), moves_left: None })
            .start(cx)
    })?;
    let address = server.local_addr().as_inet().context("the server has no TCP address")?;
    let open = |_| {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(PATIENCE)).map(|()| stream)
    };
    let mut streams = (0..CONNECTIONS).map(open).collect::<io::Result<Vec<_>>>()?;
    Ok(move || {
        let _server_runs_on = &thread;
        streams.iter_mut().try_for_each(|stream| stream.write_all(&[each]))?;
        for stream in &mut streams {
            let mut left = [each];
            stream.read_exact(&mut left).context("a connection did not survive its moves")?;
            ensure!(left == [0], "a connection gave the wrong answer");
        }
        Ok(())
    })
}
