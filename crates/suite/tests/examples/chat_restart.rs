//! Chat servers that are restarted while their members talk.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use handbell::Backend;
use suite::{Process, connect};
use tempfile::TempDir;

use crate::support::*;

/// How many messages each member sends before it reads those of the others.
const BURST: usize = 20;

struct Chat {
    process: Process,
    address: SocketAddr,
    flags: Vec<String>,
    _dir: TempDir,
}

impl Chat {
    fn start(flag: &str, another: &str) -> Self {
        let _dir = TempDir::new().unwrap();
        let socket = format!("--restart-socket={}", _dir.path().join("restart").display());
        let (process, address) = Process::serve("chat", &[&socket, flag, another, "--threads=2"]);
        Self { process, address, flags: vec![socket, flag.into(), another.into()], _dir }
    }

    fn restart(&mut self, threads: usize) {
        let threads = format!("--threads={threads}");
        let flags: Vec<_> = self.flags.iter().chain([&threads]).map(String::as_str).collect();
        let (new, address) = Process::serve("chat", &flags);
        let mut old = std::mem::replace(&mut self.process, new);
        assert_eq!(address, self.address);
        assert!(old.wait().success() && old.stderr().contains("and 0 stayed"), "{}", old.stderr());
    }

    /// Restarts several times while `talk` runs again and again, with the number of its round.
    fn restart_during(&mut self, mut talk: impl FnMut(usize) + Send) {
        let done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                let start = std::time::Instant::now();
                for round in (0..).take_while(|_| start.elapsed() < suite::PATIENCE) {
                    let is_last = done.load(SeqCst);
                    talk(round);
                    if is_last {
                        break;
                    }
                }
            });
            [3, 0, 1, 4, 2].into_iter().for_each(|threads| self.restart(threads));
            done.store(true, SeqCst);
        });
    }
}

/// Checks that `heard` is the burst of each of `speakers`, interleaved in any way.
fn assert_bursts(mut heard: Vec<String>, speakers: impl Iterator<Item = usize>, round: usize) {
    heard.sort_by_key(|line| line.split(':').next().map(String::from));
    let burst = |speaker| (0..BURST).map(move |it| format!("m{speaker}: {round:06} {it:02}"));
    assert_eq!(heard, speakers.flat_map(burst).collect::<Vec<_>>());
}

suite::on_every_backend!(no_line_is_lost_or_repeated, no_frame_is_lost_or_repeated);

fn no_line_is_lost_or_repeated(backend: Backend) {
    let mut chat = Chat::start(&using(backend), "--framing=line");
    let mut members = [0, 1, 2, 3, 4].map(|number| {
        let mut member = Member::join(chat.address);
        member.say(&format!("/nick m{number}"));
        member.notice("you are now");
        member
    });
    members[..4].iter_mut().for_each(|member| member.notice("is now m4"));
    // The last member may hear the end of an earlier notice, so it waits for a line behind those.
    members[0].say("ready");
    members[1..].iter_mut().for_each(|member| assert_eq!(member.speech(), "m0: ready"));
    chat.restart_during(|round| {
        for number in 0..BURST {
            members.iter().for_each(|member| member.say(&format!("{round:06} {number:02}")));
        }
        for (own, member) in members.iter_mut().enumerate() {
            let heard = (0..4 * BURST).map(|_| member.line()).collect();
            assert_bursts(heard, (0..5).filter(|&other| other != own), round);
        }
    });
    let mut newcomer = Member::join(chat.address);
    let name = members[0].later_guest(5);
    newcomer.say("/nick M1\n/who");
    assert_eq!(newcomer.line(), "* the name M1 is taken");
    assert_eq!(newcomer.line(), format!("* here: {name}, m0, m1, m2, m3, m4"));
    members.iter_mut().for_each(|member| assert_eq!(member.line(), format!("* {name} joined")));
}

fn no_frame_is_lost_or_repeated(backend: Backend) {
    let mut chat = Chat::start(&using(backend), "--framing=length");
    let members = [(); 4].map(|()| {
        let mut member = connect(chat.address);
        member.write_all(&frame("here")).unwrap();
        expect(&member, frame("here"));
        member
    });
    for (index, member) in members.iter().enumerate() {
        expect(member, frame("here").repeat(3 - index));
    }
    chat.restart_during(|round| {
        for number in 0..BURST {
            for (own, mut member) in members.iter().enumerate() {
                // In two writes, so that a restart can find half a frame unread.
                let bytes = frame(format!("m{own}: {round:06} {number:02}"));
                bytes.chunks(9).for_each(|part| member.write_all(part).unwrap());
            }
        }
        for mut member in &members {
            let mut bytes = [0; 4 * BURST * 17];
            member.read_exact(&mut bytes).unwrap();
            assert!(bytes.chunks(17).all(|frame| frame.starts_with(&[0, 0, 0, 13])));
            let body = |frame: &[u8]| String::from_utf8_lossy(&frame[4..]).into();
            assert_bursts(bytes.chunks(17).map(body).collect(), 0..4, round);
        }
    });
}

#[test]
fn redis_does_not_bring_back_the_lines_of_the_old_process() {
    let Some(redis) = Redis::running() else { return };
    let link = format!("--redis={}", redis.address());
    let mut chat = Chat::start(&link, "--framing=line");
    let [speaker, mut hearer] = [(); 2].map(|()| Member::join(chat.address));
    speaker.say("/nick m0");
    hearer.notice("is now m0");
    chat.restart_during(|round| {
        (0..BURST).for_each(|number| speaker.say(&format!("{round:06} {number:02}")));
        assert_bursts((0..BURST).map(|_| hearer.line()).collect(), 0..1, round);
    });
    redis.wait_for_subscribers("handbell-chat:line", 1);
    redis.ask(&[b"PUBLISH", b"handbell-chat:line", b"0123456789abcdefeve: hi"]);
    assert_eq!(hearer.line(), "eve: hi");
}

suite::on_every_backend!(members_know_the_links_health_after_each_restart);

/// Each process is given a Redis that it can or cannot use, so that none sees its link change.
fn members_know_the_links_health_after_each_restart(backend: Backend) {
    let (Some(good), Some(strict)) = (Redis::running(), Redis::running()) else { return };
    assert_eq!(strict.ask(&[b"CONFIG", b"SET", b"requirepass", b"bell"]), "+OK");
    let nobody = ReservedPort::new();
    let [up, refusing, down] =
        [good.address(), strict.address(), nobody.address].map(|it| format!("--redis={it}"));
    let unlinked = "--framing=line";
    let mut chat = Chat::start(&using(backend), &down);
    let mut members = [(); 3].map(|()| Member::join(chat.address));
    members.iter_mut().for_each(|member| member.notice("is down"));
    for threads in [0, 3] {
        for (flag, news) in [
            (&*up, Some("back")),
            (&up, None),
            (&refusing, Some("down")),
            (&down, None),
            (unlinked, Some("turned off")),
            (&down, Some("down")),
        ] {
            chat.flags[2] = flag.into();
            chat.restart(threads);
            let Some(news) = news else { continue };
            for member in &mut members {
                let mut lines = std::iter::repeat_with(|| member.line());
                let notice = lines.find(|line| !line.ends_with(" joined")).unwrap();
                let wanted = format!("* the link to the other servers is {news}");
                assert!(notice.starts_with(&wanted), "{notice}, after {flag}");
            }
        }
    }
}
