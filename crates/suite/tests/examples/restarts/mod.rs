//! Restarts of the example servers, and the means to run one under load.

mod echo;
mod http;
mod kv;
mod listeners;
mod released;
mod signal;
mod ten_deploys;

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::{mem, thread};

use handbell::Backend;
use suite::{Process, example, wait_until};
use tempfile::TempDir;

use crate::support::using;

/// The loops and the back end of each process in turn.
const SETUPS: [(usize, Backend); 5] = [
    (2, Backend::Auto),
    (0, suite::PLAIN_BACKEND),
    (3, Backend::Poll),
    (1, Backend::Select),
    (2, Backend::Auto),
];
const RESTARTS: usize = SETUPS.len() - 1;

/// An example server, through all its processes.
struct Service {
    name: &'static str,
    flags: Vec<String>,
    home: TempDir,
    generation: usize,
    process: Process,
    address: SocketAddr,
}

impl Service {
    fn start(name: &'static str, flags: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let flags: Vec<_> = flags.iter().map(|&flag| flag.to_owned()).collect();
        let process = Self::spawn(name, &flags, &home, 0);
        Self { name, flags, home, generation: 0, address: process.ready(), process }
    }

    fn spawn(name: &str, flags: &[String], home: &TempDir, generation: usize) -> Process {
        let (threads, backend) = SETUPS[generation % SETUPS.len()];
        let mut command = example(name);
        command.args(["--listen=127.0.0.1:0", &using(backend)]).args(flags);
        command.args((name != "kv").then(|| format!("--threads={threads}")));
        Process::spawn(command.arg("--restart-socket").arg(home.path().join("restart")))
    }

    /// Starts the next process, and returns the one that it has taken over from.
    fn take_over(&mut self) -> Process {
        self.generation += 1;
        let next = Self::spawn(self.name, &self.flags, &self.home, self.generation);
        assert_eq!(next.ready(), self.address);
        mem::replace(&mut self.process, next)
    }

    /// Restarts it, and returns how many connections moved and how many stayed.
    fn restart(&mut self) -> (usize, usize) {
        outcome(self.take_over())
    }

    /// Restarts it several times while each client runs on a thread of its own. Every client
    /// makes progress in every process.
    fn restart_under(&mut self, clients: usize, client: impl Fn(usize, &Load) + Sync) {
        self.restart_often_under(RESTARTS, clients, client);
    }

    /// Returns how many connections stayed behind in all.
    fn restart_often_under(
        &mut self,
        restarts: usize,
        clients: usize,
        client: impl Fn(usize, &Load) + Sync,
    ) -> usize {
        let mut stayed = 0;
        let stop = AtomicBool::new(false);
        let loads: Vec<_> =
            (0..clients).map(|_| Load { stop: &stop, rounds: AtomicUsize::new(0) }).collect();
        thread::scope(|scope| {
            let _stop = StopOnDrop(&stop);
            let client = &client;
            let threads: Vec<_> = (loads.iter().enumerate())
                .map(|(index, load)| scope.spawn(move || client(index, load)))
                .collect();
            for restart in 0..=restarts {
                if restart > 0 {
                    stayed += self.restart().1;
                }
                for (load, thread) in loads.iter().zip(&threads) {
                    let goal = load.rounds.load(SeqCst) + 3;
                    wait_until("a client makes progress", || {
                        assert!(!thread.is_finished(), "a client has failed");
                        load.rounds.load(SeqCst) >= goal
                    });
                }
            }
        });
        stayed
    }
}

/// Waits until a process that has been taken over exits with 0, and returns the counts in its log.
fn outcome(mut old: Process) -> (usize, usize) {
    assert!(old.wait().success(), "{}", old.stderr());
    let log = old.stderr();
    let (_, counts) = log.split_once("has taken over: ").unwrap_or_else(|| panic!("{log}"));
    let mut numbers = counts.split_whitespace().filter_map(|word| word.parse().ok());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

/// What a client of [`Service::restart_under`] asks before each round.
struct Load<'a> {
    stop: &'a AtomicBool,
    rounds: AtomicUsize,
}

impl Load<'_> {
    /// The number of the next round, until the restarts are over.
    fn next(&self) -> Option<usize> {
        (!self.stop.load(SeqCst)).then(|| self.rounds.fetch_add(1, SeqCst))
    }
}

/// Ends the clients even if a restart fails.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}
