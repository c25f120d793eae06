//! Ports that stay free for one server, even while it is down.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

/// Below the ports of outgoing connections, one of which could otherwise take a dead server's.
const PORTS: Range<u16> = 12_000..32_000;

/// A port on loopback that no other testbed takes while this is kept.
pub struct Port {
    /// For TCP.
    pub number: u16,
    /// Holding the UDP port of the same number keeps testbeds in other processes off the TCP one.
    _claim: UdpSocket,
}

impl Port {
    /// One that nothing listens on.
    pub fn free() -> Self {
        let claim = |number| {
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim })
        };
        (0..1000).find_map(|_| claim(fastrand::u16(PORTS))).expect("no free port on loopback")
    }
}
