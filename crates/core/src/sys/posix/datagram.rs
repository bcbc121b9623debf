//! Receives UDP datagrams along with the local address that they were sent to, so that a reply can
//! come from that address.
//!
//! On a wildcard socket the kernel would choose a reply's source from its routes. On a machine with
//! several addresses that can be one which the peer did not ask, and the peer then drops the reply.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use nix::errno::Errno;
use nix::libc::{self, c_int};

use super::as_macos;
use crate::sys::os::{IPV4_OPTION_ON_IPV6, ipv4_info};

/// Who sent a datagram, and the local address that a reply should come from.
#[derive(Clone, Copy, Debug)]
pub struct ReplyPath {
    peer: SocketAddr,
    /// `None` if the kernel is to choose.
    source: Option<Source>,
}

#[derive(Clone, Copy, Debug)]
enum Source {
    V4(Ipv4Addr),
    /// `interface` is 0 unless the address is link-local, and so has no meaning without one.
    V6 {
        ip: Ipv6Addr,
        interface: u32,
    },
}

impl ReplyPath {
    /// The sender, as the socket reports it. On an IPv6 socket, an IPv4 sender is IPv4-mapped.
    pub fn peer(&self) -> SocketAddr {
        self.peer
    }
}

/// Room for control messages, aligned for their headers. It has space to spare for those that the
/// socket's owner may have asked for, such as timestamps.
#[repr(C, align(8))]
struct ControlBuffer([u8; 512]);

#[repr(C)]
union RawAddress {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

/// Makes [`receive_datagram`] learn where each datagram was sent. A socket that is bound to one
/// address has no need of that, and is left as it is.
pub fn record_destinations(socket: &UdpSocket) -> io::Result<()> {
    let local = socket.local_addr()?;
    if local.ip().to_canonical().is_unspecified() {
        // An IPv6 socket can receive IPv4 too.
        if local.is_ipv4() || IPV4_OPTION_ON_IPV6 {
            enable(socket, libc::IPPROTO_IP, ipv4_info::KIND)?;
        }
        if local.is_ipv6() {
            enable(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVPKTINFO)?;
        }
    }
    Ok(())
}

fn enable(socket: &UdpSocket, level: c_int, option: c_int) -> io::Result<()> {
    let (on, len): (c_int, _) = (1, size_of::<c_int>() as libc::socklen_t);
    // SAFETY: the pointer and the length describe `on`, which the call only reads.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), level, option, (&raw const on).cast(), len)
    })?;
    Ok(())
}

