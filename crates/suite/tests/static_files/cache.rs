//! How soon a change is noticed, and what a loop keeps meanwhile.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::time::Duration;

use handbell_core::driver::next_timer;
use suite::pattern;

use crate::site::*;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_file_that_is_replaced_or_removed_is_noticed_within_a_second() {
    suite::needs!(Proc);
    for len in [100, LARGE] {
        let [old, new] = [1, 2].map(|seed| pattern(seed, len));
        let site = Site::new(&[("a", &old), ("next", &new)]);
        let visitor = site.visit();
        let first = visitor.get("/a");

        // The new file has the same length and time, as builds that can be reproduced give it.
        let time = fs::metadata(site.at("a")).unwrap().modified().unwrap();
        File::open(site.at("next")).unwrap().set_modified(time).unwrap();
        fs::rename(site.at("next"), site.at("a")).unwrap();
        assert!(visitor.get("/a") == first, "it was not cached");
        visitor.test.advance(SECOND);
        let unless_same = format!("If-None-Match: {}\r\n", first.header("ETag").unwrap());
        assert!(visitor.ask("GET /a", &unless_same).body == new);

        fs::remove_file(site.at("a")).unwrap();
        visitor.test.advance(SECOND);
        assert_eq!((visitor.get("/a").status, site.open_files()), (404, 0));
        site.write("a", &old);
        assert!(visitor.get("/a").body == old);
    }
}

#[test]
fn steady_requests_do_not_put_off_noticing_a_swapped_root() {
    for len in [100, LARGE] {
        let [old, new] = [1, 2].map(|seed| pattern(seed, len));
        let site = Site::new(&[("a", &old)]);
        let visitor = site.visit();
        let after_a_second = || {
            for _ in 0..10 {
                visitor.get("/a");
                visitor.test.advance(SECOND / 10);
            }
            visitor.get("/a")
        };
        assert!(after_a_second().body == old);
        fs::rename(site.beside("root"), site.beside("old")).unwrap();
        assert_eq!(after_a_second().status, 503);
        site.write("a", &new);
        assert!(after_a_second().body == new);
    }
}

#[test]
fn a_new_connection_sees_a_change_at_once() {
    let site = Site::new(&[("a", b"old")]);
    let first = site.visit();
    assert_eq!(first.get("/a").text(), "old");
    site.write("a", "new");
    assert_eq!(Visitor::new(&first.test, handler(&site.files)).get("/a").text(), "new");
    assert_eq!(first.get("/a").text(), "new");
}

#[test]
fn an_open_file_that_is_written_in_place_is_not_sent_with_its_old_length() {
    let site = Site::new(&[]);
    let visitor = site.visit();
    for (seed, len) in [LARGE, LARGE + 1000, LARGE / 2, 0].into_iter().enumerate() {
        let bytes = pattern(seed as u64, len);
        site.write("a", &bytes);
        visitor.test.advance(SECOND / 100);
        assert!(visitor.get("/a").body == bytes, "{len}");
    }
}

#[test]
fn descriptors_are_bounded_and_an_unused_cache_leaves_nothing() {
    suite::needs!(Proc);
    let (site, bytes) = (Site::new(&[]), pattern(1, LARGE));
    let visitor = site.visit();
    for number in 0..70 {
        site.write(&number.to_string(), &bytes);
        assert!(visitor.get(&format!("/{number}")).body == bytes);
    }
    assert_eq!(site.open_files(), 64);

    // Files that have gone stale make room for another.
    visitor.test.advance(SECOND);
    visitor.get("/69");
    assert_eq!(site.open_files(), 1);

    visitor.client.reset();
    visitor.test.advance(10 * SECOND);
    assert_eq!((site.open_files(), visitor.test.with(|cx| next_timer(cx))), (0, None));
}

#[test]
fn entries_and_bytes_are_bounded() {
    // Each path to a file has an entry of its own, and links give one file many paths.
    let path = |number: usize| {
        let step = |bit: u32| if number >> bit & 1 == 1 { "/1" } else { "/0" };
        (0..13).map(step).collect::<String>() + "/a"
    };
    for (len, asked, kept) in [(1, 4200, 4096..=4096), (16_000, 600, 480..=(8 << 20) / 16_000)] {
        let site = Site::new(&[("a", &pattern(1, len))]);
        ["0", "1"].iter().for_each(|name| symlink(".", site.at(name)).unwrap());
        let visitor = site.visit();
        let served = || (0..asked).filter(|&it| visitor.get(&path(it)).status == 200).count();
        assert_eq!(served(), asked);
        fs::remove_file(site.at("a")).unwrap();
        let cached = served();
        assert!(kept.contains(&cached), "{cached} files of {len} bytes were kept");
    }
}
