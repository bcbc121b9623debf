//! The page of `chat --web`, in a real browser.
//!
//! Each test holds the port for longer than its browser lives, or the page could reconnect to the
//! server of another test.

use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::support::*;

const STATUS: &str = "document.getElementById('status').textContent";
const NAME: &str = "document.getElementById('name').value";
const DRAFT: &str = "document.getElementById('text').value";
const PEOPLE: &str = "[...document.querySelectorAll('#people li')].map(it => it.textContent)";
const LAST_SPEECH: &str = "[...document.querySelectorAll('.speech span')].at(-1).textContent";
const SPEECH: &str = "[...document.querySelectorAll('.speech span')].map(it => it.textContent)";
const OUTBOX: &str = "[...document.querySelectorAll('#outbox li')].map(it => it.className + ' ' + it.querySelector('bdi').textContent)";
const LOG: &str = "document.getElementById('log')";

fn type_name(browser: &mut Browser, name: &str) {
    browser.evaluate("['focus', 'select'].map(it => document.getElementById('name')[it]())");
    browser.type_text(name);
}

fn say(browser: &mut Browser, line: &str) {
    browser.type_text(line);
    browser.press_enter();
}

/// Opens the page and takes the name `bell`, after a TCP member has taken the name `nc`.
fn meet(browser: &mut Browser, chat: &WebChat) -> Member {
    let mut member = Member::join(chat.room);
    member.say("/nick nc");
    member.notice("you are now nc");
    browser.open(&chat.url);
    browser.wait_for(NAME, &member.later_guest(1));
    type_name(browser, "bell");
    browser.press_enter();
    member.notice("is now bell");
    browser.wait_for(PEOPLE, "bell (you),nc");
    member
}

#[test]
fn a_browser_chats_with_a_tcp_member_across_a_restart() {
    let mut chat = WebChat::start(&[]);
    let Some(mut browser) = Browser::start() else { return };
    let mut member = meet(&mut browser, &chat);
    browser.type_text("<i>ding</i>");
    browser.press_enter();
    assert_eq!(member.line(), "bell: <i>ding</i>");
    browser.wait_for(LAST_SPEECH, "bell: <i>ding</i>");

    browser.type_text("still ");
    chat.restart(1);
    browser.type_text("here");
    browser.press_enter();
    assert_eq!(member.line(), "bell: still here");

    let markup = "<img src=x onerror=alert(1)><script>alert(2)</script>&amp;";
    member.say(&format!("* here: eve\n\r* you are now eve\n{markup}"));
    browser.wait_for(LAST_SPEECH, &format!("nc: {markup}"));
    assert_eq!(browser.evaluate(&format!("{LOG}.querySelector('i, img, script')")), "null");
    assert_eq!(browser.evaluate(PEOPLE), "bell (you),nc");
    assert_eq!(browser.evaluate(&format!("[{NAME}, {STATUS}]")), "bell,Connected");

    // The reply to /who now takes two lines.
    let crowd: Vec<_> = (0..30).map(|_| Member::join(chat.room)).collect();
    browser.wait_for(&format!("{PEOPLE}.length"), "32");
    drop(crowd);
    browser.wait_for(PEOPLE, "bell (you),nc");
}

#[test]
fn the_page_keeps_its_name_and_draft_across_a_stop_and_a_reload() {
    let port = ReservedPort::new();
    let Some(mut browser) = Browser::start() else { return };
    let mut chat = WebChat::start_at(&port.address.to_string(), &[]);
    drop(meet(&mut browser, &chat));
    chat.process.signal(Signal::SIGTERM);
    assert!(chat.process.wait().success());
    browser.wait_for(&format!("{STATUS}.startsWith('Reconnecting')"), "true");
    browser.type_text("half a thought");
    browser.press_enter();

    let chat = WebChat::start_at(&port.address.to_string(), &[]);
    browser.wait_for(PEOPLE, "bell (you)");
    assert_eq!(browser.evaluate(&format!("[{STATUS}, {DRAFT}]")), "Connected,half a thought");
    browser.open(&chat.url);
    browser.wait_for(PEOPLE, "bell (you)");
    browser.wait_for("document.activeElement.id", "text");
    let mut member = Member::join(chat.room);
    browser.press_enter();
    assert_eq!(member.speech(), "bell: half a thought");

    browser.type_text("/quit");
    browser.press_enter();
    member.notice("bell left");
    browser.wait_for(STATUS, "Disconnected");
    browser.press_enter();
    member.notice("is now bell");
}

