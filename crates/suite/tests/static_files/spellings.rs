//! A file has one URL, so a route can guard part of a directory.

use std::process::Command;

use handbell::http::{Http, Status};
use suite::{Process, have};

use crate::site::*;
use suite::http::{Response, output};

/// A visitor of a route that forbids the paths which `is_private` picks, and serves the rest.
fn guarded(site: &Site, is_private: fn(&handbell::http::Request) -> bool) -> Visitor {
    let files = site.files.clone().mount("/files");
    let http = Http::new(move |request, reply| match is_private(request) {
        true => reply.error(Status::FORBIDDEN),
        false => files.serve(request, reply),
    });
    Visitor::new(&test_loop(), http)
}

/// The reply to `path`, after at most one redirect.
fn follow(visitor: &Visitor, path: &str) -> Response {
    let reply = visitor.get(path);
    reply.header("Location").map(|location| visitor.get(location)).unwrap_or(reply)
}

#[test]
fn no_spelling_gets_round_a_guard() {
    let site = Site::new(&[("private/a", b"secret"), ("private/index.html", b""), ("b/a", b"")]);
    let visitor = guarded(&site, |request| request.path().starts_with("/files/private/"));
    for (path, status) in [
        ("/files/private/a", 403),
        ("/files/%70rivate/a", 403),
        ("/files/%70rivate/missing", 403),
        ("/%66iles/private/a", 403),
        ("/files/private", 403),
        ("http://here/files/%70rivate/index.html", 403),
        ("/files/b/../private/a", 404),
        ("/files/b/%2e%2E/private/a", 404),
        ("/files/./private/a", 404),
        ("/files//private/a", 404),
        ("//files/private/a", 404),
        ("/files/private%2Fa", 404),
        ("/files/private%2fa", 404),
        ("/files%2Fprivate/a", 404),
        ("/files/%2570rivate/a", 404),
        ("/files/private\\a", 404),
        ("/files/b/a", 200),
        ("/files/%62//a", 200),
    ] {
        assert_eq!(follow(&visitor, path).status, status, "{path}");
    }
}

#[test]
fn a_guard_holds_for_a_directory_whose_name_needs_escapes() {
    let site = Site::new(&[("[é b]+/a", b"secret")]);
    let as_written = guarded(&site, |it| it.decoded_path().starts_with("/files/[é b]+/"));
    let escaped = guarded(&site, |it| it.path().starts_with("/files/%5B%C3%A9%20b%5D+/"));
    let open = guarded(&site, |_| false);
    for name in ["%5B%C3%A9%20b%5D+", "[é%20b]+", "%5b%c3%a9%20b%5d+", "[%C3%A9%20%62]%2B"] {
        let status = |visitor| follow(visitor, &format!("/files/{name}/a")).status;
        assert_eq!([&as_written, &escaped, &open].map(status), [403, 403, 200], "{name}");
    }
}

#[test]
fn an_index_file_is_served_only_as_its_directory() {
    let site = Site::new(&[("admin/index.html", b"secret"), ("index.html", b"top")]);
    let visitor = guarded(&site, |request| request.path() == "/files/admin/");
    for path in ["admin", "admin/index.html", "admin/%69ndex.html", "admin//"] {
        assert_eq!(follow(&visitor, &format!("/files/{path}")).status, 403, "{path}");
    }
    assert_eq!(visitor.get("/files/index.html?a=%2f").header("Location"), Some("/files/?a=%2f"));
}

#[test]
fn a_mount_may_be_written_with_or_without_escapes() {
    let site = Site::new(&[("a", b"text")]);
    for prefix in ["/é b", "%c3%a9%20b/"] {
        let visitor = Visitor::new(&test_loop(), handler(&site.files.clone().mount(prefix)));
        assert_eq!(visitor.get("/%C3%A9%20b/a").text(), "text");
        assert_eq!(follow(&visitor, "/%c3%a9%20b/a").text(), "text");
    }
}

#[test]
fn a_redirect_does_not_use_up_a_connections_fresh_look() {
    let site = Site::new(&[("a", b"old")]);
    let first = site.visit();
    assert_eq!(first.get("/a").text(), "old");
    site.write("a", "new");
    assert_eq!(follow(&Visitor::new(&first.test, handler(&site.files)), "/%61").text(), "new");
}

#[test]
fn curl_gets_a_name_with_any_punctuation() {
    if !have(&["curl"]) {
        return;
    }
    let name: String = (' '..='~').filter(|&it| it != '/').chain(['é']).collect();
    let site = Site::new(&[(&name, b"text")]);
    let (_server, address) =
        Process::serve("http", &["--root", site.beside("root").to_str().unwrap()]);
    let escaped: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let bare = name.replace('%', "%25").replace(' ', "%20").replace('#', "%23").replace('?', "%3F");
    for spelling in [escaped, bare] {
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--show-error", "--noproxy", "*", "-m", "60"]);
        curl.args(["--globoff", "--location", "--max-redirs", "1"]);
        assert_eq!(output(curl.arg(format!("http://{address}/files/{spelling}"))), b"text");
    }
}
