//! Turns the path of a request into the path of a file, and gives that file's one URL.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{
    AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode_str, percent_encode, utf8_percent_encode,
};

const INDEX: &str = "index.html";
/// The bytes that RFC 3986, section 3.3, does not allow in a name. Clients leave these escaped and
/// the others bare when they follow a redirect, so a redirect to this spelling cannot loop.
const ESCAPED_IN_NAME: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b'=')
    .remove(b':')
    .remove(b'@');
/// What a request's query may hold, but a browser would misread in `Location`.
const ESCAPED_IN_QUERY: &AsciiSet = &CONTROLS.add(b'\\').add(b'#');

/// What becomes of a path in which a name starts with a dot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DotFiles {
    Hidden,
    Served,
}

/// The file that a request asks for.
///
/// Invariant: two targets with the same `path` and mount have the same `url`. That URL never starts
/// with two slashes or has a backslash, so a browser cannot take it for another host's.
#[derive(Debug, PartialEq)]
pub(super) struct Target {
    /// The path from the root. None of its names is `.` or `..`.
    path: PathBuf,
    url: String,
}

impl Target {
    /// Reads a request's path, in any spelling. `mount` is a result of [`mount_path`]. This gives
    /// `None` if the path is outside the mount or must not be served.
    pub fn parse(request_path: &str, mount: &str, dot_files: DotFiles) -> Option<Self> {
        let normal = normalize_escapes(request_path);
        let rest = normal.strip_prefix(mount)?;
        if !(rest.is_empty() || rest.starts_with('/')) || rest.starts_with("//") {
            return None;
        }
        let (mut path, mut url) = (PathBuf::new(), mount.to_owned());
        for name in rest.split('/').filter(|name| !name.is_empty()) {
            let bytes: Vec<u8> = percent_decode_str(name).collect();
            let is_dot_file = name.starts_with('.') && name != ".well-known";
            if matches!(name, "." | "..")
                || bytes.iter().any(|byte| matches!(byte, b'/' | 0))
                || (is_dot_file && dot_files == DotFiles::Hidden)
            {
                return None;
            }
            path.push(OsString::from_vec(bytes));
            url.extend(["/", name]);
        }
        if rest.ends_with('/') {
            path.push(INDEX);
            url.push('/');
        } else if path.ends_with(INDEX) {
            url.truncate(url.len() - INDEX.len());
        }
        Some(Self { path, url })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The only request path under which the file is served.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The index file that the request would have asked for with a slash at its end, if it has none.
    pub fn index(&self) -> Option<PathBuf> {
        (!self.url.ends_with('/')).then(|| self.path.join(INDEX))
    }

    /// The `Content-Type` that the file's extension stands for.
    pub fn content_type(&self) -> String {
        let kind = mime_guess::from_path(&self.path).first_raw();
        let kind = kind.unwrap_or("application/octet-stream");
        let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
        [kind, charset].concat()
    }
}

/// Escapes exactly the bytes of each name that need it, with upper-case digits.
fn normalize_escapes(path: &str) -> String {
    let normalize = |name| {
        let bytes: Vec<u8> = percent_decode_str(name).collect();
        percent_encode(&bytes, ESCAPED_IN_NAME).to_string()
    };
    path.split('/').map(normalize).collect::<Vec<_>>().join("/")
}

/// What the URLs under `prefix` start with: nothing, or a path with no slash at its end.
pub(super) fn mount_path(prefix: &str) -> String {
    let names = prefix.split('/').filter(|name| !name.is_empty());
    names.map(|name| format!("/{}", normalize_escapes(name))).collect()
}

/// The `Location` of a redirect to `url` that keeps the request's query.
pub(super) fn location(url: &str, query: Option<&str>) -> String {
    match query {
        Some(query) => format!("{url}?{}", utf8_percent_encode(query, ESCAPED_IN_QUERY)),
        None => url.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_spelling_of_a_file_has_the_same_url_which_is_its_own_target() {
        let pieces =
            ["/", "a", "%61", ".", "%2e", "%2F", "%", "%25", "é", "%c3%A9", "\\", "%5C", INDEX];
        let mut urls = HashMap::new();
        for number in 0..pieces.len().pow(4) {
            let piece = |place| pieces[number / pieces.len().pow(place) % pieces.len()];
            let spelling = format!("/{}", (0..4).map(piece).collect::<String>());
            let Some(target) = Target::parse(&spelling, "", DotFiles::Served) else { continue };
            let url = urls.entry(target.path.clone()).or_insert_with(|| target.url.clone());
            assert_eq!(*url, target.url, "{spelling}");
            assert!(url.starts_with('/') && !url.contains("//") && !url.contains('\\'), "{url}");
            assert_eq!(Target::parse(url, "", DotFiles::Served), Some(target), "{spelling}");
        }
        assert!(urls.len() > 1000, "{}", urls.len());
    }
}
