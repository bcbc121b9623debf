//! The control message with a datagram's local IPv4 address, as Linux and macOS have it.

use nix::libc::{self, in_addr, in_pktinfo};

/// The message's type in both directions, and the option that asks for it.
pub const KIND: libc::c_int = libc::IP_PKTINFO;

/// The message that makes a datagram come from `source`.
pub fn from(source: in_addr) -> in_pktinfo {
    in_pktinfo { ipi_ifindex: 0, ipi_spec_dst: source, ipi_addr: in_addr { s_addr: 0 } }
}

/// The address to answer a received datagram from.
pub fn local_address(info: in_pktinfo) -> in_addr {
    // Linux works out `ipi_spec_dst` when the datagram arrives, so it is zero for one that was queued
    // before the option was set. macOS leaves it zero. `ipi_addr` is the destination in the header.
    if info.ipi_spec_dst.s_addr == 0 { info.ipi_addr } else { info.ipi_spec_dst }
}
