//! The `http` example serves the files in `--root`, and none outside it.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Command;

use handbell::Backend;
use nix::sys::stat::Mode;
use suite::{MIB, Process, have, pattern};
use tempfile::TempDir;

use suite::http::*;

suite::on_every_backend!(
    a_root_that_a_deploy_swaps_serves_the_new_files,
    a_directory_without_its_slash_is_redirected_within_the_site,
);

/// Serves the `root` folder of a new directory, with these files in it.
fn site(files: &[(&str, &[u8])]) -> (TempDir, Process, SocketAddr) {
    let dir = TempDir::new().unwrap();
    let root = dir.path().join("root");
    fs::create_dir_all(root.join("sub")).unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(root.join(name), bytes).unwrap());
    let (server, address) = Process::serve("http", &["--root", root.to_str().unwrap()]);
    (dir, server, address)
}

#[test]
fn files_come_whole_and_in_order() {
    let large = pattern(1, 5 * MIB);
    let (dir, _server, address) = site(&[
        ("large", &large),
        ("é b.txt", b"text"),
        ("empty", b""),
        ("sub/index.html", b"<p>"),
    ]);
    symlink("../é b.txt", dir.path().join("root/sub/link")).unwrap();
    let names = ["large", "%C3%A9%20b.txt?v=1", "empty", "sub/", "sub/link"];
    let replies = ask(address, names.map(|name| get(&format!("/files/{name}"))).concat());
    assert_eq!(statuses(&replies), [200; 5]);
    assert!(replies[0].body == large);
    assert_eq!(
        Vec::from_iter(replies[1..].iter().map(Response::text)),
        ["text", "", "<p>", "text"]
    );
    assert_eq!(replies[3].header("Content-Type"), Some("text/html; charset=utf-8"));
}

#[test]
fn nothing_outside_the_root_and_nothing_but_files_is_served() {
    let (dir, _server, address) = site(&[("inside", b"")]);
    let (root, outside) = (dir.path().join("root"), dir.path().join("outside"));
    fs::write(&outside, "secret").unwrap();
    symlink(&outside, root.join("absolute")).unwrap();
    symlink("../outside", root.join("relative")).unwrap();
    symlink("..", root.join("up")).unwrap();
    symlink("loop", root.join("loop")).unwrap();
    nix::unistd::mkfifo(&root.join("pipe"), Mode::S_IRWXU).unwrap();
    let absolute = outside.to_str().unwrap();
    for name in [
        "../outside",
        "sub/../../outside",
        "%2e%2e/outside",
        "..%2Foutside",
        "%252e%252e/outside",
        "..%5Coutside",
        absolute,
        &absolute.replace('/', "%2f"),
        "absolute",
        "relative",
        "up/outside",
        "loop",
        "pipe",
        "sub",
        "inside%00",
        &"a".repeat(5000),
    ] {
        assert_eq!(statuses(&ask(address, get(&format!("/files/{name}")))), [404], "{name}");
    }
}

fn serve_root(root: &Path, backend: Backend) -> (Process, SocketAddr) {
    Process::serve("http", &["--root", root.to_str().unwrap(), &format!("--backend={backend}")])
}

/// Makes `dir`, with an index that holds `text`.
fn write_index(dir: &Path, text: &str) {
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join("index.html"), text).unwrap();
}

fn a_root_that_a_deploy_swaps_serves_the_new_files(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let at = |name: &str| dir.path().join(name);
    ["one", "two", "three"].iter().for_each(|name| write_index(&at(name).join("public"), name));
    symlink("one", at("current")).unwrap();
    symlink("current/public", at("root")).unwrap();
    let (_server, address) = serve_root(&at("root"), backend);
    let index = || ask(address, get("/files/")).remove(0);
    assert_eq!(index().text(), "one");

    // First a link on the way to the root is swapped, and then the root itself.
    for (link, target, text) in [("current", "two", "two"), ("root", "three/public", "three")] {
        symlink(target, at("next")).and_then(|()| fs::rename(at("next"), at(link))).unwrap();
        assert_eq!(index().text(), text);
    }
    assert_eq!(statuses(&ask(address, get("/files/../../one/public/index.html"))), [404]);

    fs::remove_file(at("root")).unwrap();
    assert_eq!(index().status, 503);
    write_index(&at("root"), "a real directory");
    assert_eq!(index().text(), "a real directory");
}

