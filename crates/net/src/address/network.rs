//! `IpNetwork`: a range of IP addresses, as CIDR writes it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::{fmt, io};

/// A range of IP addresses, such as `10.0.0.0/8` or `2001:db8::/32`. An address with no `/` is a
/// range of one.
///
/// ```
/// let office: handbell::peers::IpNetwork = "192.0.2.0/24".parse()?;
/// assert!(office.contains([192, 0, 2, 7].into()));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct IpNetwork {
    /// Every bit past the prefix is zero.
    first: IpAddr,
    prefix: u8,
}

impl IpNetwork {
    /// The network of `ip` whose first `prefix` bits are fixed, or all of them if it has fewer.
    pub(crate) fn around(ip: IpAddr, prefix: u8) -> Self {
        let prefix = prefix.min(bits(ip));
        let free = u32::from(bits(ip) - prefix);
        let first = match ip {
            IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits() & u32::MAX.unbounded_shl(free)).into(),
            IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits() & u128::MAX.unbounded_shl(free)).into(),
        };
        Self { first, prefix }
    }

    /// Whether `ip` is in the range. An IPv4 address that is mapped into IPv6 counts as IPv4.
    #[must_use]
    pub fn contains(&self, ip: IpAddr) -> bool {
        Self::around(ip.to_canonical(), self.prefix) == *self
    }
}

fn bits(ip: IpAddr) -> u8 {
    if ip.is_ipv4() { 32 } else { 128 }
}

impl FromStr for IpNetwork {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Self> {
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidInput, message);
        let (ip, prefix) =
            text.trim().split_once('/').map_or((text.trim(), None), |it| (it.0, Some(it.1)));
        let ip: IpAddr =
            ip.trim_start_matches('[').trim_end_matches(']').parse().map_err(|_| {
                invalid(
                    "expected an IP address or a network, such as 10.0.0.0/8 or 2001:db8::/32"
                        .into(),
                )
            })?;
        let prefix = prefix
            .map_or(Some(bits(ip)), |prefix| prefix.parse().ok())
            .filter(|it| *it <= bits(ip));
        let prefix = prefix.ok_or_else(|| {
            invalid(format!("expected a number from 0 to {} after the /", bits(ip)))
        })?;
        // Peers' addresses are never in the mapped form, so such a range must not be either.
        Ok(match (ip.to_canonical(), prefix.checked_sub(96)) {
            (plain @ IpAddr::V4(_), Some(rest)) => Self::around(plain, rest),
            _ => Self::around(ip, prefix),
        })
    }
}

impl fmt::Display for IpNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.first, self.prefix)
    }
}

impl fmt::Debug for IpNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[test]
fn a_network_holds_its_own_range_of_its_own_family() {
    for (text, inside, outside) in [
        ("10.1.2.3/8", "10.255.0.1", "11.0.0.0"),
        (" 192.0.2.7\r\n", "::ffff:192.0.2.7", "192.0.2.8"),
        ("0.0.0.0/0", "255.255.255.255", "::1"),
        ("[2001:DB8::]/32", "2001:db8:ffff::1", "2001:db9::"),
        ("::/0", "::1", "127.0.0.1"),
        ("::ffff:10.0.0.0/104", "10.9.9.9", "11.0.0.1"),
    ] {
        let network: IpNetwork = text.parse().unwrap();
        assert_eq!(
            [inside, outside].map(|ip| network.contains(ip.parse().unwrap())),
            [true, false]
        );
    }
    for text in ["", "10.0.0.0/33", "10.0.0.0/", "10.0.0/8", "localhost", "::/129"] {
        assert!(text.parse::<IpNetwork>().is_err(), "{text}");
    }
}
