//! What a client says about its roots and its server's name, and what it keeps to itself.

use std::process::Command;
use std::{env, fs};

use handbell::tls::ClientTls;
use suite::Certs;

use crate::support::*;

#[test]
fn a_bad_server_name_is_quoted_without_its_password() {
    let (certs, tls) = localhost();
    let server = Side::echo(&tls);
    for name in ["redis://jo:hunter2@db:6379", "jo:hunter2@db", "db?password=hunter2", "jo:hunter2"]
    {
        let error = dial(server.address, &trusting(&certs), name).unwrap_err().to_string();
        assert!(error.contains("is not a host name") && !error.contains("hunter2"), "{error}");
    }
}

struct PrintWarnings;

impl log::Log for PrintWarnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        println!("warning: {}", record.args());
    }

    fn flush(&self) {}
}

/// Runs again in a child, since the environment and the logger are the whole process's.
#[test]
fn a_damaged_system_root_is_logged() {
    const SERVER: &str = "HANDBELL_TEST_SERVER";
    if let Ok(address) = env::var(SERVER) {
        log::set_logger(&PrintWarnings).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let tls = ClientTls::from_system_roots().unwrap();
        log::set_max_level(log::LevelFilter::Off);
        return println!("trusted: {}", dial(address.parse().unwrap(), &tls, "localhost").is_ok());
    }
    let ((certs, tls), other) = (localhost(), Certs::default());
    let server = Side::echo(&tls);
    let [ours, theirs] = [&certs, &other].map(|certs| fs::read_to_string(certs.ca()).unwrap());
    let junk = "-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n";
    let file = other.ca().with_file_name("roots.pem");
    for (text, trusted, warning) in [
        (format!("{theirs}{ours}"), true, None),
        (format!("{theirs}{}", &ours[..200]), false, Some("malformed PEM block")),
        (format!("{ours}{junk}"), true, Some("1 of 2 cannot be parsed")),
    ] {
        fs::write(&file, &text).unwrap();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--exact", "--nocapture", "client_errors::a_damaged_system_root_is_logged"]);
        child.env(SERVER, server.address.to_string()).env_remove("SSL_CERT_DIR");
        let printed = child.env("SSL_CERT_FILE", &file).output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        assert!(printed.contains(&format!("trusted: {trusted}")), "{text}{printed}");
        match warning {
            Some(warning) => assert!(printed.contains(warning), "{text}{printed}"),
            None => assert!(!printed.contains("warning"), "{text}{printed}"),
        }
    }
}