fn a_directory_without_its_slash_is_redirected_within_the_site(backend: Backend) {
    let dir = TempDir::new().unwrap();
    let root = dir.path().join("root");
    for name in ["..", "", "a", "a/b.example", "é \\#", "odd/index.html"] {
        write_index(&root.join(name), "index");
    }
    let (_server, address) = serve_root(&root, backend);
    for (target, location) in [
        ("/files", "/files/"),
        ("/files/a", "/files/a/"),
        ("/files/a?b=/c%20&d?", "/files/a/?b=/c%20&d?"),
        ("/files/a//b.example/", "/files/a/b.example/"),
        ("/files/%C3%A9%20%5C%23", "/files/%C3%A9%20%5C%23/"),
        ("/files/é%20\\#/?\\#", "/files/%C3%A9%20%5C%23/?%5C%23"),
        ("http://b.example/files/a", "/files/a/"),
    ] {
        let replies = ask(address, get(target) + &get(location));
        assert_eq!(statuses(&replies), [301, 200], "{target}");
        assert_eq!(replies[0].header("Location"), Some(location));
        assert_eq!(replies[1].text(), "index");
    }
    // These are outside the root or the mount, or have no index that could be served.
    let absolute = format!("/files/{}", root.display());
    for target in [
        "//b.example/../files/a",
        "/filesa",
        "/files/..",
        "/files/a%2F",
        &absolute,
        "/files/odd",
        "/files/odd/",
    ] {
        assert_eq!(statuses(&ask(address, get(target))), [404], "{target}");
    }
}

#[test]
fn a_missing_root_is_named_at_the_start() {
    let dir = TempDir::new().unwrap();
    let missing = dir.path().join("missing");
    let mut http = suite::example("http");
    let mut server = Process::spawn(http.args(["--listen", "127.0.0.1:0", "--root"]).arg(&missing));
    assert!(!server.wait().success() && server.stderr().contains(missing.to_str().unwrap()));
}

#[test]
fn a_browser_loads_a_page_and_its_files() {
    if !have(&["chromium"]) {
        return;
    }
    let script = b"onload = () => document.title =
        getComputedStyle(document.body).color + ' ' + [...document.images].map(it => it.naturalWidth)";
    // One link has only the escapes that it cannot do without, and the other has all.
    let name = String::from_iter((' '..='~').filter(|&it| it != '/')) + "é.svg";
    let escape =
        |it: char| if "\"#%&?\\".contains(it) { format!("%{:X}", it as u8) } else { it.into() };
    let bare: String = name.chars().map(escape).collect();
    let escaped: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let page = format!(
        r#"<!doctype html><link rel=stylesheet href=a.css><script type=module src=a.js></script>
        <img src=sub/a.svg><img src="./{bare}"><img src="{escaped}">"#
    );
    let image = b"<svg xmlns='http://www.w3.org/2000/svg' width='7' height='7'/>";
    let (dir, _server, address) = site(&[
        ("index.html", page.as_bytes()),
        ("a.css", b"body { color: rgb(1, 2, 3) }"),
        ("a.js", script),
        ("sub/a.svg", image),
        (&name, image),
    ]);
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run"]);
    chromium.args(["--disable-background-networking", "--disable-component-update"]);
    chromium.args(["--disable-sync", "--dump-dom"]);
    chromium.arg(format!("--user-data-dir={}", dir.path().join("profile").display()));
    let is_root = dir.path().metadata().unwrap().uid() == 0;
    chromium
        .args(is_root.then_some("--no-sandbox"))
        .arg(format!("http://{address}/files/index.html"));
    let mut browser = Process::spawn(&mut chromium);
    let title =
        std::iter::repeat_with(|| browser.next_line()).find(|line| line.contains("<title>"));
    assert!(title.as_ref().unwrap().contains("<title>rgb(1, 2, 3) 7,7,7</title>"), "{title:?}");
    browser.wait();
}
