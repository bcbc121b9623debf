//! Turns the path of a request into the path of a file.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::Request;

const INDEX: &str = "index.html";
/// What a request's target may hold, but a browser would misread in `Location`.
const UNSAFE_IN_LOCATION: &AsciiSet = &CONTROLS.add(b'\\').add(b'#');

/// What becomes of a path in which a name starts with a dot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DotFiles {
    Hidden,
    Served,
}

/// What a request asks for, as a relative path. It may still have `..` in it.
#[derive(Debug, PartialEq)]
pub(super) struct Target {
    path: PathBuf,
    /// The request ended in a slash, so `path` is that of an index file.
    is_index: bool,
}

impl Target {
    /// `rest` is what follows the mount's prefix. This gives `None` if it must not be served.
    pub fn parse(rest: &str, dot_files: DotFiles) -> Option<Self> {
        let bytes: Vec<u8> = percent_decode_str(rest.get(1..).unwrap_or_default()).collect();
        let is_dot_file =
            |name: &[u8]| name.starts_with(b".") && !matches!(name, b"." | b".." | b".well-known");
        let is_hidden =
            dot_files == DotFiles::Hidden && bytes.split(|&byte| byte == b'/').any(is_dot_file);
        if is_hidden || bytes.starts_with(b"/") || bytes.contains(&0) {
            return None;
        }
        let (mut path, is_index) = (PathBuf::from(OsString::from_vec(bytes)), rest.ends_with('/'));
        if is_index {
            path.push(INDEX);
        }
        Some(Self { path, is_index })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The index file that the request would have asked for with a slash at its end, if it has none.
    pub fn index(&self) -> Option<PathBuf> {
        (!self.is_index).then(|| self.path.join(INDEX))
    }

    /// The `Content-Type` that the file's extension stands for.
    pub fn content_type(&self) -> String {
        let kind = mime_guess::from_path(&self.path).first_raw();
        let kind = kind.unwrap_or("application/octet-stream");
        let charset = if kind.starts_with("text/") { "; charset=utf-8" } else { "" };
        [kind, charset].concat()
    }
}

/// The request's path with a slash added, and its query. [`Target::parse`] refuses a path that starts
/// with two slashes, so a browser cannot take this for `//host` and leave the site.
pub(super) fn with_slash(request: &Request) -> String {
    let query = request.query().map(|query| format!("?{query}")).unwrap_or_default();
    utf8_percent_encode(&format!("{}/{query}", request.path()), UNSAFE_IN_LOCATION).to_string()
}
