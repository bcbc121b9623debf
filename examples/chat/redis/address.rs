//! Where Redis is, and how to log in: the value of `--redis`.

use std::io;

use handbell::tls::ClientTls;
use handbell::{Connector, Endpoint};
use percent_encoding::percent_decode_str;
use shared::printable;
use url::Url;

const DEFAULT_PORT: u16 = 6379;

/// Where Redis is, and how to log in. It has no `Debug`, so that the password cannot be printed.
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
        if !text.contains("://") || text.trim_start().starts_with("unix") {
            return Ok(Self { endpoint: text.parse()?, tls_name: None, login: None });
        }
        let url = Url::parse(text).map_err(|cause| bad_url(&cause.to_string()))?;
        // Redis's topics span its databases, so the number makes no difference.
        let is_database = url.path().bytes().skip(1).all(|byte| byte.is_ascii_digit());
        if !matches!(url.scheme(), "redis" | "rediss") {
            return Err(io::Error::other("a URL must start with redis:// or rediss://"));
        } else if !is_database || url.query().or(url.fragment()).is_some() {
            return Err(bad_url("only a database's number can follow the host"));
        }
        let host = url.host_str().unwrap_or_default();
        // As in redis-cli, a login with no colon is a password.
        let (user, password) =
            url.password().map_or(("", url.username()), |it| (url.username(), it));
        let decode = |part| percent_decode_str(part).collect();
        Ok(Self {
            endpoint: format!("{host}:{}", url.port().unwrap_or(DEFAULT_PORT)).parse()?,
            tls_name: (url.scheme() == "rediss").then(|| host.trim_matches(['[', ']']).into()),
            login: (!password.is_empty()).then(|| Login {
                user: decode(if user.is_empty() { "default" } else { user }),
                password: decode(password),
            }),
        })
    }

    /// Under TLS, this reads the system's trusted certificates.
    pub fn connector(&self) -> io::Result<Connector> {
        let connector = Connector::new(&self.endpoint);
        let Some(name) = &self.tls_name else { return Ok(connector) };
        Ok(connector.tls(&ClientTls::from_system_roots()?, name))
    }
}

fn bad_url(cause: &str) -> io::Error {
    io::Error::other(format!("{cause}. In a password, write / as %2F, ? as %3F and # as %23"))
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
            ("redis://:a@b%2Fc:%3f@cache:1/0", "cache:1", Some(("default", "a@b/c:?")), None),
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