/// Receives one datagram, and returns how many of its bytes are in `buffer`. The rest are lost.
pub fn receive_datagram(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<(usize, ReplyPath)> {
    // SAFETY: both forms of the address consist of integers, for which zero is valid.
    let mut peer: RawAddress = unsafe { mem::zeroed() };
    let mut data = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let mut control = ControlBuffer([0; 512]);
    let mut header = message_header(&mut peer, &mut data, &mut control);
    // SAFETY: the header points to `peer`, `buffer` and `control` with their true lengths, and all
    // three can be written to.
    let len = Errno::result(unsafe { libc::recvmsg(socket.as_raw_fd(), &mut header, 0) })?;
    // SAFETY: `recvmsg` has just filled in the header, and `control` is still alive.
    let source = unsafe { find_source(&header) };
    Ok((len as usize, ReplyPath { peer: peer.to_std()?, source }))
}

/// Sends one datagram back to where another came from.
pub fn send_reply(socket: &UdpSocket, bytes: &[u8], path: &ReplyPath) -> io::Result<()> {
    match send_addressed(socket, bytes, path) {
        // macOS and FreeBSD take no destination on a connected socket. A datagram that was queued
        // before the socket connected can be from anyone, and its reply is not for the peer.
        Err(error)
            if error.raw_os_error() == Some(libc::EISCONN) && socket.peer_addr()? == path.peer =>
        {
            socket.send(bytes).map(drop)
        }
        sent => sent,
    }
}

fn send_addressed(socket: &UdpSocket, bytes: &[u8], path: &ReplyPath) -> io::Result<()> {
    as_macos::check_unconnected(socket)?;
    if let Some(source) = path.source {
        match send_from(socket, bytes, source, path.peer) {
            // The address is a broadcast address, or is no longer one of this machine's.
            Err(Errno::EINVAL | Errno::ENETUNREACH | Errno::ENODEV | Errno::EADDRNOTAVAIL) => {}
            sent => return Ok(sent?),
        }
    }
    socket.send_to(bytes, path.peer).map(drop)
}

fn send_from(socket: &UdpSocket, bytes: &[u8], from: Source, to: SocketAddr) -> nix::Result<()> {
    let mut peer = RawAddress::from_std(to);
    let mut data = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let mut control = ControlBuffer([0; 512]);
    let len = match from {
        Source::V4(ip) => {
            control.write(libc::IPPROTO_IP, ipv4_info::KIND, ipv4_info::from(raw_ipv4(ip)))
        }
        Source::V6 { ip, interface } => {
            let ipi6_addr = libc::in6_addr { s6_addr: ip.octets() };
            let info = libc::in6_pktinfo { ipi6_addr, ipi6_ifindex: interface };
            control.write(libc::IPPROTO_IPV6, libc::IPV6_PKTINFO, info)
        }
    };
    let mut header = message_header(&mut peer, &mut data, &mut control);
    header.msg_controllen = len as _;
    if to.is_ipv4() {
        // macOS and FreeBSD refuse an address that is longer than its family's.
        header.msg_namelen = size_of::<libc::sockaddr_in>() as _;
    }
    // SAFETY: the header points to `peer`, `bytes` and `control`, with lengths that lie inside
    // them. The call only reads them.
    Errno::result(unsafe { libc::sendmsg(socket.as_raw_fd(), &header, libc::MSG_NOSIGNAL) })
        .map(drop)
}

/// Makes a header that points to its arguments. It is valid only for as long as they stay in place.
fn message_header(
    peer: &mut RawAddress,
    data: &mut libc::iovec,
    control: &mut ControlBuffer,
) -> libc::msghdr {
    // SAFETY: the header consists of integers and raw pointers, for which zero is valid.
    let mut header: libc::msghdr = unsafe { mem::zeroed() };
    header.msg_name = ptr::from_mut(peer).cast();
    header.msg_namelen = size_of::<RawAddress>() as _;
    header.msg_iov = data;
    header.msg_iovlen = 1;
    header.msg_control = ptr::from_mut(control).cast();
    header.msg_controllen = size_of::<ControlBuffer>() as _;
    header
}

/// Finds the address to reply from among a datagram's control messages.
///
/// # Safety
/// `recvmsg` must have filled in `header`, and its control buffer must be alive.
unsafe fn find_source(header: &libc::msghdr) -> Option<Source> {
    let mut source = None;
    // SAFETY: these functions give null, or a message header inside the buffer. The kernel keeps
    // each message's length inside the buffer too, even if it had to cut the message short.
    unsafe {
        let mut message = libc::CMSG_FIRSTHDR(header);
        while !message.is_null() {
            match ((*message).cmsg_level, (*message).cmsg_type) {
                // An IPv4 datagram on an IPv6 socket has both messages on Linux. This one is
                // preferred, because there it has a unicast address even for a broadcast.
                (libc::IPPROTO_IP, ipv4_info::KIND) => {
                    let ip = ipv4_info::local_address(read(message)?);
                    return ipv4_source(ip.s_addr.to_ne_bytes().into());
                }
                (libc::IPPROTO_IPV6, libc::IPV6_PKTINFO) => {
                    source = read(message).and_then(ipv6_source);
                }
                _ => {}
            }
            message = libc::CMSG_NXTHDR(header, message);
        }
    }
    source
}

/// Reads the data of a control message, unless it was cut short.
///
/// # Safety
/// `message` must be valid for the length that it states, and any bytes must be a valid `T`.
unsafe fn read<T>(message: *const libc::cmsghdr) -> Option<T> {
    // SAFETY: the data is read only if the message is long enough to hold it.
    unsafe {
        let is_whole = (*message).cmsg_len >= libc::CMSG_LEN(size_of::<T>() as _) as _;
        is_whole.then(|| libc::CMSG_DATA(message).cast::<T>().read_unaligned())
    }
}

fn ipv4_source(ip: Ipv4Addr) -> Option<Source> {
    (!ip.is_multicast() && !ip.is_broadcast()).then_some(Source::V4(ip))
}

fn ipv6_source(info: libc::in6_pktinfo) -> Option<Source> {
    let ip = Ipv6Addr::from(info.ipi6_addr.s6_addr);
    if let Some(ipv4) = ip.to_ipv4_mapped() {
        // The reply leaves through IPv4, where macOS reads only IPv4's control message.
        return ipv4_source(ipv4);
    }
    let interface = if ip.is_unicast_link_local() { info.ipi6_ifindex } else { 0 };
    (!ip.is_multicast()).then_some(Source::V6 { ip, interface })
}

fn raw_ipv4(ip: Ipv4Addr) -> libc::in_addr {
    libc::in_addr { s_addr: u32::from_ne_bytes(ip.octets()) }
}

impl ControlBuffer {
    /// Writes one control message at the start of the buffer, and returns the space that it takes.
    fn write<T>(&mut self, level: c_int, kind: c_int, data: T) -> usize {
        const { assert!(size_of::<libc::cmsghdr>() + size_of::<T>() < size_of::<Self>() / 2) };
        let (message, len) = (ptr::from_mut(self).cast::<libc::cmsghdr>(), size_of::<T>() as _);
        // SAFETY: the buffer is aligned for a header, and the assertion above leaves room for the
        // header, the data and their padding.
        unsafe {
            (*message).cmsg_len = libc::CMSG_LEN(len) as _;
            (*message).cmsg_level = level;
            (*message).cmsg_type = kind;
            libc::CMSG_DATA(message).cast::<T>().write_unaligned(data);
            libc::CMSG_SPACE(len) as usize
        }
    }
}

impl RawAddress {
    /// Where an address has a field for its own length, the kernel fills that in.
    fn from_std(address: SocketAddr) -> Self {
        // SAFETY: both forms consist of integers, for which zero is valid.
        let mut raw: Self = unsafe { mem::zeroed() };
        match address {
            SocketAddr::V4(v4) => {
                raw.v4.sin_family = libc::AF_INET as _;
                raw.v4.sin_port = v4.port().to_be();
                raw.v4.sin_addr = raw_ipv4(*v4.ip());
            }
            SocketAddr::V6(v6) => {
                raw.v6.sin6_family = libc::AF_INET6 as _;
                raw.v6.sin6_port = v6.port().to_be();
                raw.v6.sin6_flowinfo = v6.flowinfo();
                raw.v6.sin6_addr = libc::in6_addr { s6_addr: v6.ip().octets() };
                raw.v6.sin6_scope_id = v6.scope_id();
            }
        }
        raw
    }

    fn to_std(&self) -> io::Result<SocketAddr> {
        // SAFETY: every value starts out zeroed, and any bytes are valid for both forms.
        let (v4, v6) = unsafe { (self.v4, self.v6) };
        match c_int::from(v4.sin_family) {
            libc::AF_INET => {
                Ok((v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into())
            }
            libc::AF_INET6 => {
                let (ip, port) = (v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port));
                Ok(SocketAddrV6::new(ip, port, v6.sin6_flowinfo, v6.sin6_scope_id).into())
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "the sender has no IP address")),
        }
    }
}
