//! The error for a key or a certificate that cannot be used gives a command, and that command works.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

use handbell::tls::{ClientTls, ServerTls};
use suite::have;
use tempfile::TempDir;

use crate::pem_files::{authorities, openssl};
use crate::support::*;

const NEW_KEY: &str = "ecparam -genkey -name prime256v1 -noout -out key";
const CERTIFY: &str = "req -x509 -key key -out cert -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";

/// Runs these `openssl` commands in a new directory, whose name a shell must have quoted.
fn prepare(commands: &[&str]) -> TempDir {
    let dir = TempDir::with_prefix("Jo's keys ").unwrap();
    commands.iter().for_each(|command| openssl(dir.path(), command));
    dir
}

fn load(dir: &Path, chain: &str, key: &str) -> io::Result<ServerTls> {
    ServerTls::from_pem_files(dir.join(chain), dir.join(key))
}

/// Checks that the error names the cause, and returns the first command in it that mentions `word`.
#[track_caller]
fn advice(outcome: io::Result<ServerTls>, cause: &str, word: &str) -> String {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(cause) && !error.contains("peer"), "{error}");
    let mut commands = error.split('`').skip(1).step_by(2);
    commands.find(|command| command.contains(word)).expect(&error).replace("NAME", "localhost")
}

#[track_caller]
fn run(dir: &Path, command: &str) {
    let done = Command::new("sh").current_dir(dir).args(["-c", command]).output().unwrap();
    assert!(done.status.success(), "{command}: {}", String::from_utf8_lossy(&done.stderr));
}

/// Checks that a client which trusts `ca` completes a handshake with a server that has these files.
#[track_caller]
fn assert_serves(dir: &Path, chain: &str, key: &str, ca: &str) {
    let server = Side::echo(&load(dir, chain, key).unwrap());
    dial(server.address, &ClientTls::from_ca_file(dir.join(ca)).unwrap(), "localhost").unwrap();
}

#[test]
fn a_version_1_certificate_is_issued_again() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = authorities();
    let dir = dir.path();
    openssl(dir, NEW_KEY);
    openssl(dir, "req -new -key key -subj /CN=localhost -out request");
    // From 3.2, OpenSSL writes version 3 unless it is given this option, which older ones lack.
    run(
        dir,
        "openssl req -x509v1 -in request -key key -out cert || \
              openssl x509 -req -in request -key key -out cert",
    );
    let command = advice(load(dir, "cert", "key"), "version 1", "openssl");
    run(dir, &command);
    assert_serves(dir, "new.pem", "key", "new.pem");
    run(dir, &format!("{command} -CA root.pem -CAkey root.key"));
    assert_serves(dir, "new.pem", "key", "root.pem");

    // As an authority, it needs no repair.
    run(dir, &format!("{command} -subj /CN=leaf -CA cert -CAkey key"));
    assert_serves(dir, "new.pem", "key", "cert");
}

#[test]
fn a_key_in_an_unusual_form_is_rewritten() {
    if !have(&["openssl"]) {
        return;
    }
    for (option, cause) in [
        ("-no_public", "no public point"),
        ("-conv_form compressed", "point is compressed"),
        ("-param_enc explicit", "explicit parameters"),
    ] {
        for curve in ["prime256v1", "secp384r1"] {
            let dir = prepare(&[
                &NEW_KEY.replace("prime256v1", curve),
                CERTIFY,
                &format!("ec -in key {option} -out sec1"),
                "pkey -in sec1 -out pkcs8",
            ]);
            for key in ["sec1", "pkcs8"] {
                run(dir.path(), &advice(load(dir.path(), "cert", key), cause, "openssl"));
                assert_serves(dir.path(), "cert", "new.key", "cert");
            }
        }
    }
}

#[test]
fn a_certificate_for_a_key_in_an_unusual_form_is_issued_again() {
    if !have(&["openssl"]) {
        return;
    }
    for option in ["-conv_form compressed", "-param_enc explicit"] {
        let dir = prepare(&[NEW_KEY, &format!("ec -in key {option} -out key"), CERTIFY]);
        let dir = dir.path();
        run(dir, &advice(load(dir, "cert", "key"), "cannot use the key", "openssl"));
        run(dir, &advice(load(dir, "cert", "new.key"), "its public key is", "openssl"));
        assert_serves(dir, "new.pem", "new.key", "new.pem");
    }
}

#[test]
fn a_key_of_an_unsupported_kind_is_replaced() {
    if !have(&["openssl"]) {
        return;
    }
    for (generate, cause) in [
        ("ecparam -genkey -name secp521r1 -out key", "curve P-521"),
        ("genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-521 -out key", "curve P-521"),
        ("ecparam -genkey -name secp256k1 -out key", "another curve"),
        ("genpkey -algorithm ed448 -out key", "Ed448"),
        ("genpkey -algorithm rsa-pss -out key", "RSA-PSS"),
        ("genrsa -out key 1024", "1024 bits"),
        ("genrsa -traditional -out key 1024", "1024 bits"),
        ("genrsa -3 -out key 2048", "exponent"),
        ("genrsa -primes 3 -out key 2048", "primes"),
    ] {
        let dir = prepare(&[generate, CERTIFY]);
        run(dir.path(), &advice(load(dir.path(), "cert", "key"), cause, "openssl"));
        assert_serves(dir.path(), "new.pem", "new.key", "new.pem");
    }
}

#[test]
fn another_encoding_is_converted() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = prepare(&[NEW_KEY, CERTIFY]);
    let dir = dir.path();
    for (encode, cause) in [
        ("x509 -in cert -outform DER -out FILE", "binary DER"),
        ("x509 -in cert -addtrust serverAuth -out FILE", "TRUSTED CERTIFICATE"),
        ("crl2pkcs7 -nocrl -certfile cert -out FILE", "PKCS7"),
    ] {
        openssl(dir, encode);
        run(dir, &advice(load(dir, "FILE", "key"), cause, "new.pem"));
        assert_serves(dir, "new.pem", "key", "cert");
        fs::remove_file(dir.join("new.pem")).unwrap();
    }
    for (encode, cause, option) in [
        ("pkey -in key -outform DER -out FILE", "binary DER", ""),
        ("pkey -in key -aes128 -passout pass:ding -out FILE", "passphrase", " -passin pass:ding"),
    ] {
        openssl(dir, encode);
        run(dir, &(advice(load(dir, "cert", "FILE"), cause, "new.key") + option));
        assert_serves(dir, "cert", "new.key", "cert");
        fs::remove_file(dir.join("new.key")).unwrap();
    }
}