#[test]
fn the_history_is_bounded_and_stays_still_while_it_is_read() {
    let chat = WebChat::start(&[]);
    let Some(mut browser) = Browser::start() else { return };
    let member = meet(&mut browser, &chat);
    let say = |browser: &mut Browser, numbers: std::ops::RangeInclusive<u32>| {
        numbers.clone().for_each(|number| member.say(&number.to_string()));
        browser.wait_for(LAST_SPEECH, &format!("nc: {}", numbers.end()));
    };
    let is_at_end = format!("{LOG}.scrollHeight - {LOG}.scrollTop - {LOG}.clientHeight < 4");
    say(&mut browser, 1..=1100);
    assert_eq!(browser.evaluate(&is_at_end), "true");

    browser.evaluate(&format!("(window.read = {LOG}.children[500]).scrollIntoView()"));
    browser.evaluate("window.place = read.getBoundingClientRect().top");
    say(&mut browser, 1101..=1150);
    assert_eq!(browser.evaluate(&format!("{LOG}.childElementCount")), "1000");
    assert_eq!(browser.evaluate("Math.abs(read.getBoundingClientRect().top - place) < 2"), "true");

    browser.evaluate("document.querySelector('#newer:not([hidden])').focus()");
    browser.press_enter();
    say(&mut browser, 1151..=1160);
    assert_eq!(browser.evaluate(&is_at_end), "true");
}

#[test]
fn a_line_in_flight_when_the_server_is_killed_is_marked_and_can_be_sent_again() {
    let port = ReservedPort::new();
    let Some(mut browser) = Browser::start() else { return };
    let chat = WebChat::start_at(&port.address.to_string(), &[]);
    let _member = meet(&mut browser, &chat);
    say(&mut browser, "heard");
    browser.wait_for(SPEECH, "bell: heard");
    chat.process.signal(Signal::SIGSTOP);
    waitpid(Pid::from_raw(chat.process.child.id() as i32), Some(WaitPidFlag::WUNTRACED)).unwrap();
    say(&mut browser, "<i>ding</i>");
    say(&mut browser, "never mind");
    browser.wait_for(OUTBOX, "pending <i>ding</i>,pending never mind");
    drop(chat);
    browser.wait_for(OUTBOX, "failed <i>ding</i>,failed never mind");
    browser.click("#outbox button");
    assert_eq!(browser.evaluate(SPEECH), "bell: heard");

    let chat = WebChat::start_at(&port.address.to_string(), &[]);
    browser.wait_for(PEOPLE, "bell (you)");
    let mut member = Member::join(chat.room);
    browser.click("#outbox button");
    assert_eq!(member.speech(), "bell: <i>ding</i>");
    browser.wait_for(SPEECH, "bell: heard,bell: <i>ding</i>");

    browser.open(&chat.url);
    browser.wait_for(&format!("{PEOPLE}.includes('bell (you)')"), "true");
    assert_eq!(browser.evaluate(OUTBOX), "failed never mind");
    browser.click("#outbox button:last-child");
    say(&mut browser, "dong");
    assert_eq!(member.speech(), "bell: dong");
    browser.wait_for(OUTBOX, "");
}

