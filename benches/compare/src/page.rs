//! Makes the requests of an open inspector page, at ten times the page's own rate, so that every round has some.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use load::Core;

use crate::process::Process;

const INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it ends the requests.
pub struct OpenPage {
    _open: Sender<()>,
}

impl OpenPage {
    pub fn start(server: &mut Process, cores: &[Core]) -> Result<Self> {
        let address: SocketAddr =
            server.line_with("inspector at http://")?.trim_end_matches('/').parse()?;
        refresh(address, 0)?;
        let ((open, closed), cores) = (mpsc::channel(), cores.to_vec());
        thread::spawn(move || {
            Core::pin(&cores).expect("these cores are ours");
            for tick in (1..)
                .take_while(|_| closed.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout))
            {
                if let Err(error) = refresh(address, tick) {
                    return eprintln!("the inspector has stopped answering: {error}");
                }
            }
        });
        Ok(Self { _open: open })
    }
}

fn refresh(address: SocketAddr, tick: u64) -> Result<()> {
    let since = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() - 1000;
    for (path, every) in
        [(&*format!("status?since={since}"), 1), ("connections?limit=10", 2), ("forecast", 5)]
    {
        if tick.is_multiple_of(every) {
            let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
            stream
                .write_all(format!("GET /{path} HTTP/1.1\r\nHost: {address}\r\n\r\n").as_bytes())?;
            stream.read_to_string(&mut reply)?;
            ensure!(reply.starts_with("HTTP/1.1 200"), "/{path} gave {reply:?}");
        }
    }
    Ok(())
}
