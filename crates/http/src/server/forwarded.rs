//! Finds the client's address in the header that a reverse proxy adds.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use handbell_net::{Address, IpNetwork};

use super::{Http, Reply};
use crate::proto::head::Head;

/// The header in which your proxy names the client. See [`Http::trust_proxies`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ForwardedHeader {
    /// `Forwarded`, of RFC 7239.
    Forwarded,
    /// `X-Forwarded-For`, which is what nginx's `$proxy_add_x_forwarded_for` is for.
    XForwardedFor,
}

pub(crate) struct TrustedProxies {
    header: ForwardedHeader,
    networks: Vec<IpNetwork>,
}

impl<F> Http<F> {
    /// Believes what the proxies in `networks` say of the client in `header`. That then shows in
    /// [`Reply::client_addr`] and the access log. By default no header is believed.
    ///
    /// The client is the last address in the header that is not a trusted proxy, so a client gains nothing by
    /// sending that header itself. A peer on a Unix socket counts as 127.0.0.1.
    ///
    /// ```
    /// use handbell::http::{ForwardedHeader, Http};
    /// use handbell::testing::TestLoop;
    ///
    /// let http = Http::new(|_, reply| {
    ///     let client = reply.client_addr().to_string();
    ///     reply.text(client);
    /// });
    /// let http = http.trust_proxies(ForwardedHeader::XForwardedFor, ["10.0.0.0/8".parse()?]);
    /// let proxy = TestLoop::new().connect_from(([10, 0, 0, 1], 4000).into(), http);
    /// proxy.send("GET / HTTP/1.1\r\nHost: here\r\nX-Forwarded-For: 203.0.113.9, 192.0.2.7\r\n\r\n");
    /// assert!(proxy.take_text().ends_with("\r\n192.0.2.7:0"));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn trust_proxies(
        mut self,
        header: ForwardedHeader,
        networks: impl IntoIterator<Item = IpNetwork>,
    ) -> Self {
        self.session.exchange.extras().proxies =
            Some(TrustedProxies { header, networks: networks.into_iter().collect() });
        self
    }
}

impl Reply<'_> {
    /// Who sent this request: the address that a [trusted proxy](Http::trust_proxies) has named, or else the
    /// connection's peer. Its port is 0 if the proxy gave none.
    #[must_use]
    pub fn client_addr(&self) -> &Address {
        let forwarded = self.exchange.extras.as_ref().and_then(|extras| extras.client.as_ref());
        forwarded.unwrap_or(self.conn.peer_addr())
    }
}

impl TrustedProxies {
    fn trusts(&self, ip: IpAddr) -> bool {
        self.networks.iter().any(|network| network.contains(ip))
    }

    /// `None` if the peer is not trusted, or has named nobody. Each proxy appends its own peer, so the
    /// entries are read from the last, and only for as long as their authors are trusted.
    pub fn client(&self, peer: &Address, head: &Head) -> Option<Address> {
        let name = match self.header {
            ForwardedHeader::Forwarded => "forwarded",
            ForwardedHeader::XForwardedFor => "x-forwarded-for",
        };
        let lists =
            head.headers.iter().rev().filter(|header| header.name.eq_ignore_ascii_case(name));
        let mut entries = lists.flat_map(|header| from_the_last(header.value, b','));
        let (mut author, mut client) =
            (peer.as_inet().map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip()), None);
        while self.trusts(author)
            && let Some(named) = entries.next().and_then(|entry| self.parse(entry))
        {
            (author, client) = (named.ip(), Some(Address::inet(named)));
        }
        client
    }

    fn parse(&self, entry: &[u8]) -> Option<SocketAddr> {
        let node = match self.header {
            ForwardedHeader::XForwardedFor => entry,
            // An escaped quotation mark cannot be told from a real one when reading backwards.
            ForwardedHeader::Forwarded if entry.contains(&b'\\') => return None,
            ForwardedHeader::Forwarded => from_the_last(entry, b';').find_map(|pair| {
                pair.split_at_checked(4)
                    .filter(|(name, _)| name.eq_ignore_ascii_case(b"for="))
                    .map(|it| it.1)
            })?,
        };
        let node = str::from_utf8(node).ok()?.trim_matches('"');
        // A port may be missing, or be hidden behind a name that begins with an underscore.
        let host = node.split(":_").next()?.trim_matches(['[', ']']);
        node.parse().ok().or_else(|| Some(SocketAddr::new(host.parse().ok()?, 0)))
    }
}

/// The parts of `list` in reverse, cut at each `separator` that is not inside quotes.
fn from_the_last(list: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let ends_part = move |&byte: &u8| {
        is_quoted ^= byte == b'"';
        byte == separator && !is_quoted
    };
    list.rsplit(ends_part).map(<[u8]>::trim_ascii).filter(|part| !part.is_empty())
}
