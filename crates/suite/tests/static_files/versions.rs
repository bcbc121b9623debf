//! A validator of one version of a file never passes for another's.

use std::fs::{self, File};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use suite::pattern;

use crate::site::*;
use suite::http::Response;

const NAMES: [&str; 2] = ["small", "large"];

fn contents(name: &str, seed: u64) -> Vec<u8> {
    pattern(seed, if name == "small" { 100 } else { LARGE })
}

/// Renames new files of the same lengths over the old ones, and returns the replies for them.
fn deploy(site: &Site, seed: u64, time: SystemTime) -> [Response; 2] {
    NAMES.map(|name| {
        site.write("next", contents(name, seed));
        File::open(site.at("next")).unwrap().set_modified(time).unwrap();
        fs::rename(site.at("next"), site.at(name)).unwrap();
        site.visit().get(&format!("/{name}"))
    })
}

fn settled(site: &Site) -> [Response; 2] {
    NAMES.map(|name| site.settled(&format!("/{name}")))
}

/// Checks that a client which has the replies `old` is sent the whole of the files of `seed`.
#[track_caller]
fn assert_outdated(site: &Site, old: &[Response; 2], seed: u64) {
    for (name, old) in NAMES.into_iter().zip(old) {
        for (condition, validator) in [
            ("If-Modified-Since", "Last-Modified"),
            ("If-None-Match", "ETag"),
            ("Range: bytes=9-\r\nIf-Range", "Last-Modified"),
            ("Range: bytes=9-\r\nIf-Range", "ETag"),
        ] {
            let header = format!("{condition}: {}\r\n", old.header(validator).unwrap());
            let reply = site.visit().ask(&format!("GET /{name}"), &header);
            assert!(reply.status == 200 && reply.body == contents(name, seed), "{name} {header}");
        }
    }
}

#[test]
fn a_builds_fixed_date_does_not_hide_a_new_file() {
    // These are 1970, the first date that a zip file can hold, and a commit's date.
    let times = [0, 315_532_800, 1_700_000_000].map(|it| UNIX_EPOCH + Duration::from_secs(it));
    let sites = times.map(|time| (Site::new(&[]), time));
    for (site, time) in &sites {
        deploy(site, 1, *time);
    }
    let old = sites.each_ref().map(|(site, _)| settled(site));
    for ((site, time), old) in sites.iter().zip(&old) {
        deploy(site, 2, *time);
        assert_outdated(site, old, 2);
    }
    for ((site, _), old) in sites.iter().zip(&old) {
        settled(site);
        assert_outdated(site, old, 2);
    }
}

#[test]
fn a_file_that_is_replaced_within_a_second_is_sent_again() {
    let site = Site::new(&[]);
    // Most of these fall within one second, whenever the first of them comes.
    let replies = [1, 2, 3, 4].map(|seed| deploy(&site, seed, SystemTime::now()));
    replies[..3].iter().for_each(|old| assert_outdated(&site, old, 4));
    settled(&site);
    replies[..3].iter().for_each(|old| assert_outdated(&site, old, 4));
}

#[test]
fn a_rollback_to_an_older_directory_is_sent_again() {
    let site = Site::new(&[]);
    deploy(&site, 1, UNIX_EPOCH);
    settled(&site);
    fs::rename(site.beside("root"), site.beside("first")).unwrap();
    deploy(&site, 2, UNIX_EPOCH);
    let second = settled(&site);
    fs::rename(site.beside("root"), site.beside("second")).unwrap();
    fs::rename(site.beside("first"), site.beside("root")).unwrap();
    assert_outdated(&site, &second, 1);
}

#[test]
fn copies_of_a_small_file_have_the_same_tag() {
    let [one, two] = [(); 2].map(|()| Site::new(&[("a", b"text")]).visit().get("/a"));
    assert!(one.header("ETag").is_some() && one.header("ETag") == two.header("ETag"));
}
