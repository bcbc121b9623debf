//! Which answer each request gets.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use handbell::http::{Http, StaticFiles};
use suite::pattern;

use crate::site::*;

const EARLIER: &str = "Sun, 09 Sep 2001 01:46:39 GMT";
const LATER: &str = "Wed, 01 Jan 2200 00:00:00 GMT";

/// Asks for `/a.txt` in each of the ways that a file is sent: copied, shared and from a descriptor.
fn for_each_size(check: impl Fn(&Visitor, &[u8])) {
    let contents = [100, 10_000, LARGE].map(|len| pattern(1, len));
    let sites = contents.each_ref().map(|bytes| Site::new(&[("a.txt", bytes)]));
    for (site, bytes) in sites.iter().zip(&contents) {
        site.settled("/a.txt");
        check(&site.visit(), bytes);
    }
}

#[test]
fn head_has_the_headers_of_get_and_ignores_a_range() {
    for_each_size(|visitor, bytes| {
        let whole = visitor.get("/a.txt");
        assert!(whole.status == 200 && whole.body == bytes);
        assert_eq!(whole.header("Content-Type"), Some("text/plain; charset=utf-8"));
        assert_eq!(whole.header("Accept-Ranges"), Some("bytes"));
        assert!(whole.header("Last-Modified").is_some());
        assert_eq!(visitor.get("/a.txt?again"), whole);
        let head = visitor.ask("HEAD /a.txt", "Range: bytes=0-1\r\n");
        assert_eq!((head.status, head.headers), (200, whole.headers));
    });
}

#[test]
fn preconditions_give_304_or_412() {
    for_each_size(|visitor, _| {
        let whole = visitor.get("/a.txt");
        let [etag, date] = ["ETag", "Last-Modified"].map(|name| whole.header(name).unwrap());
        for (name, value, status) in [
            ("If-None-Match", etag, 304),
            ("If-None-Match", "\"other\"", 200),
            ("If-Modified-Since", date, 304),
            ("If-Modified-Since", EARLIER, 200),
            ("If-Match", etag, 200),
            ("If-Match", "\"other\"", 412),
            ("If-Unmodified-Since", date, 200),
            ("If-Unmodified-Since", LATER, 200),
            ("If-Unmodified-Since", EARLIER, 412),
        ] {
            for target in ["GET /a.txt", "HEAD /a.txt"] {
                let reply = visitor.ask(target, &format!("{name}: {value}\r\n"));
                assert_eq!(reply.status, status, "{target} {name}: {value}");
                assert_eq!(reply.header("ETag"), (status != 412).then_some(etag));
                assert_eq!(reply.header("Content-Type").is_none(), status == 304);
            }
        }
        assert_eq!(visitor.ask("GET /missing", "If-Match: *\r\n").status, 404);
    });
}

#[test]
fn a_single_range_gives_206_or_416() {
    for_each_size(|visitor, bytes| {
        let (len, whole) = (bytes.len(), visitor.get("/a.txt"));
        let ask = |range: &str, current: &str| {
            visitor.ask("GET /a.txt", &format!("Range: bytes={range}\r\nIf-Range: {current}\r\n"))
        };
        for (text, range) in [("0-", 0..len), ("5-9", 5..10), ("7-", 7..len), ("-3", len - 3..len)]
        {
            let part = ask(text, whole.header("ETag").unwrap());
            let expected = format!("bytes {}-{}/{len}", range.start, range.end - 1);
            assert_eq!((part.status, part.header("Content-Range")), (206, Some(&*expected)));
            assert!(part.body == bytes[range], "{text}");
        }
        let date = whole.header("Last-Modified").unwrap();
        let beyond = ask(&format!("{len}-"), date);
        let expected = format!("bytes */{len}");
        assert_eq!((beyond.status, beyond.header("Content-Range")), (416, Some(&*expected)));
        assert!(ask("5-9", EARLIER) == whole && ask("0-1,5-9", date) == whole);
    });
}

#[test]
fn a_time_in_the_future_or_before_1970_is_not_sent() {
    let site = Site::new(&[("future", b""), ("past", b"")]);
    let far = Duration::from_secs(10_000_000_000);
    for (name, time) in [("future", UNIX_EPOCH + far), ("past", UNIX_EPOCH - far / 10_000_000)] {
        File::open(site.at(name)).unwrap().set_modified(time).unwrap();
        let reply = site.visit().get(&format!("/{name}"));
        let year = reply.header("Last-Modified").unwrap().split(' ').nth(3).unwrap();
        assert!(("2024".."2200").contains(&year), "{name}: {year}");
    }
}

