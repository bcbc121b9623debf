//! A directory to serve, and two ways to serve it: on a virtual clock, and on real sockets.

use std::fs;
use std::io::BufReader;
use std::path::PathBuf;
use std::rc::Rc;

use handbell::ServerBuilder;
use handbell::http::{Http, StaticFiles};
use handbell::prelude::*;
use handbell::testing::{TestClient, TestLoop};
use tempfile::TempDir;

use suite::http::{Response, get, head};
use suite::rig::{Client, Server, Setup};

/// Too large to be kept in memory, and small enough to be sent in one turn.
pub const LARGE: usize = 40_000;

pub struct Site {
    dir: TempDir,
    pub files: StaticFiles,
}

impl Site {
    pub fn new(contents: &[(&str, &[u8])]) -> Self {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("root")).unwrap();
        let site = Self { files: StaticFiles::new(dir.path().join("root")).unwrap(), dir };
        contents.iter().for_each(|(name, bytes)| site.write(name, bytes));
        site
    }

    /// The path of `name`, from the root.
    pub fn at(&self, name: &str) -> PathBuf {
        self.dir.path().join("root").join(name)
    }

    /// The path of `name`, from the root's parent.
    pub fn beside(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file in place.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.at(name).parent().unwrap()).unwrap();
        fs::write(self.at(name), bytes).unwrap();
    }

    /// How many descriptors the process has for files in this site.
    pub fn open_files(&self) -> usize {
        let dir = self.dir.path().canonicalize().unwrap();
        let entries = fs::read_dir("/proc/self/fd").unwrap().flatten();
        entries.flat_map(|it| fs::read_link(it.path())).filter(|it| it.starts_with(&dir)).count()
    }

    pub fn visit(&self) -> Visitor {
        Visitor::new(&test_loop(), handler(&self.files))
    }

    /// The reply for `path`, once the file is old enough for its date to be a validator.
    pub fn settled(&self, path: &str) -> Response {
        suite::wait_until("a date gives 304", || {
            let visitor = self.visit();
            let date = visitor.get(path).header("Last-Modified").unwrap().to_owned();
            visitor.ask(&format!("GET {path}"), &format!("If-Modified-Since: {date}\r\n")).status
                == 304
        });
        self.visit().get(path)
    }

    pub fn serve(&self, setup: Setup) -> Server {
        self.serve_with(setup, |builder| builder)
    }

    pub fn serve_with(
        &self,
        setup: Setup,
        configure: impl FnOnce(ServerBuilder) -> ServerBuilder + Send + 'static,
    ) -> Server {
        let files = self.files.clone();
        setup.listen_with(configure, move || handler(&files))
    }
}

pub fn handler(files: &StaticFiles) -> impl Handler + use<> {
    let files = files.clone();
    Http::new(move |request, reply| files.serve(request, reply))
}

pub fn test_loop() -> Rc<TestLoop> {
    TestLoop::new().into()
}

/// One connection to a loop whose clock the test moves.
pub struct Visitor {
    pub test: Rc<TestLoop>,
    pub client: TestClient,
}

impl Visitor {
    pub fn new(test: &Rc<TestLoop>, handler: impl Handler + 'static) -> Self {
        Self { client: test.connect(handler), test: test.clone() }
    }

    #[track_caller]
    pub fn ask(&self, target: &str, headers: &str) -> Response {
        self.client.send(head(target, headers));
        self.test.wait_for_workers();
        let all = self.client.take_bytes();
        let mut bytes = &all[..];
        let read = if target.starts_with("HEAD") { Response::read_head } else { Response::read };
        let reply = read(&mut bytes);
        assert!(bytes.is_empty(), "{} bytes follow the reply", bytes.len());
        reply
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.ask(&format!("GET {path}"), "")
    }
}

pub struct Browser(pub BufReader<Client>);

impl Browser {
    pub fn of(server: &Server) -> Self {
        Self(BufReader::new(server.connect()))
    }

    pub fn send(&self, requests: impl AsRef<[u8]>) {
        self.0.get_ref().send(requests);
    }

    pub fn reply(&mut self) -> Response {
        Response::read(&mut self.0)
    }

    pub fn get(&mut self, path: &str) -> Response {
        self.send(get(path));
        self.reply()
    }
}
