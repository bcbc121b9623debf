//! Decides what a request's preconditions and range ask for, as RFC 9110 sections 13 and 14 say.

use std::ops::Range;

use httpdate::HttpDate;

use super::syntax::{parse_content_length, tokens};

/// What is known of the file that a request is for.
pub(crate) struct Validators {
    /// A strong entity tag, with its quotes and with no comma in it.
    pub etag: String,
    pub modified: HttpDate,
    pub len: u64,
}

/// The answer that a request should get.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Verdict {
    Whole,
    Part(Range<u64>),
    NotModified,
    PreconditionFailed,
    RangeNotSatisfiable,
}

/// A header that makes sense only once in a request.
#[derive(Clone, Copy, Default)]
enum Single<'a> {
    #[default]
    Absent,
    Once(&'a [u8]),
    Repeated,
}

impl<'a> Single<'a> {
    fn add(&mut self, value: &'a [u8]) {
        *self = if matches!(self, Self::Absent) { Self::Once(value) } else { Self::Repeated };
    }

    fn date(self) -> Option<HttpDate> {
        let Self::Once(value) = self else { return None };
        str::from_utf8(value).ok()?.parse().ok()
    }
}

/// Whether a header with this name may change the [`Verdict`].
#[inline]
pub(crate) fn is_condition(name: &str) -> bool {
    name.as_bytes().get(..3).is_some_and(|start| start.eq_ignore_ascii_case(b"if-"))
        || name.eq_ignore_ascii_case("range")
}

/// Judges the headers of a `GET`, or those of a `HEAD` without its `Range`.
pub(crate) fn evaluate<'a>(
    headers: impl Iterator<Item = (&'a str, &'a [u8])>,
    file: &Validators,
) -> Verdict {
    let etag = file.etag.as_bytes();
    let (mut if_match, mut if_none_match) = (None, None);
    let [mut modified_since, mut unmodified_since, mut if_range, mut range] = [Single::Absent; 4];
    for (name, value) in headers {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        if is("if-none-match") {
            let is_weak_match = |tag: &[u8]| tag.strip_prefix(b"W/").unwrap_or(tag) == etag;
            *if_none_match.get_or_insert(false) |=
                value == b"*" || tokens(value).any(is_weak_match);
        } else if is("if-match") {
            *if_match.get_or_insert(false) |= value == b"*" || tokens(value).any(|tag| tag == etag);
        } else if is("if-modified-since") {
            modified_since.add(value);
        } else if is("if-unmodified-since") {
            unmodified_since.add(value);
        } else if is("if-range") {
            if_range.add(value);
        } else if is("range") {
            range.add(value);
        }
    }

    if if_match.or_else(|| unmodified_since.date().map(|date| file.modified <= date)) == Some(false)
    {
        return Verdict::PreconditionFailed;
    }
    // A rollback brings back an older file, so a later date does not show that a copy is current.
    if if_none_match.unwrap_or_else(|| modified_since.date() == Some(file.modified)) {
        return Verdict::NotModified;
    }
    let Single::Once(range) = range else { return Verdict::Whole };
    let is_current = match if_range {
        Single::Absent => true,
        Single::Once(value) => value == etag || if_range.date() == Some(file.modified),
        Single::Repeated => false,
    };
    is_current.then(|| select_range(range, file.len)).flatten().unwrap_or(Verdict::Whole)
}

/// Returns `None` for a `Range` that is to be ignored: one that is malformed, has another unit or
/// lists several ranges, and any for an empty file.
fn select_range(value: &[u8], len: u64) -> Option<Verdict> {
    let (unit, list) = value.split_at_checked("bytes=".len())?;
    let mut ranges = tokens(list);
    let only = ranges.next()?;
    if !unit.eq_ignore_ascii_case(b"bytes=") || ranges.next().is_some() || len == 0 {
        return None;
    }
    let number = |digits| parse_content_length(digits).ok();
    let dash = memchr::memchr(b'-', only)?;
    let range = match (&only[..dash], &only[dash + 1..]) {
        ([], suffix) => len.saturating_sub(number(suffix)?)..len,
        (first, []) => number(first)?..len,
        (first, last) => {
            let first = number(first)?;
            first..number(last).filter(|&last| last >= first)?.min(len - 1) + 1
        }
    };
    Some(if range.is_empty() { Verdict::RangeNotSatisfiable } else { Verdict::Part(range) })
}

