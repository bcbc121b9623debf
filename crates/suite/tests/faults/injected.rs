//! System calls that fail, a kernel that refuses io_uring, and a wall clock that jumps.

#![cfg_attr(portable, allow(unused_imports, reason = "the tests of io_uring are left out"))]

use std::ffi::CStr;
use std::process::Command;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::{Duration, Instant, SystemTime};
use std::{env, thread};

use handbell::Backend;
use handbell::prelude::*;
use log::{Level, LevelFilter};
use nix::libc;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use suite::pattern;

use suite::child::*;
use suite::rig::*;

suite::on_every_backend!(failing_system_calls_lose_no_byte, timers_ignore_the_wall_clock);

/// Builds `inject.c`, and has the child load it with `mode` switched on.
pub fn preload(mode: &'static str) -> impl FnOnce(&mut Command) -> tempfile::TempDir {
    move |child| {
        let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let (library, source) = (
            dir.path().join("inject.so"),
            suite::root().join("crates/suite/tests/faults/inject.c"),
        );
        let built = Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(source)
            .arg("-ldl")
            .status();
        assert!(built.unwrap().success());
        // By name, since the loader would split a path at its spaces.
        let others = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let paths =
            env::join_paths([dir.path().into()].into_iter().chain(env::split_paths(&others)));
        child.env("LD_LIBRARY_PATH", paths.unwrap()).env("LD_PRELOAD", "inject.so").env(mode, "1");
        dir
    }
}

/// One of `inject.c`'s variables.
#[allow(unsafe_code)]
pub fn variable(name: &CStr) -> &'static AtomicI64 {
    // SAFETY: the name is of a `long` in a library that is never unloaded.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()).cast::<AtomicI64>().as_ref().unwrap() }
}

/// Has many clients ready in each turn, through buffers small enough to fill.
fn echo_for_a_crowd(backend: Backend) -> Server {
    let server = Setup::plain(backend).serve(|on, conn| {
        match on {
            On::Open => conn.set_send_buffer_size(4096)?,
            // Two pieces, so that the write gathers.
            On::Message(input) => {
                conn.send(input.take(1).unwrap());
                conn.send(input.take_all());
            }
            other => echo(other, conn)?,
        }
        Ok(())
    });
    let mut clients: Vec<_> = (0..12).map(|_| server.accept().0).collect();
    for round in 0..10 {
        let message = |number: usize| pattern((round * 12 + number) as u64, 1 + number * 3000);
        let release = hold(&server.thread.handle());
        clients.iter().enumerate().for_each(|(number, client)| client.send(message(number)));
        drop(release);
        clients.iter_mut().enumerate().for_each(|(number, client)| client.expect(message(number)));
    }
    assert!(server.closed.try_recv().is_err());
    server
}

fn failing_system_calls_lose_no_byte(backend: Backend) {
    in_prepared_child(preload("INJECT_ERRORS"), || {
        let server = echo_for_a_crowd(backend);
        assert_eq!(ask(&server.thread.handle(), |cx| cx.backend()), backend);
        assert!(variable(c"injected_faults").load(SeqCst) > 20);
    });
}

#[test]
#[cfg(not(portable))]
fn after_a_failed_submit_the_loop_goes_on_with_epoll() {
    if suite::allows(Backend::Uring) {
        in_prepared_child(preload("INJECT_SUBMIT"), || {
            let journal = Journal::install(LevelFilter::Warn);
            let server = echo_for_a_crowd(Backend::Uring);
            assert_eq!(ask(&server.thread.handle(), |cx| cx.backend()), Backend::Epoll);
            assert!(journal.lines(Level::Warn).iter().any(|line| line.contains("io_uring failed")));
        });
    }
}

fn timers_ignore_the_wall_clock(backend: Backend) {
    in_prepared_child(preload("INJECT_NOTHING"), || {
        let (looper, (sender, fired)) = (loop_thread(backend), mpsc::channel());
        let (wall, hour) = (SystemTime::now(), Duration::from_secs(3600));
        for shift in [3600, -3600] {
            let (start, sender) = (Instant::now(), sender.clone());
            looper
                .handle()
                .run_after(A_WHILE, move |_| sender.send(start.elapsed()).unwrap())
                .unwrap();
            ask(&looper.handle(), move |_| variable(c"wall_clock_shift").store(shift, SeqCst));
            assert!(next(&fired) >= A_WHILE);
            assert!(wall.elapsed().unwrap_or_else(|back| back.duration()) > hour / 2);
        }
    });
}

#[test]
#[cfg(not(portable))]
fn without_io_uring_auto_says_so_and_uring_fails() {
    in_child(|| {
        let journal = Journal::install(LevelFilter::Info);
        let refused = [(libc::SYS_io_uring_setup, Vec::new())].into();
        let arch = env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(
            refused,
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            arch,
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

        let server = Setup::plain(Backend::Auto).serve(echo);
        server.connect().ping();
        assert_eq!(ask(&server.thread.handle(), |cx| cx.backend()), Backend::Epoll);
        journal.assert_once(Level::Info, "uses epoll: Operation not permitted");
        let error =
            thread::spawn(|| EventLoop::builder().backend(Backend::Uring).build().unwrap_err());
        assert!(
            error
                .join()
                .unwrap()
                .to_string()
                .contains("io_uring is unavailable: Operation not permitted")
        );
    });
}

#[test]
#[cfg(not(portable))]
fn auto_takes_io_uring_where_it_is_allowed() {
    if suite::allows(Backend::Uring) {
        assert_eq!(ask(&loop_thread(Backend::Auto).handle(), |cx| cx.backend()), Backend::Uring);
    }
}
