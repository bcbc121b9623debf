//! Divides the cores between servers and client, and starts servers on theirs.

use std::fs;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use load::{Core, Protocol, Target, Traffic, Trust};
use tempfile::TempDir;

use crate::callgrind::Profile;
use crate::process::Process;
use crate::program::Program;
use crate::workloads::Entrant;

/// A running server.
pub struct Server {
    pub process: Process,
    pub target: Target,
    /// The echo server behind a proxy.
    _upstream: Option<Process>,
}

pub struct Stage {
    pub threads: usize,
    pub client_cores: Vec<Core>,
    pub server_cores: Vec<Core>,
    /// Whether peers take the place of handbell's examples.
    pub stand_in: bool,
    trust: Trust,
    /// Holds the certificate and key, and is the servers' working directory.
    directory: TempDir,
}

impl Stage {
    pub fn new(threads: usize, stand_in: bool) -> Result<Self> {
        let mut server_cores = Core::allowed()?;
        let (loops, cores) = (threads.max(1), server_cores.len());
        ensure!(
            cores > loops,
            "{loops} loops and the client need {} cores, and there are {cores}",
            loops + 1
        );
        let mut client_cores = server_cores.split_off(loops);
        client_cores.truncate(2 * loops);

        let directory = TempDir::new()?;
        let identity = rcgen::generate_simple_self_signed([Trust::NAME.to_owned()])?;
        fs::write(directory.path().join("cert.pem"), identity.cert.pem())?;
        fs::write(directory.path().join("key.pem"), identity.signing_key.serialize_pem())?;
        let trust = Trust::only(identity.cert.der().clone())?;
        Ok(Self { threads, client_cores, server_cores, stand_in, trust, directory })
    }

    /// Starts the entrant's server with its best settings, or returns `None` if it is not installed.
    pub fn start(&self, entrant: &Entrant) -> Result<Option<Server>> {
        let program = self.program(entrant);
        let mut command = self.command(program, entrant, self.threads)?;
        let mut _upstream = None;
        if program.is_proxy() {
            // On the client's side, so that the proxy has its cores to itself.
            let mut upstream = self.command(Program::Floor, entrant, self.threads)?;
            let mut floor = Process::spawn(&mut upstream, self.upstream_cores())?;
            command.args(["--upstream", &floor.announced_address()?.to_string()]);
            _upstream = Some(floor);
        }
        // redis-server cannot be asked for any free port.
        let chosen = (program == Program::Redis)
            .then(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr());
        let chosen = chosen.transpose()?;
        if let Some(address) = chosen {
            command.args([
                "--bind",
                &address.ip().to_string(),
                "--port",
                &address.port().to_string(),
            ]);
        }

        let mut process = match Process::spawn(&mut command, &self.server_cores) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            process => process.with_context(|| format!("cannot start {command:?}"))?,
        };
        let address = match chosen {
            Some(address) => process.line_with("Ready to accept connections").map(|_| address),
            None => process.announced_address(),
        };
        let address = address.with_context(|| format!("{command:?} did not start listening"))?;
        let trust = program.speaks_tls().then(|| self.trust.clone());
        Ok(Some(Server { process, target: Target { address, trust }, _upstream }))
    }

    /// Starts an echo server with one loop under callgrind, or returns `None` if it is not built.
    pub fn start_profiled(&self, entrant: &Entrant, profile: &Profile) -> Result<Option<Server>> {
        let server = self.command(self.program(entrant), entrant, 0)?;
        if !Path::new(server.get_program()).exists() {
            return Ok(None);
        }
        let mut command = profile.record(&server);
        let mut process = Process::spawn(&mut command, &self.server_cores)
            .with_context(|| format!("cannot start {command:?}"))?;
        let address = process
            .announced_address()
            .with_context(|| format!("{command:?} did not start listening"))?;
        Ok(Some(Server { process, target: Target { address, trust: None }, _upstream: None }))
    }

    /// The last of the client's cores, which it shares when it has only one.
    fn upstream_cores(&self) -> &[Core] {
        &self.client_cores[self.client_cores.len() - 1..]
    }

    fn program(&self, entrant: &Entrant) -> Program {
        if self.stand_in { entrant.program.stand_in() } else { entrant.program }
    }

    /// The command for `program`, which is the entrant's own or one that serves its traffic too.
    fn command(&self, program: Program, entrant: &Entrant, threads: usize) -> Result<Command> {
        let (executable, arguments) = program.command(&entrant.build)?;
        let mut command = Command::new(executable);
        command.args(arguments).current_dir(self.directory.path());
        if program == Program::Redis {
            command.args([
                "--save",
                "",
                "--appendonly",
                "no",
                "--io-threads",
                &threads.max(1).to_string(),
            ]);
            command.args(["--io-threads-do-reads", "yes", "--latency-tracking", "no"]);
            return Ok(command);
        }
        command.args(["--listen", "127.0.0.1:0", "--threads", &threads.to_string()]);
        if program.speaks_tls() {
            command.args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
        }
        if let Traffic::Exchange {
            protocol: Protocol::Echo { bytes } | Protocol::WebSocket { bytes, .. },
            ..
        } = entrant.traffic
            && !program.is_example()
        {
            // A read that does not fill the buffer tells the peer that the socket is empty, which saves it a call.
            command.args(["--buffer", &(2 * bytes).max(4096).to_string()]);
        }
        Ok(command)
    }
}
