//! Counts the primes below a number, on worker threads, so that the loops stay free for other
//! clients. Run `workers [ADDRESS] [THREADS]`, and then `echo 1000000 | nc -N 127.0.0.1 2011`.

use std::{env, error::Error, time::Duration};

use handbell::WorkerPool;
use handbell::prelude::*;

const LARGEST: u32 = 10_000_000;

fn primes_below(limit: u32) -> usize {
    (2..limit).filter(|&n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
}

struct Counter {
    workers: WorkerPool,
}

impl Handler for Counter {
    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(line) = input.take_line(80)? {
            let Ok(limit @ ..=LARGEST) = String::from_utf8_lossy(line).trim().parse() else {
                conn.send(format!("send a number up to {LARGEST}\n"));
                continue;
            };
            // A close waits for the hold, so a client that has stopped sending still gets its answer.
            let reply = conn.hold();
            // Jobs can finish in any order, so each answer repeats its question.
            let job = move || reply.send(format!("{limit}: {}\n", primes_below(limit)));
            if self.workers.submit(conn.context(), job, |_, _| {}).is_err() {
                conn.send(format!("{limit}: too busy\n"));
            }
        }
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    env_logger::init();
    let address = env::args().nth(1).unwrap_or("127.0.0.1:2011".into());
    let threads = env::args().nth(2).map_or(Ok(2), |text| text.parse());
    let threads: usize = threads.or(Err("THREADS must be a number"))?;

    let workers = WorkerPool::new(threads.max(1), 100)?;
    TcpServer::builder()
        .threads(threads)
        .listen(address, move |_| Counter { workers: workers.clone() })
        .on_started(|server, _| println!("listening on {}", server.local_addr()))
        .shutdown_on_signals(Duration::from_secs(10))
        .run()
        .map_err(|error| error.to_string().into())
}
