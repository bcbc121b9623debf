//! The `http` example, driven by curl, wrk and promtool.

use std::fs::{self, File};
use std::process::Command;

use suite::{Certs, MIB, Process, have, pattern};
use tempfile::NamedTempFile;

use suite::http::*;

fn curl() -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--fail", "--noproxy", "*", "-m", "60"]);
    curl
}

#[test]
fn it_has_its_routes_and_no_others() {
    let (_server, address) = Process::serve("http", &[]);
    let known = [get("/"), get("/json"), post("/", 1) + "a", post("/echo", 1) + "b", get("/echo")];
    let replies = ask(address, known.concat());
    let texts: Vec<_> = replies.iter().map(Response::text).collect();
    assert_eq!(texts, ["Hello, World!", r#"{"message":"Hello, World!"}"#, "a", "b", ""]);
    assert_eq!(replies[1].header("Content-Type"), Some("application/json"));
    let unknown = ["/other", "/json/", "/files/", "/files/Cargo.toml"];
    assert_eq!(statuses(&ask(address, unknown.map(get).concat())), [404; 4]);
}

#[test]
fn curl_uploads_with_and_without_chunks_and_tls() {
    if !have(&["curl"]) {
        return;
    }
    let (certs, upload, body) =
        (Certs::default(), NamedTempFile::new().unwrap(), pattern(1, 3 * MIB));
    fs::write(&upload, &body).unwrap();
    let (chain, key) = certs.issue("localhost");
    let tls = ["--tls-cert", chain.to_str().unwrap(), "--tls-key", key.to_str().unwrap()];
    for (scheme, flags) in [("http", &[][..]), ("https", &tls)] {
        let (_server, address) = Process::serve("http", flags);
        for options in [&["--http1.1"][..], &["--http1.0"], &["-H", CHUNKED.trim()]] {
            let mut curl = curl();
            curl.args(options).arg("--cacert").arg(certs.ca()).arg("-T").arg(upload.path());
            let printed = output(curl.arg("--include").arg(format!("{scheme}://{address}/echo")));
            let reply = Response::all(&printed).pop().unwrap();
            assert_eq!(reply.header("Content-Length"), Some("3145728"));
            assert!(reply.body == body, "{scheme} {options:?}");
        }
    }
}

#[test]
fn curl_reuses_its_connection() {
    if !have(&["curl"]) {
        return;
    }
    let (_server, address) = Process::serve("http", &[]);
    let url = format!("http://{address}/");
    let printed = output(curl().args(["--write-out", "%{num_connects}", &url, &url]));
    assert_eq!(printed, b"Hello, World!1Hello, World!0");
}

#[test]
fn wrk_pipelines_without_errors() {
    if !have(&["wrk"]) {
        return;
    }
    let (_server, address) = Process::serve("http", &["--threads", "1"]);
    let mut wrk = Command::new("wrk");
    wrk.args(["-t1", "-c4", "-d1s", "-s"]).arg(suite::root().join("benches/pipeline.lua"));
    let report = String::from_utf8(output(wrk.arg(format!("http://{address}/")))).unwrap();
    let (before, _) = report.split_once(" requests in ").expect(&report);
    let answered: u64 = before.split_whitespace().last().unwrap().parse().unwrap();
    assert!(
        answered >= 16 && !report.contains("errors") && !report.contains("Non-2xx"),
        "{report}"
    );
}

#[test]
fn promtool_accepts_the_metrics() {
    if !have(&["promtool"]) {
        return;
    }
    let (_server, address) = Process::serve("http", &["--threads", "2"]);
    let (metrics, saved) = (ask(address, get("/metrics")).remove(0), NamedTempFile::new().unwrap());
    let open = metrics.text().lines().filter(|line| line.starts_with("handbell_connections_open"));
    assert_eq!(open.filter(|line| line.ends_with(" 1")).count(), 1, "{}", metrics.text());
    fs::write(&saved, &metrics.body).unwrap();
    output(Command::new("promtool").args(["check", "metrics"]).stdin(File::open(&saved).unwrap()));
}
