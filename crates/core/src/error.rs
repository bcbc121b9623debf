//! Errors that say what failed.

use std::any::Any;
use std::error::Error;
use std::{fmt, io};

struct Explained {
    what: String,
    cause: io::Error,
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.cause)
    }
}

/// A `main` that returns an error prints this form, so it gives the same sentence as `Display`.
impl fmt::Debug for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.to_string(), f)
    }
}

impl Error for Explained {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.cause)
    }
}

/// Puts what failed in front of an error's text. The result has the kind of `cause`, and has
/// `cause` as its source.
pub fn explain(what: impl fmt::Display, cause: io::Error) -> io::Error {
    io::Error::new(cause.kind(), Explained { what: what.to_string(), cause })
}

/// The message that a panic was given.
pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref().copied()).unwrap_or("(not text)")
}

#[test]
fn the_debug_form_has_the_whole_sentence() {
    let error = explain("cannot start", explain("cannot listen", io::Error::other("no port")));
    assert!(format!("{error:?}").contains("cannot start: cannot listen: no port"));
}

/// An error with the same code or kind, and the same text, since an `io::Error` cannot be cloned.
pub fn copy_error(error: &io::Error) -> io::Error {
    match error.raw_os_error() {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
