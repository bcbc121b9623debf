//! The page of `chat --web`, in a real browser.
//!
//! Each test holds the port for longer than its browser lives, or the page could reconnect to the
//! server of another test.

use nix::sys::signal::Signal;

use crate::support::*;

const STATUS: &str = "document.getElementById('status').textContent";
const NAME: &str = "document.getElementById('name').value";
const DRAFT: &str = "document.getElementById('text').value";
const PEOPLE: &str = "[...document.querySelectorAll('#people li')].map(it => it.textContent)";
const LAST_SPEECH: &str = "[...document.querySelectorAll('.speech span')].at(-1).textContent";
const LOG: &str = "document.getElementById('log')";

/// Opens the page and takes the name `bell`, after a TCP member has taken the name `nc`.
fn meet(browser: &mut Browser, chat: &WebChat) -> Member {
    let mut member = Member::join(chat.room);
    member.say("/nick nc");
    member.notice("you are now nc");
    browser.open(&chat.url);
    browser.wait_for(NAME, "guest2");
    browser.evaluate("['focus', 'select'].map(it => document.getElementById('name')[it]())");
    browser.type_text("bell");
    browser.press_enter();
    member.notice("guest2 is now bell");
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
