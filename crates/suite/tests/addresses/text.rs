//! The text of an endpoint works as it was meant, or its error names the cause and holds no secret.

use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Mutex, Once};

use handbell::{Acceptor, Backend, Connector, Endpoint, TcpClient};
use log::{LevelFilter, Log, Metadata, Record};
use proptest::prelude::*;

use crate::support::*;

suite::on_every_backend!(
    a_mistake_is_named,
    white_space_around_an_address_is_ignored,
    a_password_is_never_printed,
);

fn a_mistake_is_named(backend: Backend) {
    for (text, cause) in [
        (":8080", "the host is missing"),
        ("*:8080", "* is not a host"),
        ("tcp://localhost:1", "not a URL"),
        ("http://localhost", "not a URL"),
        ("localhost", "expected HOST:PORT"),
        ("localhost:", "expected HOST:PORT"),
        ("localhost:65536", "a port up to 65535"),
        ("::1", "needs brackets and a port"),
        ("[::1]", "needs brackets and a port"),
        ("[127.0.0.1]:1", "only an IPv6 address goes in brackets"),
        ("127.0.0.256:1", "four numbers"),
        ("bücher.invalid:1", "must be ASCII"),
        ("/run/bell.sock", "unix: in front"),
    ] {
        let error = text.parse::<Endpoint>().unwrap_err();
        assert!(error.to_string().contains(cause), "{text}: {error}");
        let listening = Reporting::start(backend, [text.into()]).unwrap_err();
        assert_eq!(listening.kind(), ErrorKind::InvalidInput);
        assert_eq!(listening.to_string(), format!("cannot listen on a malformed address: {error}"));
        let dialling = dial(backend, text).unwrap_err().to_string();
        assert!(dialling.ends_with(&format!("a malformed address: {error}")), "{dialling}");
    }
}

fn white_space_around_an_address_is_ignored(backend: Backend) {
    let server = Reporting::start(backend, [" 127.0.0.1:0\r\n".into()]).unwrap();
    let (peer, _) = dial(backend, format!("\t127.1:{} ", server.port())).unwrap();
    assert_eq!(peer, *server.server.local_addr());
    assert_eq!(Endpoint::from(" localhost:1\n"), ("localhost", 1).into());
    assert_eq!(Endpoint::from(" unix:/run/a b\n"), Path::new("/run/a b").into());
    assert!("localhost: 1".parse::<Endpoint>().unwrap_err().to_string().contains("white space"));

    // A host from a peer is taken exactly as the caller saw it.
    let error = dial(backend, (" 127.0.0.1", server.port())).unwrap_err();
    assert!(error.to_string().contains("white space"), "{error}");
}

#[test]
fn unusual_hosts_are_accepted() {
    for (text, printed) in [
        ("my_service.internal.:1", "my_service.internal.:1"),
        ("::1:80", "[::1]:80"),
        ("fe80::1%lo:1", "[fe80::1%lo]:1"),
        ("[fe80::1%lo]:1", "[fe80::1%lo]:1"),
        ("unix:///run/bell@1.sock", "unix:///run/bell@1.sock"),
    ] {
        assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), printed);
    }
    assert_eq!(Endpoint::from(("[::1]", 7)), "[::1]:7".into());
}

/// Every line that this process has logged, at any level.
struct Journal(Mutex<String>);

static JOURNAL: Journal = Journal(Mutex::new(String::new()));

impl Log for Journal {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        self.0.lock().unwrap().push_str(&format!("{}\n", record.args()));
    }

    fn flush(&self) {}
}

fn a_password_is_never_printed(backend: Backend) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| log::set_logger(&JOURNAL).unwrap());
    log::set_max_level(LevelFilter::Trace);
    let cases: [(Endpoint, &str); 12] = [
        (":hunter2@localhost:1".into(), "password"),
        ("hunter2@[::1]:1".into(), "password"),
        ("redis://jo:hunter2@localhost:1/0".into(), "password"),
        ("jo:a@hunter2/b@localhost".into(), "password"),
        ("jo:hunter2://a@localhost:1".into(), "password"),
        ("redis://localhost:1?password=hunter2".into(), "URL"),
        ("localhost:1,password=a@hunter2".into(), "password"),
        ("localhost:1 hunter2".into(), "white space"),
        ("localhost:1:jo:hunter2".into(), "HOST:PORT"),
        ("unix://:hunter2@/no/such.sock".into(), "password"),
        ("unix:///no/such.sock?password=hunter2".into(), "password"),
        (("jo:hunter2@localhost", 1).into(), "password"),
    ];
    for (endpoint, cause) in cases {
        let listening = Reporting::start(backend, [(&endpoint).into()]).unwrap_err();
        let dialling = dial(backend, &endpoint).unwrap_err();
        for error in [listening.to_string(), dialling.to_string()] {
            assert!(error.contains(cause), "{error}");
        }
        let holders =
            (Acceptor::new(&endpoint), Connector::new(&endpoint), TcpClient::builder(&endpoint));
        let all =
            format!("{endpoint:?} {holders:?} {listening} {listening:?} {dialling} {dialling:?}");
        assert!(!all.contains("hunter2"), "{all}");
    }
    suite::wait_until("a failure is logged", || {
        JOURNAL.0.lock().unwrap().contains("a malformed address")
    });
    assert!(!JOURNAL.0.lock().unwrap().contains("hunter2"));
}

proptest! {
    #![proptest_config(suite::seeded(2000))]

    #[test]
    fn a_password_is_hidden_whatever_characters_it_has(
        start in "(redis://)?(jo)?:",
        password in "[ -~é]{0,4}hunter2[ -~é]{0,4}",
        end in "@(localhost|\\[::1\\])(:1)?(/0)?",
    ) {
        let endpoint = Endpoint::from([start, password, end].concat());
        let printed = format!("{endpoint} {endpoint:?}");
        prop_assert!(!printed.contains("hunter2"), "{}", printed);
    }
}