#[test]
fn other_methods_get_405_and_other_paths_404() {
    let site = Site::new(&[("a", b"a"), ("index.html", b"index")]);
    for prefix in ["/x/y", "x/y/"] {
        let visitor = Visitor::new(&test_loop(), handler(&site.files.clone().mount(prefix)));
        assert_eq!([visitor.get("/x/y/a").text(), visitor.get("/x/y/").text()], ["a", "index"]);
        assert_eq!(visitor.get("/x/y").header("Location"), Some("/x/y/"));
        for outside in ["GET /a", "GET /x/ya", "GET /x/", "POST /a", "OPTIONS *"] {
            assert_eq!(visitor.ask(outside, "").status, 404, "{outside}");
        }
        let refused = visitor.ask("DELETE /x/y/a", "");
        assert_eq!((refused.status, refused.header("Allow")), (405, Some("GET, HEAD")));
    }
}

#[test]
fn at_the_top_of_a_site_no_redirect_leads_to_another_host() {
    let site = Site::new(
        &["index.html", "b.example/index.html", "\\b/index.html"].map(|it| (it, &b""[..])),
    );
    let visitor = Visitor::new(&test_loop(), handler(&site.files.clone().mount("/")));
    assert_eq!(visitor.get("/").status, 200);
    for (path, location) in
        [("/b.example?c", "/b.example/?c"), ("/\\b/", "/%5Cb/"), ("/%5Cb", "/%5Cb/")]
    {
        assert_eq!(visitor.get(path).header("Location"), Some(location));
    }
    for path in ["//b.example", "///b.example", "/%2Fb.example", "//b.example/..", "/../root/"] {
        assert_eq!(visitor.get(path).status, 404, "{path}");
    }
}

#[test]
fn dot_files_are_hidden_unless_they_are_asked_for() {
    let names = [".env", ".git/config", "a/.b", ".well-known/.c", ".well-known/d"];
    let (site, test) = (Site::new(&names.map(|name| (name, &b"text"[..]))), test_loop());
    let open = Visitor::new(&test, handler(&site.files.clone().dot_files(true)));
    let hidden = Visitor::new(&test, handler(&site.files));
    for path in ["/.env", "/.git/config", "/a/.b", "/.well-known/.c"] {
        assert_eq!([open.get(path).status, hidden.get(path).status], [200, 404], "{path}");
    }
    for path in ["/%2eenv", "/a%2F.b", "/a/../.env"] {
        assert_eq!(hidden.get(path).status, 404, "{path}");
    }
    assert_eq!(hidden.get("/.well-known/d").status, 200);
}

#[test]
fn two_directories_on_one_loop_are_kept_apart() {
    let (sites, test) = ([b"one", b"two"].map(|text| Site::new(&[("a", text)])), test_loop());
    let [one, two] = sites.each_ref().map(|site| Visitor::new(&test, handler(&site.files)));
    for _ in 0..2 {
        assert_eq!([one.get("/a").text(), two.get("/a").text()], ["one", "two"]);
    }
}

#[test]
fn a_routes_headers_go_with_an_error_only_if_they_do_not_describe_the_file() {
    let site = Site::new(&[("a.bin", b"text")]);
    let files = site.files.clone();
    let http = Http::new(move |request, reply| {
        let reply = reply.header("Cache-Control", "immutable").header("Content-Type", "text/x-a");
        files.serve(request, reply.header("Access-Control-Allow-Origin", "*"));
    });
    let visitor = Visitor::new(&test_loop(), http.every_reply(|_, it| it.header("Server", "a")));
    for (path, headers, status) in [
        ("/a.bin", "", 200),
        ("/a.bin", "Range: bytes=1-\r\n", 206),
        ("/a.bin", "If-None-Match: *\r\n", 304),
        ("/a.bin", "Range: bytes=9-\r\n", 416),
        ("/a.bin", "If-Match: \"other\"\r\n", 412),
        ("/missing", "", 404),
        ("/%61.bin", "", 301),
    ] {
        let reply = visitor.ask(&format!("GET {path}"), headers);
        assert_eq!((reply.status, reply.header("Server")), (status, Some("a")));
        assert_eq!(reply.header("Access-Control-Allow-Origin"), Some("*"));
        let is_file = matches!(status, 200 | 206 | 304);
        assert_eq!(reply.header("Cache-Control").is_some(), is_file);
        let kind = if is_file { "text/x-a" } else { "text/plain; charset=utf-8" };
        assert_eq!(reply.header("Content-Type"), Some(kind));
    }
}

#[test]
fn a_root_that_is_not_a_directory_is_named_in_the_error() {
    let site = Site::new(&[("a", b"")]);
    fs::create_dir(site.at("b")).and_then(|()| StaticFiles::new(site.at("b"))).unwrap();
    for path in [site.at("a"), site.at("missing")] {
        let error = StaticFiles::new(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("cannot serve {}: ", path.display())), "{error}");
    }
}
