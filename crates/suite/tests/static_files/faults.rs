//! A process that has no descriptor to spare, or may not call `openat2`.

use std::fs::File;
use std::io::BufReader;
use std::iter;

use handbell::Backend;
use socket2::{Domain, Socket, Type};
use suite::{pattern, wait_until};

use crate::site::*;
use suite::child::*;
use suite::rig::{Client, Setup, Transport, ask};

suite::on_every_backend!(cached_descriptors_go_to_a_client_that_waits_on_another_loop);

fn take_every_descriptor() -> Vec<File> {
    assert!(limit_descriptors(100));
    iter::from_fn(|| File::open("/dev/null").ok()).collect()
}

fn cached_descriptors_go_to_a_client_that_waits_on_another_loop(backend: Backend) {
    suite::needs!(Proc);
    in_child(|| {
        let bytes = pattern(1, LARGE);
        let site = Site::new(&["a", "b", "c", "d"].map(|name| (name, &bytes[..])));
        let [busy, other] = [(); 2].map(|()| site.serve(Setup::plain(backend)));
        let mut browser = Browser::of(&busy);
        let mut use_all = || ["/a", "/b", "/c", "/d"].map(|path| browser.get(path).status);
        assert_eq!((use_all(), site.open_files()), ([200; 4], 4));

        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        ask(&busy.thread.handle(), |_| {});
        let _taken = take_every_descriptor();
        socket.connect(&other.address.into()).unwrap();
        // The files stay in use, so only the shortage can make the loop close them.
        wait_until("the client is accepted", || {
            use_all();
            handbell::Stats::of(&other.thread.handle()).accepted() == 1
        });
        let mut waiting = Browser(BufReader::new(Client::new(socket.into(), Transport::Plain)));
        assert!(waiting.get("/a").body == bytes);
    });
}

#[test]
fn without_descriptors_the_cache_gives_way_and_then_requests_get_503() {
    in_child(|| {
        let bytes = pattern(1, LARGE);
        let site = Site::new(&["a", "b", "c"].map(|name| (name, &bytes[..])));
        let visitor = site.visit();
        assert_eq!(["/a", "/b"].map(|path| visitor.get(path).status), [200; 2]);
        let first = take_every_descriptor();
        if cfg!(portable) {
            // A worker meets the shortage, so the cache gives way only for the next request.
            assert_eq!(visitor.get("/c").status, 503);
            return assert!(visitor.get("/c").body == bytes);
        }
        assert!(visitor.get("/c").body == bytes);
        let second = take_every_descriptor();
        assert_eq!((second.len(), visitor.get("/c").status), (2, 503));
        drop((first, second));
        assert!(visitor.get("/c").body == bytes);
    });
}

/// Every look-up then goes to a worker, as on a system that has no such call.
#[test]
#[cfg(target_os = "linux")]
fn files_are_served_and_cached_where_openat2_is_forbidden() {
    use std::os::unix::fs::symlink;
    use std::{env, fs};

    use handbell::http::Http;
    use nix::libc;
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    in_child(|| {
        let (refused, arch) = ([(libc::SYS_openat2, Vec::new())], env::consts::ARCH.try_into());
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let filter =
            SeccompFilter::new(refused.into(), SeccompAction::Allow, refusal, arch.unwrap());
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();

        let bytes = pattern(1, LARGE);
        let site = Site::new(&[("a/index.html", b"index"), ("large", &bytes), ("../outside", b"")]);
        symlink("../large", site.at("a/in")).unwrap();
        symlink("../outside", site.at("out")).unwrap();
        let files = site.files.clone();
        let http = Http::new(move |it, reply| files.serve(it, reply.header("Cache-Control", "a")));
        let visitor = Visitor::new(&test_loop(), http);

        let part = visitor.ask("GET /a/in", "Range: bytes=9-\r\n");
        assert!(part.body == bytes[9..] && part.header("Cache-Control") == Some("a"));
        assert_eq!(visitor.get("/a?b").header("Location"), Some("/a/?b"));
        for path in ["/out", "/../outside", "/missing"] {
            let reply = visitor.get(path);
            assert_eq!((reply.status, reply.header("Cache-Control")), (404, None), "{path}");
        }
        assert_eq!(visitor.get("/a/").text(), "index");
        fs::remove_file(site.at("a/index.html")).unwrap();
        assert_eq!(visitor.get("/a/").text(), "index");
        visitor.test.advance(std::time::Duration::from_secs(1));
        assert_eq!(visitor.get("/a/").status, 404);
    });
}
