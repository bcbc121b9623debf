//! A server with several certificates chooses one by the name that the client asks for.

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{fs, io};

use handbell::tls::ServerTls;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use suite::{Certs, have};
use tempfile::TempDir;

use crate::pem_files::{assert_says, openssl};
use crate::support::*;

pub type Pair = (PathBuf, PathBuf);
const ECDSA: &str = "ec -pkeyopt ec_paramgen_curve:P-256";
const RSA: &str = "rsa:2048";

/// Writes a self-signed certificate with these alternative names, and its key.
fn issue(dir: &TempDir, file: &str, key: &str, names: &str) -> Pair {
    let new = format!("req -x509 -newkey {key} -noenc -keyout {file}.key -out {file}.pem");
    openssl(dir.path(), &format!("{new} -subj /CN={file} -addext subjectAltName={names}"));
    (dir.path().join(format!("{file}.pem")), dir.path().join(format!("{file}.key")))
}

pub fn load(pairs: &[&Pair]) -> io::Result<ServerTls> {
    ServerTls::from_pem_pairs(pairs.iter().map(|(chain, key)| (chain, key)))
}

/// What s_client prints, once it has sent a line that ends the connection.
pub fn s_client(address: SocketAddr, options: &[&str], last_line: &str) -> String {
    let mut openssl = Command::new("openssl");
    openssl.args(["s_client", "-connect", &address.to_string()]).args(options);
    openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = openssl.spawn().unwrap();
    child.stdin.take().unwrap().write_all(last_line.as_bytes()).unwrap();
    String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).into()
}

#[track_caller]
fn assert_shows(server: &Side, options: &str, (chain, _): &Pair) {
    let printed = s_client(server.address, &options.split(' ').collect::<Vec<_>>(), "");
    let shown = CertificateDer::from_pem_slice(printed.as_bytes()).expect(options);
    assert!(*shown == der(chain), "{options}: expected {}, and got {printed}", chain.display());
}

#[test]
fn an_exact_name_beats_a_wildcard_which_beats_the_default() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let first = issue(&dir, "first", ECDSA, "DNS:first.test");
    let wild = issue(&dir, "wild", ECDSA, "DNS:*.Bell.test");
    let exact = issue(&dir, "exact", ECDSA, "DNS:WWW.bell.test,IP:127.0.0.1,DNS:other.test");
    let again = issue(&dir, "again", ECDSA, "DNS:other.test");
    let server = Side::echo(&load(&[&first, &wild, &exact, &again]).unwrap());
    for version in ["-tls1_2", "-tls1_3"] {
        assert_shows(&server, &format!("{version} -noservername"), &first);
        for (name, expected) in [
            ("www.bell.test", &exact),
            ("wWw.BELL.test.", &exact),
            ("other.test", &exact),
            ("mail.bell.test", &wild),
            ("MAIL.bell.test.", &wild),
            ("a.mail.bell.test", &first),
            ("bell.test", &first),
            ("handbell.test", &first),
            ("unknown", &first),
        ] {
            assert_shows(&server, &format!("{version} -servername {name}"), expected);
        }
    }
}

#[test]
fn a_name_can_have_both_rsa_and_ecdsa() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let rsa = issue(&dir, "rsa", RSA, "DNS:bell.test");
    let ecdsa = issue(&dir, "ecdsa", ECDSA, "DNS:bell.test");
    for pairs in [[&rsa, &ecdsa], [&ecdsa, &rsa]] {
        let server = Side::echo(&load(&pairs).unwrap());
        assert_shows(&server, "-servername bell.test", &ecdsa);
        assert_shows(&server, "-noservername", pairs[0]);
        for name in ["-servername bell.test", "-noservername"] {
            for (only, expected) in [
                ("-tls1_3 -sigalgs rsa_pss_rsae_sha256", &rsa),
                ("-tls1_3 -sigalgs ecdsa_secp256r1_sha256", &ecdsa),
                ("-tls1_2 -cipher ECDHE-RSA-AES128-GCM-SHA256", &rsa),
                ("-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256", &ecdsa),
            ] {
                assert_shows(&server, &format!("{name} {only}"), expected);
            }
        }
    }
}

#[test]
fn a_certificate_with_no_dns_name_can_only_be_the_default() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    let named = issue(&dir, "named", ECDSA, "DNS:bell.test");
    let [nameless, second] = ["one", "two"].map(|file| issue(&dir, file, ECDSA, "IP:127.0.0.1"));
    let rsa = issue(&dir, "rsa", RSA, "IP:127.0.0.1");
    let server = Side::echo(&load(&[&nameless, &named, &rsa]).unwrap());
    assert_shows(&server, "-noservername", &nameless);
    assert_shows(&server, "-noservername -sigalgs rsa_pss_rsae_sha256", &rsa);
    assert_shows(&server, "-servername bell.test", &named);
    assert_says(load(&[&named, &nameless]), &nameless.0, "no DNS name");
    assert_says(load(&[&nameless, &second]), &second.0, "no DNS name");
}

#[test]
fn a_server_needs_a_certificate() {
    let error = load(&[]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::InvalidInput);
}

#[test]
fn a_reload_replaces_every_certificate_and_name_or_none() {
    let certs = Certs::default();
    let (a, b) = (certs.issue("a.test"), certs.issue("b.test"));
    let tls = load(&[&a, &b]).unwrap();
    let server = Side::echo(&tls.clone().alpn(&["x"]));
    let shown =
        |name| dial(server.address, &trusting(&certs), name).unwrap().certificates.remove(0);
    let old = [der(&a.0), der(&b.0)];

    certs.issue("a.test");
    let renamed = certs.issue("c.test");
    fs::copy(&renamed.0, &b.0).unwrap();
    assert_says(tls.reload(), &b.1, "does not match");
    assert_eq!([shown("a.test"), shown("b.test")], old);

    fs::copy(&renamed.1, &b.1).unwrap();
    tls.reload().unwrap();
    assert_eq!([shown("a.test"), shown("c.test")], [der(&a.0), der(&renamed.0)]);
    assert!(dial(server.address, &trusting(&certs), "b.test").is_err());
}

#[test]
fn a_certificate_that_is_in_date_beats_one_that_is_not() {
    let certs = Certs::default();
    let expired = certs.issue_for_years("expired", "a.test", 2000..2001);
    let early = certs.issue_for_years("early", "a.test", 3000..3001);
    let valid = certs.issue("a.test");
    let server = Side::echo(&load(&[&expired, &early, &valid]).unwrap());
    // A client that dials an IP address asks for no name.
    for name in ["a.test", "127.0.0.1"] {
        let shown = dial(server.address, &trusting(&certs), name).unwrap().certificates;
        assert_eq!(shown, [der(&valid.0)]);
    }

    let [chain, key] = [&expired.0, &expired.1].map(|path| path.to_str().unwrap());
    let (echo, _) = suite::Process::serve("echo", &["--tls-cert", chain, "--tls-key", key]);
    assert!(echo.stderr().contains("expired.pem has expired"), "{}", echo.stderr());
}
