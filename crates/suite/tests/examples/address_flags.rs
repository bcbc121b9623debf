//! A bad address in a flag gets its cause named, and any password in it is not printed.

use suite::{Process, example};

/// What the example prints when it refuses these arguments.
fn refusal(name: &str, arguments: &[&str]) -> String {
    let mut process = Process::spawn(example(name).args(arguments));
    assert_eq!(process.wait().code(), Some(2), "{arguments:?}");
    process.stderr()
}

#[test]
fn the_cause_is_named() {
    for (address, cause) in
        [(":0", "host is missing"), ("*:0", "* is not a host"), ("tcp://localhost:0", "not a URL")]
    {
        let message = refusal("echo", &["--listen", address]);
        assert!(message.contains(cause) && message.contains("--listen"), "{message}");
    }
}

#[test]
fn white_space_around_an_address_is_ignored() {
    let process = Process::spawn(example("echo").args(["--listen", " 127.0.0.1:0\n"]));
    assert!(process.ready().ip().is_loopback());
}

#[test]
fn a_password_is_not_printed_wherever_it_is_put() {
    for address in
        [":hunter2@localhost:1", "redis://jo:hunter2@localhost:1/zero", ":\"hunter2'@[::1]:1"]
    {
        for (name, arguments) in [
            ("chat", &["--listen=127.0.0.1:0", "--redis", address][..]),
            ("chat", &["--listen", address]),
            ("chat", &[address]),
            ("chat", &["--threads", address]),
            ("chat", &["--backend", address]),
            ("chat", &["--framing", address]),
            ("proxy", &["--listen=127.0.0.1:0", "--upstream", address]),
            ("chat_client", &[address]),
        ] {
            let message = refusal(name, arguments);
            assert!(message.contains("'***'") && !message.contains("hunter2"), "{message}");
        }
    }
}
