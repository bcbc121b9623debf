//! Where Redis is, and how to log in: the value of `--redis`.

use std::io;

use handbell::tls::ClientTls;
use handbell::{Connector, Endpoint};
use percent_encoding::percent_decode_str;
use shared::printable;

const DEFAULT_PORT: u16 = 6379;

/// It has no `Debug`, so that the password cannot be printed.
#[derive(Clone)]
pub struct Redis {
    endpoint: Endpoint,
    /// The name that the server's certificate must have, if TLS is used.
    tls_name: Option<String>,
    pub login: Option<Login>,
}

#[derive(Clone)]
pub struct Login {
    pub user: Vec<u8>,
    pub password: Vec<u8>,
}

impl Redis {
    /// Parses an address or a URL. No error quotes any of the text.
    pub fn parse(text: &str) -> io::Result<Self> {
        let url = text.trim().split_once("://").filter(|(scheme, _)| !scheme.starts_with("unix"));
        let Some((scheme, rest)) = url else {
            return Ok(Self { endpoint: text.parse()?, tls_name: None, login: None });
        };
        let uses_tls = match scheme.to_ascii_lowercase().as_str() {
            "redis" => false,
            "rediss" => true,
            _ => return Err(io::Error::other("a URL must start with redis:// or rediss://")),
        };
        if rest.contains(['?', '#']) {
            let cause = "the URL cannot have options: in a password, write ? as %3F and # as %23";
            return Err(io::Error::other(cause));
        }
        let (login, rest) = match rest.rsplit_once('@') {
            Some((login, rest)) => (Login::parse(login), rest),
            None => (None, rest),
        };
        // Redis's topics span its databases, so the number makes no difference.
        let (address, database) = rest.split_once('/').unwrap_or((rest, ""));
        if !database.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(io::Error::other("only a database's number can follow the host"));
        }
        let (host, endpoint) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, _)) => (host, address.parse()?),
            None => (address, format!("{address}:{DEFAULT_PORT}").parse()?),
        };
        let tls_name = uses_tls.then(|| host.trim_matches(['[', ']']).into());
        Ok(Self { endpoint, tls_name, login })
    }

    /// Under TLS, this reads the system's trusted certificates.
    pub fn connector(&self) -> io::Result<Connector> {
        let connector = Connector::new(&self.endpoint);
        let Some(name) = &self.tls_name else { return Ok(connector) };
        Ok(connector.tls(&ClientTls::from_system_roots()?, name))
    }
}

impl Login {
    /// As in redis-cli, text with no colon is a password.
    fn parse(text: &str) -> Option<Self> {
        let (user, password) = text.split_once(':').unwrap_or(("", text));
        let decode = |part| percent_decode_str(part).collect();
        (!user.is_empty() || !password.is_empty()).then(|| Self {
            user: decode(if user.is_empty() { "default" } else { user }),
            password: decode(password),
        })
    }
}

/// Explains an error reply. Redis quotes the arguments of a command that it does not know, and the
/// password may be among them, so those are left out.
pub fn refusal(reply: &[u8]) -> io::Error {
    let reply = printable(reply);
    let reply = reply.split(", with args").next().unwrap_or_default();
    let cause = match reply.split(' ').next() {
        Some("WRONGPASS") => "the user or the password in --redis is wrong. ",
        Some("NOAUTH") => "a password is needed, as in --redis redis://:PASSWORD@HOST. ",
        _ => "",
    };
    io::Error::other(format!("{cause}Redis says: {reply}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_an_address_a_login_and_a_name_for_tls() {
        for (url, address, login, tls_name) in [
            ("cache:1", "cache:1", None, None),
            ("unix:///run/redis", "unix:///run/redis", None, None),
            (" Redis://cache/\n", "cache:6379", None, None),
            ("redis://:@cache", "cache:6379", None, None),
            ("redis://bell@cache", "cache:6379", Some(("default", "bell")), None),
            ("redis://:a@b/c:%3f@cache:1/0", "cache:1", Some(("default", "a@b/c:?")), None),
            ("REDISS://j%6F:%25@[::1]", "[::1]:6379", Some(("jo", "%")), Some("::1")),
            ("rediss://cache:1/15", "cache:1", None, Some("cache")),
        ] {
            let redis = Redis::parse(url).unwrap();
            assert_eq!(redis.endpoint, Endpoint::from(address), "{url}");
            assert_eq!(redis.tls_name.as_deref(), tls_name, "{url}");
            let expected = login.map(|(user, password)| (user.into(), password.into()));
            assert_eq!(redis.login.map(|it| (it.user, it.password)), expected, "{url}");
        }
    }
}
