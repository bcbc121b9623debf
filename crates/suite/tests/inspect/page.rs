//! The live page, in a real browser.

use suite::{Browser, MIB};

use crate::support::*;

fn has(id: &str, text: &str) -> String {
    format!("document.getElementById('{id}').textContent.includes('{text}')")
}

#[test]
fn the_page_shows_holders_closes_a_blocked_loop_and_the_loss_of_its_server() {
    let server = Inspected::start();
    let Some(mut browser) = Browser::start() else { return };
    let [(holder, holding), (failing, _), (blocker, blocking)] = [(); 3].map(|()| server.client());
    holder.send(vec![b'x'; 3 * MIB]);
    failing.send("!\n");
    failing.half_close();
    browser.emulate((360, 700), "dark");
    browser.open(&format!("http://{}/", server.inspector));
    for (id, text) in [
        ("state", "Live"),
        ("loops", "2 connections"),
        ("charts", "MiB of"),
        ("holders", "Obedient<b>"),
        ("closes", "the handler failed"),
        ("forecast", "2 would be left behind, because the server has no restart socket"),
    ] {
        browser.wait_for(&has(id, text), "true");
    }
    assert_eq!(browser.evaluate("document.querySelector('#holders td').textContent"), holding);
    assert_eq!(browser.evaluate("document.querySelector('b')"), "null");
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), "true");
    assert_eq!(
        browser.evaluate("getComputedStyle(document.body).backgroundColor"),
        "rgb(15, 19, 25)"
    );
    let resources =
        "performance.getEntriesByType('resource').every(it => it.name.startsWith(location.origin))";
    assert_eq!(browser.evaluate(resources), "true");

    // The keyboard reaches the filter.
    for _ in 0..4 {
        browser.press_tab();
    }
    browser.type_text(&blocking);
    browser.wait_for(
        "[...document.querySelectorAll('#holders td:first-child')].map(it => it.textContent)",
        &blocking,
    );

    blocker.send("block\n");
    server.barrier.wait();
    browser.wait_for(&has("alerts", "in on_message of Obedient<b>"), "true");
    browser.wait_for(&has("holders", "did not answer"), "true");
    server.barrier.wait();
    browser.wait_for(&has("slow", &blocking), "true");

    // The port stays taken, so that the page cannot reach another test's server.
    let address = server.inspector;
    drop(server);
    let _taken = std::net::TcpListener::bind(address);
    browser.wait_for(&has("state", "Lost the server"), "true");
}
