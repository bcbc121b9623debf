//! What a reply's headers mean when one set of them is combined with another.

use super::syntax::has_token;

/// The headers that say what a body is, or for how long it may be cached.
const OF_CONTENT: [&str; 14] = [
    "cache-control",
    "cdn-cache-control",
    "content-digest",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-location",
    "content-range",
    "content-type",
    "etag",
    "expires",
    "last-modified",
    "repr-digest",
    "surrogate-control",
];

/// Whether a header with this name is sent beside earlier ones, and not in their place.
pub(crate) fn adds_up(name: &[u8]) -> bool {
    name.eq_ignore_ascii_case(b"set-cookie") || name.eq_ignore_ascii_case(b"vary")
}

/// The value that a header has on an error or a redirect, which is sent in place of the body that
/// the header was set for. `None` leaves the header off.
pub(crate) fn value_without_content<'a>(name: &[u8], value: &'a [u8]) -> Option<&'a [u8]> {
    let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
    // A reply that was to be kept out of shared caches may still have a cookie.
    if is("cache-control")
        && ["no-store", "no-cache", "private"].iter().any(|it| has_token(value, it))
    {
        return Some(b"no-store");
    }
    (!OF_CONTENT.into_iter().any(is)).then_some(value)
}
