//! However the parts of a PEM file were saved and joined, all of them load or the error says why.

use std::fs;
use std::path::Path;

use handbell::Backend;
use handbell::tls::{ClientTls, ServerTls};
use suite::Certs;

use crate::pem_files::assert_says;
use crate::support::*;

suite::on_every_backend!(every_part_is_served_at_the_start_and_after_a_reload);

/// Changes the text of one part, as an editor or a tool might before the parts are joined.
type Layout = fn(&str) -> String;

const LAYOUTS: [(&str, Layout); 11] = [
    ("no final newline", |part| part.trim_end().into()),
    ("a byte order mark", |part| format!("\u{feff}{part}")),
    ("a tab after BEGIN", |part| part.replace("-----\n", "-----\t\n")),
    ("spaces after each line", |part| part.replace('\n', "  \n")),
    ("CRLF", |part| part.replace('\n', "\r\n")),
    ("CR", |part| part.replace('\n', "\r")),
    ("Notepad", |part| format!("\u{feff}{}", part.trim_end().replace('\n', "\r\n"))),
    ("indented", |part| format!("    {}", part.replace('\n', "\n    "))),
    ("one line", |part| part.replace('\n', " ")),
    ("a NUL at the end", |part| format!("{part}\0")),
    ("a description", |part| format!("subject=CN = FRONT-END CA\n{}", part.trim_end())),
];

fn text(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

fn join(layout: Layout, parts: &[&Path]) -> String {
    parts.iter().map(|part| layout(&text(part))).collect()
}

fn every_part_is_served_at_the_start_and_after_a_reload(backend: Backend) {
    let certs = Certs::default();
    let (ca, file) = (certs.ca(), certs.ca().with_file_name("joined"));
    for (name, layout) in LAYOUTS {
        let (leaf, key) = certs.issue("localhost");
        fs::write(&file, join(layout, &[&leaf, &ca, &key])).unwrap();
        let tls = ServerTls::from_pem_files(&file, &file).expect(name);
        let server = Side::server(backend, Some(&tls), Script::echo());
        let shown = || dial(server.address, &trusting(&certs), "localhost").unwrap().certificates;
        assert_eq!(shown(), [der(&leaf), der(&ca)], "{name}");

        let (leaf, key) = certs.issue("localhost");
        fs::write(&file, join(layout, &[&key, &leaf, &ca])).unwrap();
        tls.reload().expect(name);
        assert_eq!(shown(), [der(&leaf), der(&ca)], "{name}, after a reload");
    }
}

#[test]
fn every_authority_in_a_file_is_trusted() {
    let sites = [localhost(), localhost()];
    let servers = sites.each_ref().map(|(_, tls)| Side::echo(tls));
    let [first, second] = sites.each_ref().map(|(certs, _)| certs.ca());
    let file = first.with_file_name("joined");
    for (name, layout) in LAYOUTS {
        fs::write(&file, join(layout, &[&first, &second])).unwrap();
        let tls = ClientTls::from_ca_file(&file).expect(name);
        for server in &servers {
            dial(server.address, &tls, "localhost").expect(name);
        }
    }

    fs::write(&file, text(&first) + &text(&second).replace("CERTIFICATE", "X509 CERTIFICATE"))
        .unwrap();
    dial(servers[1].address, &ClientTls::from_ca_file(&file).unwrap(), "localhost").unwrap();
}

#[test]
fn an_authority_that_is_commented_out_is_not_trusted() {
    let ((kept, _), (removed, tls)) = (localhost(), localhost());
    let comment: String = text(&removed.ca()).lines().map(|line| format!("# {line}\n")).collect();
    fs::write(kept.ca(), comment + &text(&kept.ca())).unwrap();
    let refusal = dial(Side::echo(&tls).address, &trusting(&kept), "localhost").unwrap_err();
    assert_eq!(refusal.kind(), handbell::CloseKind::Tls);
}

#[test]
fn a_part_that_cannot_be_read_is_never_skipped() {
    let certs = Certs::default();
    let (leaf, key) = certs.issue("localhost");
    let (part, file) = (text(&certs.ca()), leaf.with_file_name("joined"));
    let lines: Vec<_> = part.split_inclusive('\n').collect();
    let without = |index: usize| [&lines[..index], &lines[index + 1..]].concat().concat();
    let utf16 = format!("\u{feff}{part}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, &str); 11] = [
        (without(0).into(), "BEGIN line"),
        (part[1..].into(), "BEGIN line"),
        (part.replace("-----", "--").into(), "BEGIN line"),
        (part.replacen("E-----", "E----", 1).into(), "BEGIN line"),
        (without(lines.len() - 1).into(), "END line"),
        ((without(lines.len() - 1) + &part).into(), "END line"),
        (part.replace("END CERT", "END X509 CERT").into(), "END line"),
        (part.replacen("MII", "M!I", 1).into(), "Base64"),
        (without(2).into(), "damaged"),
        (utf16, "UTF-8"),
        (der(&certs.ca()), "UTF-8"),
    ];
    for (second, cause) in cases {
        fs::copy(&leaf, &file).unwrap();
        let tls = ServerTls::from_pem_files(&file, &key).unwrap();
        fs::write(&file, [text(&leaf).into_bytes(), second].concat()).unwrap();
        assert_says(ServerTls::from_pem_files(&file, &key), &file, cause);
        assert_says(tls.reload(), &file, cause);
        assert_says(ClientTls::from_ca_file(&file), &file, cause);
    }
}

#[test]
fn no_error_quotes_a_key() {
    let certs = Certs::default();
    let (leaf, key) = certs.issue("localhost");
    let pem = text(&key);
    let secret = pem.lines().nth(1).unwrap();
    let mut errors = vec![ServerTls::from_pem_files(&leaf, &pem).unwrap_err()];
    assert!(errors[0].to_string().contains("got PEM text"), "{}", errors[0]);
    for damaged in [
        pem.replacen("-----\n", "", 1),
        pem.replace('\n', "").replacen("KEY-----", "KEY", 1),
        pem.replace('\n', "").replacen("KEY-----", "KEY", 1) + "-----",
        pem.replace('\n', "\\n"),
    ] {
        fs::write(&key, damaged).unwrap();
        errors.push(ServerTls::from_pem_files(&leaf, &key).unwrap_err());
    }
    for error in errors {
        assert!(!format!("{error} {error:?}").contains(secret), "{error}");
    }
}
