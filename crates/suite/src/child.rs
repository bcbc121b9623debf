//! Runs the calling test again in a child process, and collects what the library logs there.

use std::process::Command;
use std::sync::Mutex;
use std::{env, thread};

use crate::Usage;
use log::{Level, LevelFilter, Log, Metadata, Record};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

const MARK: &str = "HANDBELL_TEST_CHILD";

/// In the child, runs `body`. In the parent, starts the child and checks that it passed.
pub fn in_child(body: impl FnOnce()) {
    in_prepared_child(|_| (), body);
}

/// What `prepare` returns is kept until the child has ended.
pub fn in_prepared_child<T>(prepare: impl FnOnce(&mut Command) -> T, body: impl FnOnce()) {
    if env::var_os(MARK).is_some() {
        return body();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]).env(MARK, "1");
    let _kept = prepare(&mut command);
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && text.contains(" 1 passed"), "{}\n{text}", output.status);
}

pub fn usage() -> Usage {
    Usage::of(std::process::id())
}

/// Returns whether the hard limit allows it.
pub fn limit_descriptors(most: u64) -> bool {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    let set = setrlimit(Resource::RLIMIT_NOFILE, most as _, hard);
    set.inspect_err(|_| crate::skip(&format!("a process may not open {most} descriptors"))).is_ok()
}

pub struct Journal(Mutex<Vec<(Level, String)>>);

impl Journal {
    pub fn install(level: LevelFilter) -> &'static Self {
        static JOURNAL: Journal = Journal(Mutex::new(Vec::new()));
        log::set_logger(&JOURNAL).unwrap();
        log::set_max_level(level);
        &JOURNAL
    }

    pub fn lines(&self, level: Level) -> Vec<String> {
        self.0
            .lock()
            .unwrap()
            .iter()
            .filter(|(at, _)| *at == level)
            .map(|(_, line)| line.clone())
            .collect()
    }

    #[track_caller]
    pub fn assert_once(&self, level: Level, text: &str) {
        let lines = self.lines(level);
        assert_eq!(lines.iter().filter(|line| line.contains(text)).count(), 1, "{lines:?}");
    }
}

impl Log for Journal {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        self.0.lock().unwrap().push((record.level(), record.args().to_string()));
    }

    fn flush(&self) {}
}
