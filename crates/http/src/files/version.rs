//! `Version`: tells a file from those that had its path before, and gives its validators.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use httpdate::HttpDate;

/// How far a file's time can lag behind the clock, since the kernel advances it only at each tick.
const FINE_STEP: Duration = Duration::from_millis(20);
/// As [`FINE_STEP`], for a file system that keeps no fractions of a second. FAT keeps only even seconds.
const COARSE_STEP: Duration = Duration::from_secs(2);
/// The last second that an HTTP date can name, at the end of the year 9999.
const LAST_DATE: u64 = 253_402_300_799;

/// When this process first looked at a file that has no time of its own.
static FIRST_USE: LazyLock<Duration> = LazyLock::new(|| since_1970(SystemTime::now()));

/// What changes when a file is written or replaced.
#[derive(Debug, Hash, PartialEq)]
pub(super) struct Version {
    inode: u64,
    len: u64,
    modified: (i64, i64),
    /// When the inode last changed. Unlike `modified`, a copy cannot keep it and a build cannot set it.
    changed: Duration,
}

impl Version {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self::new(
            metadata.ino(),
            metadata.len(),
            modified,
            (metadata.ctime(), metadata.ctime_nsec()),
        )
    }

    fn new(inode: u64, len: u64, modified: (i64, i64), changed: (i64, i64)) -> Self {
        // An image such as SquashFS stores one time, in whole seconds, and that is the build's
        // choice. The next image may have the same, but it is served by the next process.
        let is_from_build = changed == modified && changed.1 == 0;
        let changed = Duration::new(changed.0.max(0) as u64, changed.1 as u32);
        let changed = if is_from_build { changed.max(*FIRST_USE) } else { changed };
        Self { inode, len, modified, changed }
    }

    /// The file's date: the end of the second in which it changed.
    pub fn date(&self) -> HttpDate {
        http_date(self.changed.as_secs() + 1)
    }

    /// Whether any change after `now` is sure to make a version with a later date.
    pub fn is_settled(&self, now: SystemTime) -> bool {
        let step = if self.changed.subsec_nanos() == 0 { COARSE_STEP } else { FINE_STEP };
        self.changed.as_secs() < since_1970(now).saturating_sub(step).as_secs()
    }

    /// The `Last-Modified` to send. While another version can still get the same date, this is an
    /// earlier one, which matches neither. It is never in the future, as RFC 9110 requires.
    pub fn last_modified(&self, now: SystemTime) -> HttpDate {
        if self.is_settled(now) {
            self.date()
        } else {
            http_date(self.changed.min(since_1970(now)).as_secs())
        }
    }
}

/// A strong entity tag for the file that `identity` stands for: its bytes, or else its version.
pub(super) fn etag(identity: &impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    identity.hash(&mut hasher);
    format!("\"{:016x}\"", hasher.finish())
}

fn since_1970(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

fn http_date(seconds: u64) -> HttpDate {
    (UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_DATE))).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed_at(seconds: i64, nanoseconds: i64) -> Version {
        Version::new(1, 1, (0, 0), (seconds, nanoseconds))
    }

    fn at(milliseconds: u64) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_date_is_not_sent_while_another_version_can_get_it() {
        for (version, last_unsettled) in
            [(changed_at(100, 5), 101_019), (changed_at(100, 0), 102_999)]
        {
            assert_eq!(version.last_modified(at(last_unsettled)), http_date(100));
            assert_eq!(version.last_modified(at(last_unsettled + 1)), http_date(101));
            assert_eq!(version.date(), http_date(101));
        }
    }

    #[test]
    fn a_time_that_a_wrong_clock_has_left_gives_a_valid_date() {
        assert_eq!(changed_at(i64::MAX, 5).last_modified(at(7000)), http_date(7));
        assert_eq!(changed_at(i64::MAX, 5).date(), http_date(LAST_DATE));
        assert_eq!(changed_at(-9, 5).last_modified(at(7000)), http_date(1));
    }

    #[test]
    fn a_file_in_an_image_with_a_fixed_time_is_dated_by_the_process() {
        let in_image = || Version::new(1, 1, (315_532_800, 0), (315_532_800, 0));
        assert!(in_image().changed == *FIRST_USE && in_image() == in_image());
    }
}
