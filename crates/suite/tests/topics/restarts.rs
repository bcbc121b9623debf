//! Subscriptions in a restart. Each server has topics of its own, as a process would.

use std::io::Read;
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use handbell::topics::TopicsMoved;
use handbell::{Backend, EventLoopThread, Restart};
use tempfile::TempDir;

use super::*;

/// Subscribes to each topic that it is sent, and publishes when it has been restored.
struct Member(Topics);

impl Handler for Member {
    fn on_open(&mut self, conn: &mut TcpConnection, _: &mut ()) -> io::Result<()> {
        if conn.is_restored() {
            return Ok(self.0.publish("restored", "+")?);
        }
        Ok(())
    }

    fn on_message(
        &mut self,
        conn: &mut TcpConnection,
        _: &mut (),
        input: &mut Input,
    ) -> io::Result<()> {
        while let Some(topic) = input.take_line(100)? {
            let topic = str::from_utf8(topic).unwrap();
            let framing = if topic == "built in" { Framing::LINES } else { LINES };
            conn.subscribe_with(&self.0, topic, Subscription::new().framing(framing));
            conn.send("!");
        }
        Ok(())
    }

    fn save(&self) -> Option<Vec<u8>> {
        Some(Vec::new())
    }
}

struct Generation {
    topics: Topics,
    server: TcpServer,
    stopped: mpsc::Receiver<()>,
    _thread: EventLoopThread,
}

type Configure = fn(Restart, &Topics) -> Restart;

const WITH_TOPICS: Configure = |restart, topics| restart.topics(topics).framings(&[LINES]);

fn start(
    backend: Backend,
    dir: &Path,
    threads: usize,
    configure: Configure,
) -> io::Result<Generation> {
    let (topics, dir) = (Topics::new(), dir.to_owned());
    let (own, (on_stop, stopped)) = (topics.clone(), mpsc::channel());
    let (_thread, server) = suite::rig::start_server(backend, move |_| {
        Ok(TcpServer::builder()
            .threads(threads)
            .restart(configure(Restart::new(dir.join("restart")), &own))
            .listen("127.0.0.1:0", move |_| Member(own.clone()))
            .on_stopped(move |_| _ = on_stop.send(())))
    })?;
    Ok(Generation { topics, server, stopped, _thread })
}

fn join(generation: &Generation, topic: &str) -> TcpStream {
    let mut member = suite::connect(generation.server.local_addr().as_inet().unwrap());
    io::Write::write_all(&mut member, format!("{topic}\n").as_bytes()).unwrap();
    expect(&member, "!");
    member
}

#[track_caller]
fn expect(mut member: &TcpStream, text: &str) {
    let mut heard = vec![0; text.len()];
    member.read_exact(&mut heard).unwrap();
    assert!(heard == text.as_bytes(), "{} bytes are not the expected ones", heard.len());
}

/// Publishes numbers from `next` on while `work` runs, until one is refused.
fn while_publishing<R>(topics: &Topics, next: &mut usize, work: impl FnOnce() -> R) -> R {
    let (done, last) = (AtomicBool::new(false), *next + 10_000);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(SeqCst)
                && *next < last
                && topics.publish("a", next.to_string()).is_ok()
            {
                *next += 1;
                thread::sleep(std::time::Duration::from_micros(20));
            }
        });
        let result = work();
        done.store(true, SeqCst);
        result
    })
}

suite::on_every_backend!(
    what_a_thread_publishes_arrives_once_or_is_refused,
    restored_members_hear_those_who_start_before_them,
    a_successor_that_lacks_the_topics_or_a_framing_fails_and_nothing_is_lost,
);

fn what_a_thread_publishes_arrives_once_or_is_refused(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let mut current = start(backend, dir.path(), 2, WITH_TOPICS).unwrap();
    let (members, mut next) = ([(); 4].map(|()| join(&current, "a")), 0);
    for threads in [3, 0, 1, 2] {
        let new = while_publishing(&current.topics, &mut next, || {
            start(backend, dir.path(), threads, WITH_TOPICS).unwrap()
        });
        assert!(matches!(current.topics.publish("a", "refused"), Err(TopicsMoved { .. })));
        suite::rig::next(&current.stopped);
        current = new;
    }
    current.topics.publish("a", "end").unwrap();
    members.iter().for_each(|member| expect(member, &(numbered(0..next) + "end\n")));
}

fn restored_members_hear_those_who_start_before_them(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let old = start(backend, dir.path(), 1, WITH_TOPICS).unwrap();
    let members = [(); 12].map(|()| join(&old, "restored"));
    let _new = start(backend, dir.path(), 3, WITH_TOPICS).unwrap();
    members.iter().for_each(|member| expect(member, &"+\n".repeat(12)));
}

fn a_successor_that_lacks_the_topics_or_a_framing_fails_and_nothing_is_lost(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let old = start(backend, dir.path(), 2, WITH_TOPICS).unwrap();
    let (member, mut next) = (join(&old, "a"), 0);
    let lacking: [Configure; 2] = [|restart, _| restart, |restart, topics| restart.topics(topics)];
    for (configure, cause) in lacking.into_iter().zip(["Restart::topics", "\"lines\""]) {
        suite::wait_until("the last attempt is over", || {
            let attempt = || start(backend, dir.path(), 1, configure).err().unwrap().to_string();
            let error = while_publishing(&old.topics, &mut next, attempt);
            let causes = ["Restart::topics", "Restart::framings", "under way"];
            assert!(causes.iter().any(|cause| error.contains(cause)), "{error}");
            error.contains(cause)
        });
    }
    old.topics.publish("a", "end").unwrap();
    expect(&member, &(numbered(0..next) + "end\n"));
}

#[test]
fn the_built_in_framing_needs_no_listing() {
    let (dir, configure): (_, Configure) = (TempDir::new().unwrap(), Restart::topics);
    let old = start(Backend::Auto, dir.path(), 0, configure).unwrap();
    let member = join(&old, "built in");
    let new = start(Backend::Auto, dir.path(), 0, configure).unwrap();
    new.topics.publish("built in", "ding").unwrap();
    expect(&member, "ding\n");
}

#[test]
fn a_member_of_topics_that_the_restart_was_not_given_stays_behind() {
    let dir = TempDir::new().unwrap();
    let old = start(Backend::Auto, dir.path(), 0, |restart, _| restart).unwrap();
    let mut member = join(&old, "a");
    let _new = start(Backend::Auto, dir.path(), 0, WITH_TOPICS).unwrap();
    assert_eq!(member.read(&mut [0]).unwrap(), 0);
}
