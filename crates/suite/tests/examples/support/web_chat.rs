//! The chat example with `--web`.

use std::net::SocketAddr;

use suite::Process;
use tempfile::TempDir;

pub struct WebChat {
    pub process: Process,
    /// Where TCP members join.
    pub room: SocketAddr,
    pub web: SocketAddr,
    /// The page's URL, as the server prints it.
    pub url: String,
    /// The next process gets these too. The caller's own come first.
    pub flags: Vec<String>,
    _dir: TempDir,
}

fn serve(flags: &[String], extra: &str) -> (Process, SocketAddr, String) {
    let flags: Vec<_> = flags.iter().map(String::as_str).chain([extra]).collect();
    let (process, room) = Process::serve("chat", &flags);
    let url = process.next_line().strip_prefix("web page at ").expect("the page's URL").into();
    (process, room, url)
}

impl WebChat {
    pub fn start(flags: &[&str]) -> Self {
        Self::start_at("127.0.0.1:0", flags)
    }

    pub fn start_at(web: &str, flags: &[&str]) -> Self {
        let _dir = TempDir::new().unwrap();
        let socket = format!("--restart-socket={}", _dir.path().join("restart").display());
        let web = format!("--web={web}");
        let flags: Vec<_> = flags.iter().map(ToString::to_string).chain([socket, web]).collect();
        let (process, room, url) = serve(&flags, "--threads=2");
        let web = url.split('/').nth(2).unwrap().parse().unwrap();
        Self { process, room, web, url, flags, _dir }
    }

    /// Has a new process take over, and waits until the old one has gone.
    pub fn restart(&mut self, threads: usize) {
        let (new, room, url) = serve(&self.flags, &format!("--threads={threads}"));
        assert_eq!((room, &url), (self.room, &self.url));
        let mut old = std::mem::replace(&mut self.process, new);
        assert!(old.wait().success(), "{}", old.stderr());
    }
}
