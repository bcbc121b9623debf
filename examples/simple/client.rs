//! Times round trips to an echo server, with one connection on each thread. Run
//! `client [ADDRESS] [THREADS]`.

use std::time::{Duration, Instant};
use std::{env, error::Error, sync::mpsc, thread};

use handbell::prelude::*;

const ROUNDS: u32 = 1000;
const PING: &[u8] = b"ping\n";

struct Pinger {
    answered: u32,
    started: Instant,
    outcome: mpsc::Sender<Result<Duration, String>>,
}

impl Handler for Pinger {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        conn.set_limits(Limits::new().idle_timeout(Duration::from_secs(5)));
        conn.send(PING);
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        let Some(reply) = input.take(PING.len()) else { return Ok(()) };
        if reply != PING {
            return Err(io::Error::other("the server does not echo"));
        }
        self.answered += 1;
        if self.answered < ROUNDS {
            conn.send(PING)
        } else {
            conn.close()
        }
        Ok(())
    }

    /// This also runs if the server could not be reached.
    fn on_close(&mut self, conn: &mut TcpConnection, _: &mut (), reason: &CloseReason) {
        conn.context().quit();
        let _ = self.outcome.send(match self.answered {
            ROUNDS => Ok(self.started.elapsed() / ROUNDS),
            _ => Err(reason.to_string()),
        });
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init();
    let address = env::args().nth(1).unwrap_or("127.0.0.1:2007".into());
    let threads = env::args().nth(2).map_or(Ok(2), |text| text.parse());

    let (outcome, outcomes) = mpsc::channel();
    let dial = move || -> io::Result<()> {
        let mut event_loop = EventLoop::new()?;
        let pinger = Pinger { answered: 0, started: Instant::now(), outcome };
        event_loop.context().connect(address, pinger);
        event_loop.run()
    };
    let threads: usize = threads.or(Err("THREADS must be a number"))?;
    let loops: Vec<_> = (0..threads.max(1)).map(|_| thread::spawn(dial.clone())).collect();
    for thread in loops {
        thread.join().expect("a loop contains its callbacks' panics")?;
        println!("{ROUNDS} round trips of {:?} each", outcomes.recv()??);
    }
    Ok(())
}
