//! `Method`: the first word of a request.

use std::fmt;

/// A request's method, in the letter case in which it was sent. The constants work as patterns.
///
/// ```
/// use handbell::http::Method;
///
/// fn only_reads(method: Method) -> bool {
///     matches!(method, Method::GET | Method::HEAD) || method.as_str() == "PROPFIND"
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Method<'a>(pub(crate) &'a str);

macro_rules! methods {
    ($($name:ident)*) => {$(
        #[doc = concat!("`", stringify!($name), "`")]
        pub const $name: Self = Self(stringify!($name));
    )*};
}

impl<'a> Method<'a> {
    methods!(GET HEAD POST PUT DELETE OPTIONS PATCH);

    /// The name.
    #[must_use]
    pub fn as_str(self) -> &'a str {
        self.0
    }
}

impl fmt::Display for Method<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
