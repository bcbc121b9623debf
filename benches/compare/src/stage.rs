//! Divides the cores between servers and client, and starts servers on theirs.

use std::fs;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use load::{Core, Protocol, Target, Traffic, Trust};
use rcgen::{CertificateParams, KeyPair, PKCS_RSA_SHA256};
use tempfile::TempDir;

use crate::callgrind::Profile;
use crate::installed::{self, Duty};
use crate::page::OpenPage;
use crate::process::Process;
use crate::program::{Program, Setting};
use crate::workload::Entrant;
use crate::workloads::FILE_SIZES;

/// A running server.
pub struct Server {
    pub process: Process,
    pub target: Target,
    /// The echo server behind a proxy.
    _upstream: Option<Process>,
    _page: Option<OpenPage>,
}

pub struct Stage {
    pub threads: usize,
    pub client_cores: Vec<Core>,
    pub server_cores: Vec<Core>,
    /// Whether peers take the place of handbell's examples.
    pub stand_in: bool,
    trust: Trust,
    /// Holds the certificate, the key and the static files, and is the servers' working directory.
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
        // This key has 2,048 bits.
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256)?;
        let certificate = CertificateParams::new([Trust::NAME.to_owned()])?.self_signed(&key)?;
        fs::write(directory.path().join("cert.pem"), certificate.pem())?;
        fs::write(directory.path().join("key.pem"), key.serialize_pem())?;
        fs::create_dir(directory.path().join("files"))?;
        for bytes in FILE_SIZES {
            fs::write(directory.path().join(load::file_path(bytes)), load::file_content(bytes))?;
        }
        let trust = Trust::only(certificate.der().clone())?;
        Ok(Self { threads, client_cores, server_cores, stand_in, trust, directory })
    }

    /// Starts the entrant's server with its best settings, or returns `None` if it is not installed.
    pub fn start(&self, entrant: &Entrant) -> Result<Option<Server>> {
        let program = self.program(entrant);
        let (mut _upstream, mut upstream) = (None, None);
        if program.is_proxy() {
            // On the client's side, so that the proxy has its cores to itself.
            let mut command = self.command(Program::Floor, entrant, self.threads)?;
            let floor = _upstream.insert(Process::spawn(&mut command, self.upstream_cores())?);
            upstream = Some(floor.announced_address()?);
        }
        let (mut command, chosen) = if let Program::Installed(peer) = program {
            let (address, threads) = (installed::free_address()?, self.threads.max(1));
            let duty = Duty { address, threads, upstream, directory: self.directory.path() };
            let Some(command) = peer.command(&duty)? else { return Ok(None) };
            (command, Some(address))
        } else {
            let threads = if program.has_two_loops() { 2 } else { self.threads };
            let mut command = self.command(program, entrant, threads)?;
            command.args(upstream.map(|address| format!("--upstream={address}")));
            (command, None)
        };

        let cores =
            if program.has_two_loops() { self.all_cores() } else { self.server_cores.clone() };
        let mut process = match Process::spawn(&mut command, &cores) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            process => process.with_context(|| format!("cannot start {command:?}"))?,
        };
        let address = match chosen {
            Some(address) => {
                installed::wait_until_listening(&mut process, address).map(|()| address)
            }
            None => process.announced_address(),
        };
        let address = address.with_context(|| format!("{command:?} did not start listening"))?;
        let is_inspected = matches!(program, Program::Handbell(_, Setting::Inspected));
        let _page =
            is_inspected.then(|| OpenPage::start(&mut process, &self.client_cores)).transpose()?;
        Ok(Some(Server { process, target: self.target(program, address), _upstream, _page }))
    }

    pub fn target(&self, program: Program, address: SocketAddr) -> Target {
        Target { address, trust: program.speaks_tls().then(|| self.trust.clone()) }
    }

    pub fn all_cores(&self) -> Vec<Core> {
        [&self.server_cores[..], &self.client_cores].concat()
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
        Ok(Some(Server {
            process,
            target: Target { address, trust: None },
            _upstream: None,
            _page: None,
        }))
    }

    /// The last of the client's cores, which it shares when it has only one.
    fn upstream_cores(&self) -> &[Core] {
        &self.client_cores[self.client_cores.len() - 1..]
    }

    fn program(&self, entrant: &Entrant) -> Program {
        if self.stand_in { entrant.program.stand_in() } else { entrant.program }
    }

    /// The command for `program`, which is the entrant's own or one that serves its traffic too.
    pub fn command(&self, program: Program, entrant: &Entrant, threads: usize) -> Result<Command> {
        let (executable, arguments) = program.command(&entrant.build)?;
        let mut command = Command::new(executable);
        command.args(arguments).current_dir(self.directory.path());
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
