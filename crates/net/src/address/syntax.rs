//! Parses the text of an endpoint, and names what is wrong with it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::path::Path;

use super::Address;
use super::endpoint::Target;

const EXPECTED: &str = "expected HOST:PORT, with a port up to 65535, or unix:PATH";
const CREDENTIALS: &str = "an address cannot have a user name or a password: give only HOST:PORT";
const URL: &str = "expected HOST:PORT, and not a URL: leave out the scheme and any path";
const UNIX_URL: &str = "expected unix:PATH, and not a URL with a user name, a password or options";
const NO_PATH: &str = "the path is missing after unix:";
const BARE_PATH: &str = "expected HOST:PORT, or unix: in front of a socket's path";
const NO_HOST: &str =
    "the host is missing: use 127.0.0.1 for this machine, or 0.0.0.0 or [::] for every interface";
const STAR: &str = "* is not a host: use 0.0.0.0 or [::] for every interface";
const IPV6: &str = "an IPv6 address needs brackets and a port, as in [::1]:2007";
const BRACKETS: &str = "only an IPv6 address goes in brackets, as in [::1]:2007";
const IPV4: &str = "an IPv4 address has four numbers, each up to 255";
const WHITE_SPACE: &str = "there is white space inside the address";
const NOT_ASCII: &str = "a host name must be ASCII: give an international name in its xn-- form";
const HOST_NAME: &str = "a host name can have only letters, digits, hyphens, underscores and dots";

/// Parses `HOST:PORT` or `unix:PATH`. The error is the cause.
pub(super) fn parse(text: &str) -> Result<Target, &'static str> {
    if let Some(path) = text.trim_start().strip_prefix("unix:") {
        return parse_path(path);
    }
    let text = text.trim();
    if let Ok(inet) = text.parse() {
        return Ok(Target::Known(Address::inet(inet)));
    }
    let host_and_port =
        text.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let parsed = host_and_port.map_or(Err(EXPECTED), |(host, port)| parse_host(host, port));
    // These slips explain the whole text better than a complaint about its host or its port.
    parsed.map_err(|cause| match text {
        _ if is_path(text) => BARE_PATH,
        _ if text.contains('@') => CREDENTIALS,
        _ if text.contains('/') => URL,
        _ if text.contains(char::is_whitespace) => WHITE_SPACE,
        _ if is_ipv6(without_brackets(text).unwrap_or(text)) => IPV6,
        _ => cause,
    })
}

fn parse_path(path: &str) -> Result<Target, &'static str> {
    // Every byte of an abstract name counts, including any white space at its end.
    let path = if path.starts_with('\0') { path } else { path.trim_end() };
    // Some clients take `unix://user:password@/path` and `unix:///path?password=secret`.
    let has_url_parts =
        |rest: &str| rest.contains('?') || (rest.contains('@') && !rest.starts_with('/'));
    match path {
        "" => Err(NO_PATH),
        _ if path.strip_prefix("//").is_some_and(has_url_parts) => Err(UNIX_URL),
        _ => Ok(Target::Known(Address::unix(Path::new(path)))),
    }
}

/// Parses a host whose port is known. White space is not removed, because the host may come from a
/// peer, and the caller may have compared it with a list of forbidden ones.
pub(super) fn parse_host(host: &str, port: u16) -> Result<Target, &'static str> {
    let unbracketed = without_brackets(host);
    let host = unbracketed.unwrap_or(host);
    if unbracketed.is_some() && !is_ipv6(host) {
        return Err(BRACKETS);
    }
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(Target::Known(Address::inet(SocketAddr::new(ip, port))));
    }
    match host {
        "" => Err(NO_HOST),
        "*" => Err(STAR),
        _ if is_bad_ipv4(host) => Err(IPV4),
        // The resolver turns the zone of an IPv6 address into an interface's number.
        _ if is_name(host) || is_ipv6(host) => Ok(Target::Named { host: host.into(), port }),
        _ if host.contains('@') => Err(CREDENTIALS),
        _ if host.contains('/') => Err(URL),
        _ if host.contains(char::is_whitespace) => Err(WHITE_SPACE),
        _ if host.contains(['[', ']']) => Err(BRACKETS),
        _ if host.contains(':') => Err(EXPECTED),
        _ if !host.is_ascii() => Err(NOT_ASCII),
        _ => Err(HOST_NAME),
    }
}

fn without_brackets(host: &str) -> Option<&str> {
    host.strip_prefix('[')?.strip_suffix(']')
}

fn is_path(text: &str) -> bool {
    ["/", "./", "../"].iter().any(|start| text.starts_with(start))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_char)
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Whether this is an IPv6 address, with or without a zone such as `%eth0`.
fn is_ipv6(host: &str) -> bool {
    let zoned = host.split_once('%').filter(|(_, zone)| is_name(zone));
    zoned.map_or(host, |(ip, _)| ip).parse::<Ipv6Addr>().is_ok()
}

/// Whether this was meant as an IPv4 address, and cannot be one. Short forms such as `127.1` are
/// left to the resolver, which accepts them.
fn is_bad_ipv4(host: &str) -> bool {
    let Ok(numbers) = host.split('.').map(str::parse).collect::<Result<Vec<u64>, _>>() else {
        return false;
    };
    numbers.len() > 4 || (numbers.len() == 4 && numbers.iter().any(|&number| number > 255))
}
