//! Measures the longest pause that a client of the echo example sees during a restart.

use std::io::{Read, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use load::{Duplex, Traffic};
use tempfile::TempDir;

use crate::outcome::{Figures, Unit};
use crate::process::Process;
use crate::stage::Stage;
use crate::workload::Entrant;

const LOOPS: usize = 2;
const RESTARTS: usize = 5;
/// So many connections have a message under way at once. They are on all the loops.
const AT_ONCE: usize = 20;
const RESTART_TIME: Duration = Duration::from_secs(30);

/// The longest pause in several restarts.
pub fn longest_pause(stage: &Stage, entrant: &Entrant) -> Result<Figures> {
    let Traffic::Exchange { connections, .. } = entrant.traffic else {
        bail!("this traffic has no number of connections")
    };
    let (executable, _) = entrant.program.command(&entrant.build)?;
    let help = Command::new(&executable).arg("--help").output();
    let can_restart =
        help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--restart-socket"));
    if stage.stand_in || !can_restart {
        return Ok(Figures::Missing);
    }
    let (home, cores) = (TempDir::new()?, stage.all_cores());
    let start = || {
        let mut command = stage.command(entrant.program, entrant, LOOPS)?;
        command.arg("--restart-socket").arg(home.path().join("restart")).env("RUST_LOG", "warn");
        Process::spawn(&mut command, &cores).with_context(|| format!("cannot start {command:?}"))
    };

    let mut server = start()?;
    let streams = load::used_connections(
        &stage.target(entrant.program, server.announced_address()?),
        connections,
    )?;
    let mut client =
        Client { streams, passes: 0, last_reply: Instant::now(), longest: Duration::ZERO };
    for _ in 0..RESTARTS {
        let (deadline, mut old) = (Instant::now() + RESTART_TIME, server);
        client.last_reply = Instant::now();
        server = start()?;
        while !old.has_exited()? {
            ensure!(Instant::now() < deadline, "no restart within {RESTART_TIME:?}");
            client.visit_all()?;
        }
        client.visit_all()?;
    }
    drop(server);
    Ok(Figures::Count(client.longest.as_secs_f64() * 1e3, Unit::PauseMilliseconds))
}

struct Client {
    streams: Vec<Box<dyn Duplex>>,
    passes: usize,
    last_reply: Instant,
    /// The longest time from one group's last reply to the next group's.
    longest: Duration,
}

impl Client {
    /// Has one message echoed on every connection, a group at a time.
    fn visit_all(&mut self) -> Result<()> {
        self.passes += 1;
        let message = format!("{:064}", self.passes);
        for group in self.streams.chunks_mut(AT_ONCE) {
            group.iter_mut().try_for_each(|stream| stream.write_all(message.as_bytes()))?;
            for stream in group {
                let mut reply = [0; 64];
                stream.read_exact(&mut reply).context("a connection did not survive")?;
                ensure!(reply == message.as_bytes(), "a reply is not the message that was sent");
            }
            let now = Instant::now();
            self.longest = self.longest.max(now - self.last_reply);
            self.last_reply = now;
        }
        Ok(())
    }
}