#[cfg(test)]
mod tests {
    use super::Verdict::*;
    use super::*;

    const BEFORE: &str = "Sun, 06 Nov 1994 08:49:36 GMT";
    const THEN: &str = "Sun, 06 Nov 1994 08:49:37 GMT";
    const AFTER: &str = "Sun, 06 Nov 1994 08:49:38 GMT";
    const TAG: &str = "\"a\"";

    #[track_caller]
    fn check(headers: &[(&str, &str)], expected: Verdict) {
        let file = Validators { etag: TAG.into(), modified: THEN.parse().unwrap(), len: 10 };
        assert!(headers.iter().all(|(name, _)| is_condition(name)));
        let lines = headers.iter().map(|(name, value)| (*name, value.as_bytes()));
        assert_eq!(evaluate(lines, &file), expected, "{headers:?}");
    }

    #[test]
    fn if_none_match_compares_weakly_and_if_match_strongly() {
        for (list, none_match, matching) in [
            (TAG, NotModified, Whole),
            ("*", NotModified, Whole),
            ("\"b\" , \"a\"", NotModified, Whole),
            ("W/\"a\"", NotModified, PreconditionFailed),
            ("\"b,*,c\"", Whole, PreconditionFailed),
            ("a", Whole, PreconditionFailed),
        ] {
            check(&[("If-None-Match", list)], none_match);
            check(&[("if-match", list)], matching);
        }
        check(&[("If-None-Match", TAG), ("If-None-Match", "\"b\"")], NotModified);
    }

    #[test]
    fn a_date_counts_only_if_it_is_valid_and_alone() {
        for (date, modified, unmodified) in [
            (BEFORE, Whole, PreconditionFailed),
            (THEN, NotModified, Whole),
            (AFTER, Whole, Whole),
            ("Sunday, 06-Nov-94 08:49:37 GMT", NotModified, Whole),
            ("Sun Nov  6 08:49:36 1994", Whole, PreconditionFailed),
            ("yesterday", Whole, Whole),
        ] {
            check(&[("If-Modified-Since", date)], modified);
            check(&[("If-Unmodified-Since", date)], unmodified);
        }
        check(&[("If-Modified-Since", THEN); 2], Whole);
    }

    #[test]
    fn tags_come_before_dates_and_preconditions_before_the_range() {
        check(&[("If-None-Match", "\"b\""), ("If-Modified-Since", THEN)], Whole);
        check(&[("If-Match", TAG), ("If-Unmodified-Since", BEFORE)], Whole);
        check(&[("If-None-Match", TAG), ("If-Match", "\"b\"")], PreconditionFailed);
        check(&[("Range", "bytes=99-"), ("If-None-Match", TAG)], NotModified);
    }

    #[test]
    fn if_range_needs_an_exact_and_strong_match() {
        for current in [TAG, THEN] {
            check(&[("Range", "bytes=1-2"), ("If-Range", current)], Part(1..3));
        }
        for other in ["W/\"a\"", "\"b\"", "*", "", BEFORE, AFTER] {
            check(&[("Range", "bytes=99-"), ("If-Range", other)], Whole);
        }
    }

    #[test]
    fn one_range_is_cut_to_the_file_and_any_other_is_ignored() {
        let huge = "9".repeat(30);
        for (range, verdict) in [
            ("bytes=0-0", Part(0..1)),
            ("BYTES=3-", Part(3..10)),
            ("bytes=-3,", Part(7..10)),
            ("bytes=-11", Part(0..10)),
            (&format!("bytes=9-{huge}"), Part(9..10)),
            ("bytes=10-", RangeNotSatisfiable),
            ("bytes=10-20", RangeNotSatisfiable),
            ("bytes=-0", RangeNotSatisfiable),
            (&format!("bytes={huge}-"), RangeNotSatisfiable),
        ] {
            check(&[("Range", range)], verdict);
        }
        for range in
            ["", "bytes=", "bytes=-", "bytes=2-1", "bytes=0-1,3-4", "bytes=+1-", "lines=0-1"]
        {
            check(&[("Range", range)], Whole);
        }
        assert_eq!(select_range(b"bytes=-1", 0), None);
    }
}