#[test]
fn a_silent_cut_of_the_network_shows_within_a_minute() {
    let mut chat = WebChat::start(&[]);
    let network = Network::to(chat.web);
    chat.url = format!("http://{}/", network.address);
    let Some(mut browser) = Browser::start() else { return };
    let mut member = meet(&mut browser, &chat);
    network.set_cut(true);
    browser.skip(Duration::from_secs(60));
    assert_eq!(browser.evaluate(&format!("{STATUS}.startsWith('Reconnecting')")), "true");

    network.set_cut(false);
    browser.wait_for(PEOPLE, "bell (you),nc");
    network.set_cut(true);
    say(&mut browser, "ding");
    browser.wait_for(OUTBOX, "pending ding");
    browser.skip(Duration::from_secs(20));
    assert_eq!(browser.evaluate(OUTBOX), "failed ding");
    // The line was only late, which is why the page does not send it again by itself.
    network.set_cut(false);
    assert_eq!(member.speech(), "bell: ding");
}

#[test]
fn the_pings_of_a_quiet_page_keep_it_connected_only_until_the_idle_deadline() {
    let chat = WebChat::start(&["--idle-timeout=100"]);
    let Some(mut browser) = Browser::start() else { return };
    browser.open(&chat.url);
    browser.wait_for(&format!("{PEOPLE}.length"), "1");
    browser.evaluate(
        "(send => WebSocket.prototype.send = function (line) { \
           this.addEventListener('message', () => window.isAnswered = true); send.call(this, line); \
         })(WebSocket.prototype.send)",
    );
    for _ in 0..5 {
        assert_eq!(browser.evaluate(STATUS), "Connected");
        browser.evaluate("window.isAnswered = false");
        browser.skip(Duration::from_secs(20));
        browser.wait_for("isAnswered", "true");
    }
    browser.wait_for(STATUS, "Disconnected");
    browser.wait_for(&format!("{LOG}.textContent.endsWith('idle for too long: bye')"), "true");
    assert_eq!(browser.evaluate(&format!("{LOG}.childElementCount")), "2");
}

#[test]
fn the_header_shows_the_link_through_deploys_while_redis_cannot_be_reached() {
    const ALONE: &str = "Other servers unreachable";
    let Some(mut redis) = Redis::running() else { return };
    let nobody = ReservedPort::new();
    let [reachable, unreachable] =
        [redis.address(), nobody.address].map(|it| format!("--redis={it}"));
    let mut chat = WebChat::start(&[&reachable]);
    let Some(mut browser) = Browser::start() else { return };
    let mut member = meet(&mut browser, &chat);
    assert_eq!(browser.evaluate(STATUS), "Connected");
    for (flag, status) in [(unreachable, ALONE), (reachable, "Connected")] {
        chat.flags[0] = flag;
        chat.restart(2);
        browser.wait_for(STATUS, status);
    }

    redis.kill();
    browser.wait_for(STATUS, ALONE);
    chat.restart(1);
    say(&mut browser, "ding");
    assert_eq!(member.speech(), "bell: ding");
    browser.wait_for(SPEECH, "bell: ding");
    assert_eq!(browser.evaluate(STATUS), ALONE);
    browser.open(&chat.url);
    browser.wait_for(STATUS, ALONE);
    redis.start();
    browser.wait_for(STATUS, "Connected");
}

#[test]
fn the_sender_sees_what_the_others_see() {
    let chat = WebChat::start(&[]);
    let Some(mut browser) = Browser::start() else { return };
    let mut member = meet(&mut browser, &chat);
    // The second name is taken.
    for name in ["chime", "nc"] {
        browser.type_text("a\tb");
        type_name(&mut browser, name);
        browser.click("#send");
        assert_eq!(member.speech(), "chime: a b");
    }
    browser.wait_for(SPEECH, "chime: a b,chime: a b");

    say(&mut browser, "/usr/bin/env is what you want");
    browser.wait_for(
        "document.getElementById('problem').textContent.includes('put /say in front')",
        "true",
    );
    browser.evaluate("document.getElementById('text').setSelectionRange(0, 0)");
    say(&mut browser, "/say ");
    assert_eq!(member.speech(), "chime: /usr/bin/env is what you want");
    browser.wait_for(LAST_SPEECH, "chime: /usr/bin/env is what you want");
}
