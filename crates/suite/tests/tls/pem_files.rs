//! Certificates and keys load as openssl and certbot write them, and errors name the file.

use std::fs;
use std::path::Path;
use std::process::Command;

use handbell::tls::{ClientTls, ServerTls};
use suite::{Certs, have};
use tempfile::TempDir;

use crate::support::*;

pub fn openssl(dir: &Path, arguments: &str) {
    let done =
        Command::new("openssl").current_dir(dir).args(arguments.split(' ')).output().unwrap();
    assert!(done.status.success(), "{arguments}: {}", String::from_utf8_lossy(&done.stderr));
}

/// A directory with a root authority and an intermediate one.
pub fn authorities() -> TempDir {
    let dir = TempDir::new().unwrap();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \
               -addext basicConstraints=critical,CA:TRUE";
    openssl(dir.path(), &format!("{new} -subj /CN=root -keyout root.key -out root.pem"));
    let middle = "-subj /CN=middle -keyout middle.key -out middle.pem";
    openssl(dir.path(), &format!("{new} {middle} -CA root.pem -CAkey root.key"));
    dir
}

#[test]
fn every_usual_kind_of_key_serves_with_its_chain() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = authorities();
    let path = |name: &str| dir.path().join(name);
    let text = |name| fs::read_to_string(path(name)).unwrap();
    for (command, label) in [
        ("genrsa -traditional -out key 2048", "BEGIN RSA PRIVATE KEY"),
        ("pkey -in previous -out key", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key", "BEGIN EC PARAMETERS"),
        ("ecparam -genkey -name secp384r1 -noout -out key", "BEGIN EC PRIVATE KEY"),
        ("pkey -in previous -out key", "BEGIN PRIVATE KEY"),
        ("ecparam -genkey -name secp521r1 -noout -out key", "BEGIN EC PRIVATE KEY"),
        ("genpkey -algorithm ed25519 -out key", "BEGIN PRIVATE KEY"),
    ] {
        openssl(dir.path(), command);
        assert!(text("key").contains(label), "{command}");
        // With `-text`, a description comes before the block.
        openssl(
            dir.path(),
            "req -x509 -key key -subj /CN=localhost -CA middle.pem -CAkey middle.key -text -out leaf \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        );
        let chain = text("leaf") + &text("middle.pem");
        fs::write(path("fullchain"), &chain).unwrap();
        let from_windows = format!("\u{feff}{}{chain}", text("key")).replace('\n', "\r\n");
        fs::write(path("both"), from_windows).unwrap();
        for (chain, key) in [("fullchain", "key"), ("both", "both")] {
            let server = Side::echo(&ServerTls::from_pem_files(path(chain), path(key)).unwrap());
            let tls = ClientTls::from_ca_file(path("root.pem")).unwrap();
            let shown = dial(server.address, &tls, "localhost").expect(command).certificates;
            assert_eq!(shown, [der(&path("leaf")), der(&path("middle.pem"))]);
        }
        fs::rename(path("key"), path("previous")).unwrap();
    }
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(outcome: std::io::Result<T>, file: &Path, why: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(file.to_str().unwrap()) && error.contains(why), "{error}");
}

#[test]
fn a_file_that_will_not_do_is_named() {
    let certs = Certs::default();
    let ((chain, key), (_, other_key)) = (certs.issue("a"), certs.issue("b"));
    let [missing, cut, junk] = ["missing", "cut", "junk"].map(|name| chain.with_file_name(name));
    fs::write(&cut, &fs::read(&chain).unwrap()[..200]).unwrap();
    let block = |kind| format!("-----BEGIN {kind}-----\nAAAA\n-----END {kind}-----\n");
    fs::write(&junk, block("CERTIFICATE") + &block("PRIVATE KEY")).unwrap();
    for (chain, key, named, why) in [
        (&missing, &key, &missing, "No such file"),
        (&chain, &missing, &missing, "No such file"),
        (&key, &key, &key, "BEGIN CERTIFICATE"),
        (&chain, &chain, &chain, "PRIVATE KEY"),
        (&cut, &key, &cut, "END line"),
        (&junk, &key, &junk, "cannot use"),
        (&chain, &junk, &junk, "cannot use"),
        (&chain, &other_key, &other_key, "does not match"),
    ] {
        assert_says(ServerTls::from_pem_files(chain, key), named, why);
        assert_says(trusting(&certs).identity(chain, key), named, why);
    }
    for ca in [&missing, &key, &junk] {
        assert_says(ClientTls::from_ca_file(ca), ca, "cannot");
        assert_says(localhost().1.require_client_certificates(ca), ca, "cannot");
    }
}

#[test]
fn a_key_with_a_passphrase_is_explained() {
    if !have(&["openssl"]) {
        return;
    }
    let certs = Certs::default();
    let (chain, _) = certs.issue("a");
    let locked = chain.with_file_name("locked");
    for tool in ["pkey", "ec"] {
        let command = format!("{tool} -in a.key -aes128 -passout pass:secret -out locked");
        openssl(chain.parent().unwrap(), &command);
        assert_says(ServerTls::from_pem_files(&chain, &locked), &locked, "passphrase");
    }
}

#[test]
fn a_self_signed_certificate_can_be_its_own_authority() {
    if !have(&["openssl"]) {
        return;
    }
    let dir = TempDir::new().unwrap();
    openssl(
        dir.path(),
        "req -x509 -newkey ed25519 -noenc -keyout key -out cert -subj /CN=localhost \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
    );
    let [cert, key] = ["cert", "key"].map(|name| dir.path().join(name));
    let server = Side::echo(&ServerTls::from_pem_files(&cert, key).unwrap());
    let session = dial(server.address, &ClientTls::from_ca_file(&cert).unwrap(), "localhost");
    assert_eq!(session.unwrap().certificates, [der(&cert)]);
}

/// Each case is a command that makes a file, the cause in the error, and the command from the
/// manual's table that mends it.
#[test]
fn the_manuals_commands_mend_what_cannot_be_used() {
    if !have(&["openssl"]) {
        return;
    }
    let certs = Certs::default();
    let (chain, key) = certs.issue("a");
    let (dir, manual) = (chain.parent().unwrap(), suite::root().join("docs/tls.md"));
    let (manual, [file, new]) = (fs::read_to_string(manual).unwrap(), ["FILE", "NEW"]);
    let check = |make: &str, cause, mend: &str, load: &dyn Fn(&Path) -> std::io::Result<_>| {
        openssl(dir, &format!("{make} -out FILE"));
        assert_says(load(&dir.join(file)), &dir.join(file), cause);
        assert!(manual.contains(mend.trim_end_matches(" -passin pass:ding")), "{mend}");
        openssl(dir, mend);
        drop(load(&dir.join(new)).expect(mend));
    };
    for (make, cause, mend) in [
        ("x509 -in a.pem -outform DER", "UTF-8", "x509 -inform DER -in FILE -out NEW"),
        ("x509 -in a.pem -addtrust serverAuth", "TRUSTED", "x509 -in FILE -out NEW"),
        ("crl2pkcs7 -nocrl -certfile a.pem", "PKCS7", "pkcs7 -print_certs -in FILE -out NEW"),
    ] {
        check(make, cause, mend, &|chain| ServerTls::from_pem_files(chain, &key));
    }
    for (make, cause, mend) in [
        ("pkey -in a.key -outform DER", "UTF-8", "pkey -inform DER -in FILE -out NEW"),
        (
            "pkey -in a.key -aes128 -passout pass:ding",
            "passphrase",
            "pkey -in FILE -out NEW -passin pass:ding",
        ),
    ] {
        check(make, cause, mend, &|key| ServerTls::from_pem_files(&chain, key));
    }
    for make in ["genrsa -out FILE 1024", "genpkey -algorithm ed448 -out FILE"] {
        openssl(dir, make);
        let outcome = ServerTls::from_pem_files(&chain, dir.join(file));
        assert_says(outcome, &dir.join(file), "is not RSA of 2048 bits or more");
    }
}
