//! The peers that come from the system's packages, each with its best settings for a benchmark.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use anyhow::{Result, ensure};

use crate::process::{Process, START_TIME};

#[derive(Clone, Copy, PartialEq)]
pub enum Installed {
    Haproxy,
    HaproxySplice,
    Nginx,
    NginxTls,
    Redis,
}

/// What a peer is to do.
pub struct Duty<'a> {
    pub address: SocketAddr,
    pub threads: usize,
    /// The server behind a proxy.
    pub upstream: Option<SocketAddr>,
    /// Holds the certificate, the key and the static files. A configuration file is written there.
    pub directory: &'a Path,
}

impl Installed {
    pub fn label(self) -> &'static str {
        match self {
            Installed::Haproxy => "HAProxy",
            Installed::HaproxySplice => "HAProxy, splice",
            Installed::Nginx | Installed::NginxTls => "nginx",
            Installed::Redis => "redis-server",
        }
    }

    /// The command that starts it, or `None` if it cannot be measured with so many threads.
    pub fn command(self, duty: &Duty) -> io::Result<Option<Command>> {
        let name = format!("{}.conf", duty.address.port());
        let file = duty.directory.join(&name);
        let (program, arguments, configuration) = match self {
            // Its workers are processes, and the harness reads the CPU clock of only one.
            Installed::Nginx | Installed::NginxTls if duty.threads > 1 => return Ok(None),
            Installed::Nginx | Installed::NginxTls => {
                ("nginx", vec!["-e", "stderr", "-p", ".", "-c", &name], self.nginx(duty))
            }
            Installed::Haproxy | Installed::HaproxySplice => {
                ("haproxy", vec!["-db", "-f", &name], self.haproxy(duty))
            }
            Installed::Redis => ("redis-server", vec![&*name], redis(duty)),
        };
        fs::write(file, configuration)?;
        let mut command = Command::new(program);
        command.args(arguments).current_dir(duty.directory);
        Ok(Some(command))
    }

    fn nginx(self, duty: &Duty) -> String {
        let (address, ssl) = (duty.address, if self == Installed::NginxTls { "ssl" } else { "" });
        let temporary = ["client_body", "fastcgi", "proxy", "scgi", "uwsgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .join(" ");
        format!(
            "daemon off; master_process off; pid nginx.pid;
            events {{ worker_connections 4096; }}
            http {{
                {temporary}
                access_log off; keepalive_requests 1000000000; keepalive_timeout 1h;
                sendfile on; tcp_nopush on; open_file_cache max=1000; output_buffers 1 128k;
                ssl_protocols TLSv1.3; ssl_session_tickets off;
                server {{
                    listen {address} {ssl}; ssl_certificate cert.pem; ssl_certificate_key key.pem;
                    root .;
                    location = /plaintext {{ default_type text/plain; return 200 'Hello, World!'; }}
                }}
            }}\n"
        )
    }

    fn haproxy(self, duty: &Duty) -> String {
        let Duty { address, threads, .. } = duty;
        let upstream = duty.upstream.expect("a proxy has an upstream");
        let splice = match self {
            Installed::HaproxySplice => "option splice-request\noption splice-response",
            _ => "",
        };
        format!(
            "global
                nbthread {threads}
                maxconn 1000
                maxpipes 1000
                tune.bufsize 262144
                tune.pipesize 262144
            listen relay
                mode tcp
                timeout connect 10s
                timeout client 1h
                timeout server 1h
                {splice}
                bind {address}
                server upstream {upstream}\n"
        )
    }
}

fn redis(Duty { address, threads, .. }: &Duty) -> String {
    format!(
        "bind {}\nport {}\nsave \"\"\nappendonly no\nlatency-tracking no\n\
         io-threads {threads}\nio-threads-do-reads yes\n",
        address.ip(),
        address.port(),
    )
}

/// An address that is free just now. These peers cannot be asked for any free port.
pub fn free_address() -> io::Result<SocketAddr> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()
}

pub fn wait_until_listening(process: &mut Process, address: SocketAddr) -> Result<()> {
    let deadline = Instant::now() + START_TIME;
    while TcpStream::connect(address).is_err() {
        ensure!(!process.has_exited()? && Instant::now() < deadline, "nothing is on {address}");
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
