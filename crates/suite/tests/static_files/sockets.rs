//! Files on real sockets, together with pipelining, rates, the budget and shutdown.

use std::fs::{self, File};
use std::io::{self, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use handbell::peers::{PeerLimits, Rate};
use handbell::{CloseKind, Stats};
use suite::{Certs, MIB, PATIENCE, Process, have, pattern, wait_until};

use crate::site::*;
use suite::http::{Response, get, head, output};
use suite::rig::{Server, Setup, on_every_setup};

on_every_setup!(
    pipelined_files_come_whole_and_in_order,
    a_file_that_is_truncated_while_it_is_sent_resets_the_connection,
    a_download_outlives_the_removal_of_its_file_and_a_shutdown,
    a_rate_holds_for_every_kind_of_file,
    the_budget_counts_queued_files_and_not_cached_ones,
    clients_that_pipeline_and_do_not_read_keep_two_files_open_each,
);

/// More than the kernel's socket buffers hold.
const HUGE: u64 = 16 * MIB as u64;

/// Makes `/huge`, which starts with `start` and then has zeroes, and begins to download it.
fn begin_download(site: &Site, server: &Server, start: &[u8]) -> (File, Browser) {
    site.write("huge", start);
    let file = File::options().write(true).open(site.at("huge")).unwrap();
    file.set_len(HUGE).unwrap();
    let mut browser = Browser::of(server);
    browser.send(get("/huge"));
    assert_eq!(Response::read_head(&mut browser.0).status, 200);
    (file, browser)
}

fn pipelined_files_come_whole_and_in_order(setup: Setup) {
    suite::needs!(Proc);
    let (site, sizes) = (Site::new(&[]), [0, 1000, 10_000, 16_383, 16_384, 100_000, MIB + 1]);
    let bytes = pattern(1, MIB + 1);
    sizes.iter().for_each(|&len| site.write(&len.to_string(), &bytes[..len]));
    let server = site.serve(setup);
    let requests = sizes.map(|len| {
        let tail = head(&format!("GET /{len}"), "Range: bytes=-500\r\n");
        [get(&format!("/{len}")), get(&format!("/missing{len}")), tail].concat()
    });
    // The connections are at different places in the same open files.
    let browsers = [(); 3].map(|()| Browser::of(&server));
    browsers.iter().for_each(|browser| browser.send(requests.concat().repeat(2)));
    for mut browser in browsers {
        for len in sizes.repeat(2) {
            assert!(browser.reply().body == bytes[..len], "{len}");
            assert_eq!(browser.reply().status, 404);
            assert_eq!(browser.reply().body, bytes[len.saturating_sub(500)..len]);
        }
    }
    assert_eq!(site.open_files(), 3);
    drop(server);
    assert_eq!(site.open_files(), 0);
}

fn a_file_that_is_truncated_while_it_is_sent_resets_the_connection(setup: Setup) {
    let (site, start) = (Site::new(&[]), pattern(1, MIB));
    let server = site.serve(setup);
    let (file, mut browser) = begin_download(&site, &server, &start);
    // A reply to this must not be taken for the rest of the file.
    browser.send(get("/missing"));
    file.set_len(MIB as u64).unwrap();
    let mut body = Vec::new();
    let error = browser.0.read_to_end(&mut body).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    let (first, rest) = body.split_at(body.len().min(MIB));
    assert!(start.starts_with(first) && rest == vec![0; rest.len()] && (body.len() as u64) < HUGE);
    assert!(Browser::of(&server).get("/huge").body == start);
}

fn a_download_outlives_the_removal_of_its_file_and_a_shutdown(setup: Setup) {
    suite::needs!(Proc);
    let (site, start) = (Site::new(&[]), pattern(1, 1000));
    let server = site.serve(setup);
    let (_, mut browser) = begin_download(&site, &server, &start);
    fs::remove_file(site.at("huge")).unwrap();
    assert_eq!(Browser::of(&server).get("/huge").status, 404);
    server.server.shutdown(PATIENCE);
    let mut body = Vec::new();
    browser.0.read_to_end(&mut body).unwrap();
    assert!(body.starts_with(&start) && body.len() as u64 == HUGE);
    wait_until("the file is closed", || site.open_files() == 0);
}

fn a_rate_holds_for_every_kind_of_file(setup: Setup) {
    let bytes = pattern(1, LARGE);
    let site = Site::new(&[("small", &bytes[..10_000]), ("large", &bytes)]);
    let limits = PeerLimits::new().write_rate(Rate::per_second(1_000_000).burst(10_000));
    let (server, start) = (site.serve_with(setup, |it| it.peer_limits(limits)), Instant::now());
    let mut browser = Browser::of(&server);
    browser.send((get("/small") + &get("/large")).repeat(3));
    for len in [10_000, LARGE].repeat(3) {
        assert!(browser.reply().body == bytes[..len]);
    }
    assert!(start.elapsed() >= Duration::from_millis(140));
}

fn the_budget_counts_queued_files_and_not_cached_ones(setup: Setup) {
    let (site, bytes) = (Site::new(&[]), pattern(1, 16_000));
    let server = site.serve_with(setup, |it| it.buffer_budget(MIB / 2));
    let mut reader = Browser::of(&server);
    for number in 0..50 {
        site.write(&number.to_string(), &bytes);
        assert!(reader.get(&format!("/{number}")).body == bytes);
    }
    File::create(site.at("huge")).unwrap().set_len(HUGE).unwrap();
    // Each has two files queued, and together those pass the budget.
    let stalled = [(); 5].map(|()| Browser::of(&server));
    stalled.iter().for_each(|browser| browser.send(get("/huge").repeat(2)));
    wait_until("a connection that does not read is reset", || {
        let stats = Stats::of(&server.thread.handle());
        stats.closes().any(|(kind, count)| kind == CloseKind::BufferBudget && count > 0)
    });
    assert!(reader.get("/0").body == bytes);
}

fn clients_that_pipeline_and_do_not_read_keep_two_files_open_each(setup: Setup) {
    suite::needs!(Proc);
    const CLIENTS: usize = 3;
    let (site, bytes) = (Site::new(&[("small", b"small")]), pattern(1, LARGE));
    let server = site.serve(setup);
    let browsers = std::array::from_fn::<_, CLIENTS, _>(|client| {
        let paths = Vec::from_iter((0..20).map(|number| format!("/{client}-{number}")));
        paths.iter().for_each(|path| site.write(&path[1..], &bytes));
        // The first file fills the socket, so that those behind it stay queued.
        File::options().write(true).open(site.at(&paths[0][1..])).unwrap().set_len(HUGE).unwrap();
        let mut browser = Browser::of(&server);
        browser.send(paths.iter().map(|path| get(path)).collect::<String>());
        assert_eq!(Response::read_head(&mut browser.0).status, 200);
        browser
    });
    assert_eq!(Browser::of(&server).get("/small").text(), "small");
    assert!(site.open_files() <= 2 * CLIENTS, "{} files are open", site.open_files());

    // The requests that wait had arrived before the shutdown, so they are served.
    server.server.shutdown(PATIENCE);
    for mut browser in browsers {
        assert_eq!(io::copy(&mut (&mut browser.0).take(HUGE), &mut io::sink()).unwrap(), HUGE);
        assert!((1..20).all(|_| browser.reply().body == bytes));
    }
}

#[test]
fn curl_revalidates_and_resumes_a_download_from_the_example() {
    if !have(&["curl"]) {
        return;
    }
    let (bytes, certs) = (pattern(1, MIB), Certs::default());
    let site = Site::new(&[("a", &bytes), (".env", b"secret")]);
    let ((chain, key), root) = (certs.issue("localhost"), site.beside("root"));
    let [chain, key, root] = [&chain, &key, &root].map(|path| path.to_str().unwrap());
    site.settled("/a");
    let flags = ["--root", root, "--tls-cert", chain, "--tls-key", key];
    for (scheme, flags) in [("http", &flags[..2]), ("https", &flags)] {
        let (_server, address) = Process::serve("http", flags);
        let status = |name: &str, options: &[&str]| {
            let mut curl = Command::new("curl");
            curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "-m", "60"]);
            curl.args(["--output", "saved", "--write-out", "%{http_code}"]).args(options);
            curl.arg("--cacert").arg(certs.ca()).current_dir(site.beside(""));
            String::from_utf8(output(curl.arg(format!("{scheme}://{address}/files/{name}"))))
                .unwrap()
        };
        assert_eq!(status("a", &["--range", "0-99999", "--etag-save", "etag"]), "206");
        assert_eq!(status("a", &["--continue-at", "-", "--remote-time"]), "206");
        assert!(fs::read(site.beside("saved")).unwrap() == bytes);
        assert_eq!(status("a", &["--time-cond", "saved"]), "304");
        assert_eq!(status("a", &["--etag-compare", "etag"]), "304");
        assert_eq!(status("a", &["--head"]), "200");
        assert_eq!(status(".env", &[]), "404");
        assert_eq!(status("a", &["--data", "text"]), "405");
    }
}
