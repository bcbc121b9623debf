//! Runs each of the simple programs as a process.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::process::Command;

use suite::{Process, connect};

const ECHO: &str = env!("CARGO_BIN_EXE_echo");
const CHAT: &str = env!("CARGO_BIN_EXE_chat");
const CLIENT: &str = env!("CARGO_BIN_EXE_client");
const WORKERS: &str = env!("CARGO_BIN_EXE_workers");

fn serve(program: &str) -> (Process, SocketAddr) {
    let server = Process::spawn(Command::new(program).args(["127.0.0.1:0", "3"]));
    let address = server.ready();
    (server, address)
}

/// Sends `request`, half-closes, and returns all that comes back.
fn ask(address: SocketAddr, request: &str) -> String {
    let (mut stream, mut answer) = (connect(address), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn echo_sends_back_what_it_gets() {
    let (_server, address) = serve(ECHO);
    assert_eq!(ask(address, "ding\r\ndong"), "ding\r\ndong");
}

#[test]
fn a_chat_line_reaches_the_members_on_other_threads_as_plain_text() {
    let (_server, address) = serve(CHAT);
    let mut hearers = [(); 3].map(|()| BufReader::new(connect(address)).lines());
    for hearer in &mut hearers {
        assert_eq!(hearer.next().unwrap().unwrap(), "* welcome");
    }
    assert_eq!(ask(address, "ding\x1bdong\r\n"), "* welcome\n");
    for hearer in &mut hearers {
        assert!(hearer.next().unwrap().unwrap().ends_with(": ding dong"));
    }
}

#[test]
fn the_client_reports_each_connection_and_fails_on_a_server_that_does_not_echo() {
    let run = |address: SocketAddr| {
        Command::new(CLIENT).args([&address.to_string(), "3"]).output().unwrap()
    };
    let ((_echo, echo), (_chat, chat)) = (serve(ECHO), serve(CHAT));
    let (good, bad) = (run(echo), run(chat));
    assert_eq!(String::from_utf8_lossy(&good.stdout).matches("1000 round trips of").count(), 3);
    assert!(good.status.success() && !bad.status.success());
    assert!(String::from_utf8_lossy(&bad.stderr).contains("the server does not echo"));
}

#[test]
fn workers_answer_a_client_that_has_stopped_sending() {
    let (_server, address) = serve(WORKERS);
    assert_eq!(ask(address, "many\n100000\r\n"), "send a number up to 10000000\n100000: 9592\n");
}

#[test]
fn each_program_names_a_bad_argument() {
    for program in [ECHO, CHAT, CLIENT, WORKERS] {
        for (arguments, cause) in [(["127.0.0.1:0", "two"], "THREADS"), ([":80", "1"], "host")] {
            let output = Command::new(program).args(arguments).output().unwrap();
            let errors = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && errors.contains(cause), "{program}: {errors}");
        }
    }
}
