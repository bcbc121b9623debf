//! Decides which pages may open a WebSocket. A browser sends its cookies whichever site asks, so
//! this check is all that keeps other sites from acting as the user.

use crate::config::Origins;

pub(super) fn is_allowed(origin: &[u8], host: Option<&str>, others: &Origins) -> bool {
    let Origins::Named(named) = others else { return true };
    let Ok(origin) = str::from_utf8(origin) else { return false };
    let Some((scheme, authority)) = origin.split_once("://") else {
        return named.iter().any(|name| name == origin);
    };
    let is_same = |other| {
        without_default_port(scheme, authority)
            .eq_ignore_ascii_case(without_default_port(scheme, other))
    };
    let mut named = named.iter().filter_map(|name| name.split_once("://"));
    host.is_some_and(is_same)
        || named.any(|(other, authority)| other.eq_ignore_ascii_case(scheme) && is_same(authority))
}

fn without_default_port<'a>(scheme: &str, authority: &'a str) -> &'a str {
    let port = if scheme.eq_ignore_ascii_case("https") { ":443" } else { ":80" };
    authority.strip_suffix(port).unwrap_or(authority)
}
